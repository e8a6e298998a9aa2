// One job: its durations, executions, next runs, definition and versions.

import { get, may, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, day, duration, lengthOf, moment, some } from "../lib/format.js";
import { go, here, link } from "../lib/router.js";
import { anchor, card, columns, empty, facts, heading, linkButton, notice, padded, when } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { difference, listing } from "../parts/code.js";
import { executionLink, executionTable } from "../parts/executions.js";
import { reasonOf, rejectedRuns, standingRejection } from "../parts/rejections.js";
import { startButton } from "../parts/start.js";
import { badge, LIFECYCLES } from "../parts/states.js";
import { capacityLink } from "./capacities.js";
import { jobLink, switchButton } from "./jobs.js";

const CHARTED = 100;
const FEWEST_SLOTS = 20;

/** @type {LoadView} */
export async function job({ name, query }) {
  /** @type {[JobDetails, Definition, List<JobDurations>, List<Execution>, { from: number, to: number, diff: string }, Rejection[]]} */
  const [it, definition, durations, recent, { from, to, diff }, rejections] = await Promise.all([
    get(path`jobs/${name}`),
    get(path`fleet/jobs/${name}`),
    get("durations", { job: name, executions: CHARTED }),
    get("executions", { job: name, limit: 5 }),
    get(path`jobs/${name}/diff`, { to: query.version }),
    rejectedRuns(),
  ]);
  const rejection = standingRejection(it, rejections, recent.items);
  const edit = may("editor") && linkButton("Edit", `${jobLink(it.name)}/edit`, { icon: "edit" });
  const changes = diff ? difference(diff) : h("p.muted", {}, "Only a stored secret differs.");
  return {
    title: it.name,
    draw: () => [
      heading({
        parent: ["Jobs", link("jobs")],
        title: it.name,
        badge: !it.enabled && badge(["Disabled", "plain", "pause"]),
        about: it.description,
        actions: [edit, switchButton(it), startButton(it, "primary")],
      }),
      rejection && rejectionNotice(rejection),
      columns(
        [
          durationCard(durations.items[0].executions),
          recent.items.length > 0 &&
            card(
              "Recent executions",
              { actions: anchor("View all", link("executions", { job: it.name })) },
              executionTable(recent.items),
            ),
          card("Definition", {}, padded(listing("Definition", definition.yaml))),
        ],
        [scheduleCard(it), versionsCard(it, to)],
      ),
      (from > 0 || query.version) &&
        card(
          from ? `Changes from version ${from} to ${to}` : `Steps of version ${to}`,
          {},
          h("div.padded", { key: to, drawn: (element) => query.version && reveal(element) }, changes),
        ),
    ],
  };
}

/** @param {Rejection} rejection */
function rejectionNotice(rejection) {
  const { capacity, time } = rejection;
  const why = `(${reasonOf(rejection).toLowerCase()}), and it has not run since.`;
  return notice(
    "warn",
    "The capacity ",
    anchor(capacity, capacityLink(capacity)),
    " rejected its scheduled run ",
    when(time),
    ` ${why}`,
  );
}

/** @param {HTMLElement} element */
function reveal(element) {
  if (!element.dataset.seen) requestAnimationFrame(() => element.scrollIntoView({ block: "nearest" }));
  element.dataset.seen = "yes";
}

/** @param {JobRun[]} runs */
function durationCard(runs) {
  const ended = runs.filter((run) => run.end_time);
  if (!ended.length)
    return card("Duration", {}, empty("pulse", "No execution has ended yet", "Each one adds a bar here."));
  /** @param {JobRun} run */
  const length = (run) => Math.max(1, lengthOf(run) ?? 0);
  /** @param {JobRun} run */
  const kind = (run) => (run.was_retried ? "retried" : LIFECYCLES[run.lifecycle][1]);
  /** @param {string} name @param {string} look @param {string[]} kinds @returns {import("../parts/chart.js").Series<JobRun>} */
  const series = (name, look, kinds) => ({ name, look, value: (run) => (kinds.includes(kind(run)) ? length(run) : 0) });
  const slots = Array.from({ length: Math.max(FEWEST_SLOTS, ended.length) }, (_, at) => ended.at(at));
  const tick = day(ended[0].create_time) === day(ended[ended.length - 1].create_time) ? clock : day;
  return card(
    "Duration",
    { about: "The latest executions. Pick one to open it." },
    padded(
      chart({
        label: "Duration of each execution",
        slots,
        series: [
          series("Succeeded", "first", ["good"]),
          series("Failed", "bad", ["bad"]),
          series("Canceled or skipped", "plain", ["plain", "warn"]),
          series("Retried later, with the pause", "second", ["retried"]),
        ],
        ceiling: Math.max(0, ...ended.filter((run) => !run.was_retried).map(length)),
        format: duration,
        tick: (slot) => (slots[slot] ? tick(slots[slot].create_time) : ""),
        title: (run) => `${moment(run.create_time)}, version ${run.job_version}`,
        pick: (run) => go(executionLink(run.id)),
      }),
    ),
  );
}

/** @param {JobDetails} job */
function scheduleCard({
  schedule,
  workspace,
  next_runs,
  class: kind,
  options: { after, window, flow, catch_up } = {},
}) {
  return card(
    "Schedule",
    {},
    padded(
      facts([
        ["Runs", schedule ?? "On demand"],
        !!after && [
          "After",
          [
            anchor(after.job, jobLink(after.job)),
            after.rows_from ? ` returns rows in ${after.rows_from}` : " succeeds",
          ],
        ],
        !!window && ["Window", window],
        !!flow && ["Flow", "Each target on its own"],
        !!catch_up && ["Catch-up", "Only where a script has not run"],
        ["Workspace", workspace],
        ["Class", kind],
      ]),
    ),
    next_runs.length > 0 &&
      h(
        "ul.items.compact",
        { "aria-label": "Next runs" },
        next_runs.map((run) => h("li", {}, moment(run), h("span.muted", {}, when(run)))),
      ),
  );
}

/** @param {JobDetails} job @param {number} shown */
function versionsCard({ versions, version: current }, shown) {
  return card(
    "Versions",
    { about: "Pick one to see what it changed." },
    h(
      "ul.items.compact.limited",
      {},
      versions
        .toSorted((a, b) => b.version - a.version)
        .map(({ version, steps }) =>
          h(
            "li",
            {},
            h("a.name", { href: here({ version }), "aria-current": version === shown }, `Version ${version}`),
            h("span.line.muted", {}, version === current ? "Current" : some(steps, 2)),
          ),
        ),
    ),
  );
}
