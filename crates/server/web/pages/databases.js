// Finds a database, and shows what every job did on it.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { took } from "../lib/format.js";
import { amend, link } from "../lib/router.js";
import { anchor, card, empty, heading, pager, searchBox, table, twoLines, when } from "../parts/basics.js";
import { executionLink } from "../parts/executions.js";
import { causeOf, EFFECTS, state } from "../parts/states.js";

const PAGE = 25;

/** @param {DatabaseName} name */
export function databaseLink({ server, database }) {
  return link("databases/history", { server, database });
}

/** @type {LoadView} */
export async function databases({ query: { find = "" } }) {
  /** @type {{ items: DatabaseName[], is_complete: boolean }} */
  const { items, is_complete } = await get("databases", { name: find, limit: PAGE });
  const none = empty(
    "database",
    find ? "No database found" : "No databases yet",
    "This looks among the targets of each job's last execution, and of the newest ones.",
  );
  const more = items.length
    ? "There may be more. Type more of the name."
    : "The search stopped to answer in time. An execution's map leads to any of its databases.";
  return {
    title: "Databases",
    refreshAfter: 30_000,
    draw: () => [
      heading({ title: "Databases", about: "Pick one to see its history across all jobs." }),
      card(
        "Recent targets",
        { actions: searchBox("Find a database", find, (text) => amend({ find: text })) },
        !items.length
          ? none
          : table(items, [
              {
                title: "Database",
                class: "grow",
                cell: (it) => h("div.line", {}, anchor(it.database, databaseLink(it))),
              },
              { title: "Server", class: "muted number target-name", cell: (it) => h("div.line", {}, it.server) },
            ]),
        !is_complete && h("div.card-foot.muted.small", {}, more),
      ),
    ],
  };
}

/** @returns {{ of: string, runs: Map<string, DatabaseRun>, next: string | null }} */
const gathered = () => ({ of: "", runs: new Map(), next: null });

/**
 * The agent answers in time with what it has found, which on a busy server may be little. So each load looks further
 * back until there is a page, and only then at the newest again.
 * @param {Route} route
 */
async function gather({ query: { server, database, cursor }, keep }) {
  const [found, of] = [keep(gathered), JSON.stringify([server, database, cursor])];
  const isShort = () => found.next !== null && found.runs.size < PAGE;
  const further = found.of === of && isShort() ? found.next : null;
  /** @type {List<DatabaseRun>} */
  const { items, next } = await get("databases/history", { server, database, cursor: further ?? cursor, limit: PAGE });
  if (found.of !== of) Object.assign(found, gathered(), { of, next });
  else if (further) found.next = next;
  for (const run of items) found.runs.set(`${run.execution} ${run.step}`, run);
  const newestFirst = [...found.runs.values()].sort((a, b) => Date.parse(b.create_time) - Date.parse(a.create_time));
  return { items: newestFirst, next: found.next, isLooking: isShort() };
}

/** @type {LoadView} */
export async function database(route) {
  const { server, database = "" } = route.query;
  const { items, next, isLooking } = await gather(route);
  const none = !isLooking && empty("database", "Nothing here", "No execution in history reached it.");
  return {
    refreshAfter: isLooking ? 0 : undefined,
    title: database,
    draw: () => [
      heading({
        parent: ["Databases", link("databases")],
        title: database,
        about: `On ${server}. Every job and ad hoc run, the newest first.`,
      }),
      h(
        "div.card",
        {},
        !items.length
          ? none
          : table(items, [
              { title: "Execution", class: "grow", cell: runCell },
              { title: "State", cell: (run) => state(run.lifecycle) },
              {
                title: "Effect",
                class: "wide muted",
                cell: (run) => (run.lifecycle === "InProgress" ? "–" : EFFECTS[run.effect]),
              },
              { title: "Attempts", class: "number wide", cell: (run) => run.attempts },
              { title: "Took", class: "number wide", cell: took },
              { title: "Started", class: "number", cell: (run) => when(run.start_time ?? run.create_time) },
            ]),
        isLooking ? h("div.card-foot.muted.small", {}, "Looking further back…") : pager(route, next),
      ),
    ],
  };
}

/** @param {DatabaseRun} run */
function runCell({ execution, job, step, step_name, preview, place, was_listed, error }) {
  const why = error && `${was_listed ? causeOf(error) : "Its server could not be listed"}: ${error.message}`;
  return twoLines(
    anchor(job ?? "Ad hoc run", executionLink(execution, { step, target: place })),
    why ?? (job ? step_name : preview),
  );
}
