import { asApiError } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { counted, number, sentence } from "../lib/format.js";
import { notice } from "./basics.js";
import { ask } from "./dialogs.js";

const MOST_NAMES = 500;
const MOST_TO_OPEN = 60;

/** @param {Preview} preview */
function countOf({ servers }) {
  return servers.reduce((sum, server) => sum + server.databases.length, 0);
}

/** @param {Preview} preview */
function sizeOf(preview) {
  return `${counted(countOf(preview), "target")} on ${counted(preview.servers.length, "server")}`;
}

/** @param {Preview} preview */
function troubles({ unresolved, warnings }) {
  return [
    unresolved.map(({ what, error }) => notice("bad", `${what}: ${error.message}`)),
    warnings.map((warning) => notice("warn", sentence(warning))),
  ];
}

/** For a dialog, in brief. It comes by itself, so that a server that is down keeps nobody waiting. @param {() => Promise<Preview>} load */
export function reach(load) {
  /** @param {HTMLElement} element */
  const drawn = async (element) => {
    const content = await load().then(
      (preview) => [h("p", {}, `It reaches ${sizeOf(preview)}.`), troubles(preview)],
      (error) => notice("warn", `Its targets could not be listed: ${asApiError(error).message}`),
    );
    render(element, content);
  };
  return h("div.stack", { drawn }, h("p.muted", {}, "Listing its targets…"));
}

/** Shows what some rules reach at this moment. @param {Preview} preview */
export function showTargets(preview) {
  const { servers, left_out } = preview;
  const count = countOf(preview);
  /** @param {string} title @param {string} size @param {string[]} names */
  const part = (title, size, names) =>
    h(
      "details",
      { open: count <= MOST_TO_OPEN },
      h("summary", {}, h("strong", {}, title), h("span.muted", {}, ` ${size}`)),
      h(
        "ul.names.small",
        {},
        names.slice(0, MOST_NAMES).map((name) => h("li", {}, name)),
        names.length > MOST_NAMES && h("li.muted", {}, `and ${number(names.length - MOST_NAMES)} more`),
      ),
    );
  return ask(sizeOf(preview), [
    troubles(preview),
    servers.map(({ name, databases }) => part(name, counted(databases.length, "target"), databases)),
    left_out.length > 0 &&
      part(
        "Left out",
        counted(left_out.length, "database"),
        left_out.map((it) => `${it.server}/${it.database} (${it.reason})`),
      ),
  ]);
}
