// Loads the view that the address names, and loads it again while it is shown.

import { ApiError, get, hasSession, session, withQuery } from "./api.js";

const USUAL_REFRESH = 3000;
const WHILE_AWAY = 1000;
const LONGEST_REST = 5000;

/**
 * With both a view and an error, the view is what was last loaded.
 * @type {{ path: string, view: View | null, error: ApiError | null, isLoading: boolean }}
 */
export const shown = { path: "", view: null, error: null, isLoading: true };

/** @type {Record<string, LoadView>} */
let routes = {};
/** Draws the page again, after a change to something that its view reads. */
export let redraw = () => {};
let visit = { path: "", kept: new Map() };
let turn = 0;
let timer = 0;

/** @param {Record<string, LoadView>} all By pattern. @param {() => void} draw */
export function start(all, draw) {
  routes = all;
  redraw = draw;
  addEventListener("hashchange", () => {
    shown.isLoading = true;
    redraw();
    refresh();
  });
  addEventListener("resize", draw);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  refresh();
}

/** @param {string} path @param {Query} query */
export function link(path, query = {}) {
  return withQuery(`#/${path}`, query);
}

/** This view's link, with some of its query changed. @param {Query} changes */
export function here(changes) {
  const { path, query } = address();
  return link(path, { ...query, ...changes });
}

/** @param {string} href */
export function go(href) {
  location.hash = href;
}

/** For typing and stepping, which should not fill the browser's history. @param {Query} changes */
export function amend(changes) {
  history.replaceState(null, "", here(changes));
  return refresh();
}

export function address() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
}

export async function refresh() {
  const [mine, began, { path, query }] = [++turn, performance.now(), address()];
  clearTimeout(timer);
  const loaded = await load(path, query).catch(asShownError);
  if (mine !== turn) return;
  const hasMoved = path !== shown.path;
  if (loaded instanceof ApiError) {
    const isPassing = loaded.status === 0 || loaded.status >= 500;
    Object.assign(shown, { view: isPassing && !hasMoved ? shown.view : null, error: loaded });
    if (loaded.status === 401) session.caller = null;
  } else {
    Object.assign(shown, { view: loaded, error: null });
  }
  Object.assign(shown, { path, isLoading: false });
  redraw();
  if (hasMoved) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
  if (shown.error?.status === 401) return;
  // A view that is slow to load must not keep the agent busy, nor stand still for long after one stall.
  const rest = Math.max(
    shown.view?.refreshAfter ?? USUAL_REFRESH,
    Math.min(LONGEST_REST, 4 * (performance.now() - began)),
  );
  timer = setTimeout(() => document.hidden || refresh(), shown.error?.status === 0 ? WHILE_AWAY : rest);
}

/** A fault of the page's own must not leave an old view looking current. @param {unknown} error */
function asShownError(error) {
  if (error instanceof ApiError) return error;
  reportError(error);
  return new ApiError(500, `the page met an error: ${error}`);
}

/** @param {string} path @param {Route["query"]} query */
async function load(path, query) {
  if (!hasSession()) throw new ApiError(401, "");
  session.caller ??= await get("caller");
  if (visit.path !== path) visit = { path, kept: new Map() };
  const { kept } = visit;
  /** @type {Route["keep"]} */
  const keep = (make) => kept.get(make) ?? kept.set(make, make()).get(make);
  for (const [pattern, loadView] of Object.entries(routes)) {
    const match = new RegExp(`^${pattern.replace("*", "([^/]+)")}$`).exec(path);
    // Unlike decodeURIComponent, this takes a link that was cut short.
    if (match) return loadView({ name: new URLSearchParams(`n=${match[1] ?? ""}`).get("n") ?? "", query, keep });
  }
  throw new ApiError(404, "there is no such page");
}
