// Finds a database, and shows what every job did on it.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { took } from "../lib/format.js";
import { amend, link } from "../lib/router.js";
import { anchor, card, empty, heading, pager, searchBox, table, twoLines, when } from "../parts/basics.js";
import { executionLink } from "../parts/executions.js";
import { causeOf, EFFECTS, state } from "../parts/states.js";

/** @param {DatabaseName} name */
export function databaseLink({ server, database }) {
  return link("databases/history", { server, database });
}

/** @type {LoadView} */
export async function databases({ query: { find = "" } }) {
  /** @type {{ items: DatabaseName[], is_complete: boolean }} */
  const { items, is_complete } = await get("databases", { name: find, limit: 25 });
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

/** @type {LoadView} */
export async function database(route) {
  const { server, database = "", cursor } = route.query;
  /** @type {List<DatabaseRun>} */
  const { items, next } = await get("databases/history", { server, database, cursor });
  const none = empty(
    "database",
    "Nothing here",
    next ? "No recent execution reached it. Older ones may have." : "No execution in history reached it.",
  );
  return {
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
        pager(route, next),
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
