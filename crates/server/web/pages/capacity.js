// One capacity: how it stands, its charts, the executions behind a timepoint, and what it rejected.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalised, clock, counted, moment, number, percent, relative } from "../lib/format.js";
import { here, link } from "../lib/router.js";
import {
  anchor,
  card,
  empty,
  figures,
  heading,
  linkButton,
  notice,
  table,
  tabs,
  twoLines,
  when,
} from "../parts/basics.js";
import { executionLink, shortId } from "../parts/executions.js";
import { reasonOf } from "../parts/rejections.js";
import { capacityState, STAGES } from "../parts/states.js";
import { capacityCharts, RANGES } from "./capacity-charts.js";

const MOST_CONTRIBUTIONS = 100;

/** @type {LoadView} */
export async function capacity({ name, query }) {
  const range = RANGES.find(({ name }) => name === query.last) ?? RANGES[0];
  /** @type {[Capacity, List<Timepoint>, List<Rejection>, List<Contribution> | null]} */
  const [it, timepoints, rejections, contributions] = await Promise.all([
    get(path`capacities/${name}`),
    get(path`capacities/${name}/timepoints`, { last_seconds: range.seconds, peak_of_seconds: range.slot }),
    get("rejections", { capacity: name, limit: 25 }),
    query.at ? get(path`capacities/${name}/timepoints/${query.at}`) : null,
  ]);
  return {
    title: it.name,
    refreshAfter: 100 * range.slot,
    draw() {
      const [usage, ...others] = capacityCharts(it, timepoints.items, range, query.at);
      return [
        heading({
          parent: ["Capacity", link("capacities")],
          title: it.name,
          badge: capacityState(it),
          actions: tabs(
            "Range",
            RANGES.map((each) => [each.title, here({ last: each.name }), each === range]),
          ),
        }),
        outlook(it),
        it.size && headlines(it),
        usage,
        query.at && contributions && timepointCard(query.at, contributions.items),
        others,
        h("div.halves", {}, rejectionsCard(rejections.items), consumersCard(it)),
      ];
    },
  };
}

/** @param {Capacity} capacity */
function outlook({ paused, stage, stage_ends, surge_ends }) {
  const ends = stage_ends.map(({ stage, time }) => `${STAGES[stage][0].toLowerCase()} ends ${relative(time)}`);
  if (surge_ends) ends.push(`surge protection ends ${relative(surge_ends)}`);
  if (paused) return notice("warn", "It is paused, and admits no new work.");
  return (
    ends.length > 0 &&
    notice(STAGES[stage][1] === "bad" ? "bad" : "warn", `If nothing more is charged, ${ends.join(", and ")}.`)
  );
}

/** @param {Capacity} it */
function headlines(it) {
  return figures([
    { label: "Utilisation", value: percent(it.utilisation), note: `of ${it.size} in this timepoint` },
    { label: "Next 10 minutes", value: percent(it.percent_10m), note: "Delays above 100%" },
    { label: "Next 60 minutes", value: percent(it.percent_60m), note: `24 hours: ${percent(it.percent_24h)}` },
    {
      label: "Carry-forward",
      value: `${number(it.debt)} CU-s`,
      note: it.debt_ends
        ? `${it.debt ? "Burned" : "Building up; burned"} down ${relative(it.debt_ends)}`
        : "Nothing is owed",
    },
  ]);
}

/** @param {Payer} payer */
function payerName({ job, started_by }) {
  return job ?? `Ad hoc, by ${started_by}`;
}

/** @param {string} time @param {Contribution[]} parts */
function timepointCard(time, parts) {
  const sum = parts.reduce((all, part) => all + part.usage, 0);
  const about = `${moment(time)} · ${number(sum)} CU-seconds, smoothed from ${counted(parts.length, "execution")}`;
  return card(
    "Timepoint",
    { about, actions: linkButton("Close", here({ at: null })) },
    !parts.length
      ? empty("clock", "No usage", "No execution's charge reaches into this timepoint.")
      : h(
          "div.rows",
          {},
          table(parts.slice(0, MOST_CONTRIBUTIONS), [
            {
              title: "Execution",
              class: "grow",
              cell: (it) =>
                twoLines(anchor(payerName(it), executionLink(it.execution)), [
                  h("code", {}, shortId(it.execution)),
                  ` · ${it.workspace}`,
                ]),
            },
            {
              title: "Smoothing",
              class: "wide",
              cell: (it) => twoLines(capitalised(it.smoothing), `until ${moment(it.smoothing_end)}`),
            },
            { title: "CU-seconds", class: "number", cell: (it) => number(it.usage) },
            { title: "Share", class: "number", cell: (it) => percent(sum ? (100 * it.usage) / sum : 0) },
          ]),
        ),
    parts.length > MOST_CONTRIBUTIONS && h("div.card-foot.muted.small", {}, `The largest ${MOST_CONTRIBUTIONS}.`),
  );
}

/** @param {Rejection[]} rejections */
function rejectionsCard(rejections) {
  return card(
    "Rejections",
    { about: "The latest work that it turned away." },
    !rejections.length
      ? empty("check", "No rejections", "It has admitted everything.")
      : table(rejections, [
          { title: "Work", class: "grow", cell: (it) => twoLines(payerName(it), reasonOf(it)) },
          {
            title: "Rejected",
            class: "number",
            cell: (it) => twoLines(when(it.time), it.retry_time && `retry at ${clock(it.retry_time)}`),
          },
        ]),
  );
}

/** @param {Capacity} capacity */
function consumersCard({ consumers }) {
  return card(
    "Largest consumers",
    { about: "Behind what is still owed." },
    !consumers.length
      ? empty("gauge", "Nothing is owed", "Jobs and users appear here as they are charged.")
      : table(consumers, [
          { title: "Work", class: "grow", cell: (it) => twoLines(payerName(it), it.workspace) },
          { title: "Executions", class: "number wide", cell: (it) => number(it.executions) },
          { title: "CU-seconds", class: "number", cell: (it) => number(it.cu_seconds) },
        ]),
  );
}
