// When each target ran, the slowest first. It is also the way to any target by name or by keyboard.

import { h } from "../../lib/dom.js";
import { duration, number } from "../../lib/format.js";
import { amend, here } from "../../lib/router.js";
import { anchor, card, empty, linkButton, searchBox, table } from "../../parts/basics.js";
import { causeOf, LIFECYCLES, mark } from "../../parts/states.js";
import { CELLS } from "./map.js";

const FIRST_ROWS = 10;
const MOST_ROWS = 1000;

/** Times are in milliseconds. @typedef {{ server: MappedServer, at: number, start: number | null, length: number }} Row */

/** @type {WeakMap<TargetMap, Row[]>} */
const sorted = new WeakMap();

/** @param {Execution} execution @param {TargetMap} map */
function slowestFirst(execution, map) {
  const age = Date.parse(map.time) - Date.parse(execution.create_time);
  const rows =
    sorted.get(map) ??
    map.servers
      .flatMap((server) =>
        server.starts.map((start, at) => {
          const isActive = "rw".includes(server.states[at]) && start !== null;
          return { server, at, start, length: isActive ? age - start : (server.lengths[at] ?? 0) / 1000 };
        }),
      )
      .sort((a, b) => b.length - a.length);
  sorted.set(map, rows);
  return rows;
}

/** @param {Row[]} rows @param {TargetMap} map @param {Route["query"]} query */
function matching(rows, map, { find = "", state, cause }) {
  const part = find.toLowerCase();
  const ofCause = new Set(
    map.servers.flatMap((it) => it.failed.filter(([, key]) => key === cause).map(([at]) => it.first_place + at)),
  );
  return rows.filter(
    ({ server, at }) =>
      (!state || server.states[at] === state) &&
      (!cause || ofCause.has(server.first_place + at)) &&
      (!part || `${server.name}/${server.names[at]}`.toLowerCase().includes(part)),
  );
}

/** @param {Execution} execution @param {TargetMap} map @param {number} step @param {Route} route */
export function timelineCard(execution, map, step, { query }) {
  const all = slowestFirst(execution, map);
  if (!all.length) return null;
  const [rows, most] = [matching(all, map, query), Math.min(MOST_ROWS, Number(query.rows) || FIRST_ROWS)];
  const started = all.filter((row) => row.start !== null);
  const first = started.reduce((least, row) => Math.min(least, row.start ?? least), Infinity);
  const span = started.reduce((longest, row) => Math.max(longest, (row.start ?? 0) + row.length - first), 1);
  const about = started.length
    ? `The slowest first, from first attempt to last. The median took ${duration(started[started.length >> 1].length)}.`
    : "None has started.";
  /** @param {Row} row */
  const lifecycle = ({ server, at }) => CELLS[server.states[at]][0];
  /** @param {Row} row */
  const bar = (row) =>
    row.start !== null &&
    h(`span.${LIFECYCLES[lifecycle(row)][1]}`, {
      style: `left: ${(99.5 * (row.start - first)) / span}%; width: ${(99.5 * row.length) / span}%`,
    });
  return card(
    "Timeline",
    { about, actions: filters(map, step, query) },
    !rows.length
      ? empty("search", "No target matches", "Try another name or state.")
      : table(rows.slice(0, most), [
          {
            title: "Target",
            class: "target-name",
            cell: (row) =>
              h(
                "div.line",
                {},
                mark(lifecycle(row)),
                " ",
                anchor(row.server.names[row.at], here({ step, target: row.server.first_place + row.at })),
              ),
          },
          { title: "Server", class: "wide muted target-name", cell: (row) => h("div.line", {}, row.server.name) },
          { title: `Over ${duration(span)}`, class: "grow", cell: (row) => h("div.span", {}, bar(row)) },
          { title: "Took", class: "number", cell: (row) => (row.start === null ? "–" : duration(row.length)) },
        ]),
    rows.length > most &&
      h(
        "div.card-foot",
        {},
        h("span.muted.small", {}, `${number(most)} of ${number(rows.length)}`),
        most < MOST_ROWS && linkButton("Show more", here({ rows: most * 10 })),
      ),
  );
}

/** @param {TargetMap} map @param {number} step @param {Route["query"]} query */
function filters({ failures }, step, { find = "", state, cause }) {
  /** @param {HTMLElement} select */
  const drawn = (select) => {
    if (cause && select.dataset.cause !== cause) select.scrollIntoView({ block: "center" });
    select.dataset.cause = cause;
  };
  /** @param {FieldEvent} event */
  const onchange = ({ currentTarget: { value } }) =>
    amend({ step, state: value in CELLS ? value : null, cause: value in CELLS ? null : value });
  return [
    searchBox("Find a target", find, (text) => amend({ find: text })),
    h(
      "select",
      { "aria-label": "Show", value: cause ?? state ?? "", drawn, onchange },
      h("option", { value: "" }, "All states"),
      Object.entries(CELLS).map(([value, [lifecycle]]) => h("option", { value }, LIFECYCLES[lifecycle][0])),
      failures.length > 0 &&
        h(
          "optgroup",
          { label: "Causes" },
          failures.map(({ key, error, count }) => h("option", { value: key }, `${causeOf(error)} (${number(count)})`)),
        ),
    ),
  ];
}
