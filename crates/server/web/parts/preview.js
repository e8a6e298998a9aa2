import { h } from "../lib/dom.js";
import { counted, number, sentence } from "../lib/format.js";
import { notice } from "./basics.js";
import { ask } from "./dialogs.js";

const MOST_NAMES = 500;
const MOST_TO_OPEN = 60;

/** Shows what some rules reach at this moment. @param {Preview} preview */
export function showTargets({ servers, left_out, unresolved, warnings }) {
  const count = servers.reduce((sum, server) => sum + server.databases.length, 0);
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
  return ask(`${counted(count, "target")} on ${counted(servers.length, "server")}`, [
    unresolved.map(({ what, error }) => notice("bad", `${what}: ${error.message}`)),
    warnings.map((warning) => notice("warn", sentence(warning))),
    servers.map(({ name, databases }) => part(name, counted(databases.length, "target"), databases)),
    left_out.length > 0 &&
      part(
        "Left out",
        counted(left_out.length, "database"),
        left_out.map((it) => `${it.server}/${it.database} (${it.reason})`),
      ),
  ]);
}
