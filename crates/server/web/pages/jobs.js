// The list of jobs, and what can be done to one.

import { get, may, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { here, link } from "../lib/router.js";
import { anchor, button, empty, heading, linkButton, table, twoLines, when } from "../parts/basics.js";
import { ask, toast } from "../parts/dialogs.js";
import { executionLink } from "../parts/executions.js";
import { rejectedRuns, standingRejection } from "../parts/rejections.js";
import { startButton } from "../parts/start.js";
import { badge, mark } from "../parts/states.js";

const PAGE = 100;

/** @param {string} name @param {Query} query */
export function jobLink(name, query = {}) {
  return link(path`jobs/${name}`, query);
}

function newJob() {
  return may("editor") && linkButton("New job", link("new/jobs"), { icon: "plus", class: "primary" });
}

export function noJobs() {
  return empty(
    "calendar",
    "No jobs yet",
    [
      "A job runs SQL on a target group, on a schedule or on demand. ",
      h("code", {}, "sqlfleet apply"),
      " makes them from a file.",
    ],
    newJob(),
  );
}

/** @type {LoadView} */
export async function jobs({ query: { cursor } }) {
  /** @type {[List<Job>, List<JobDurations>, Rejection[]]} */
  const [{ items, next }, durations, rejections] = await Promise.all([
    get("jobs", { cursor, limit: PAGE }),
    get("durations", { cursor, limit: PAGE, executions: 6 }),
    rejectedRuns(),
  ]);
  const runs = new Map(durations.items.map((it) => [it.job, it.executions]));
  /** @param {Job} job */
  const rejectionOf = (job) => standingRejection(job, rejections, runs.get(job.name) ?? []);
  /** @param {Job} job */
  const lastRuns = ({ name }) => {
    const marks = (runs.get(name) ?? []).map(({ id, lifecycle }) =>
      h("a", { key: id, href: executionLink(id) }, mark(lifecycle)),
    );
    return marks.length ? h("div.marks", {}, marks) : h("span.muted", {}, "None yet");
  };
  return {
    title: "Jobs",
    draw: () => [
      heading({ title: "Jobs", about: "Saved steps, run on a schedule or on demand.", actions: newJob() }),
      h(
        "div.card",
        {},
        !items.length && !cursor && !next
          ? noJobs()
          : table(items, [
              {
                title: "Job",
                class: "grow",
                cell: (job) => twoLines(anchor(job.name, jobLink(job.name)), job.description),
              },
              { title: "Next run", class: "wide", cell: scheduleCell },
              { title: "Last runs", cell: (job) => [lastRuns(job), rejectionOf(job) && rejected()] },
              { title: "", class: "number", cell: (job) => startButton(job, "") },
            ]),
        (cursor || next) &&
          h(
            "div.card-foot",
            {},
            cursor && linkButton("First", here({ cursor: null })),
            next && linkButton("Next", here({ cursor: next })),
          ),
      ),
    ],
  };
}

export function rejected() {
  return h("span.badge.bad", {}, "Rejected");
}

/** A run stays due while its capacity rejects it, or schedules are paused. @param {Job} job */
export function nextRun({ is_due, next_runs: [next] }) {
  if (!next) return "No run left";
  return is_due ? "Due" : when(next);
}

/** @param {Job} job */
function scheduleCell(job) {
  const { enabled, schedule } = job;
  if (!enabled) return badge(["Disabled", "plain", "pause"]);
  return schedule ? twoLines(nextRun(job), schedule) : h("span.muted", {}, "On demand");
}

/** @param {Job} job */
export function switchButton({ name, enabled, is_due }) {
  const flip = async () => {
    const mustAsk = !enabled && is_due;
    if (
      mustAsk &&
      !(await ask(`Enable ${name}?`, h("p", {}, "It has missed a run, so it starts at once."), {
        verb: "Enable and start",
      }))
    )
      return;
    await post(path`jobs/${name}/${enabled ? "disable" : "enable"}`);
    toast(enabled ? `${name} is disabled. What is running goes on.` : `${name} is enabled.`);
  };
  return may("operator") && button(enabled ? "Disable" : "Enable", flip, { icon: enabled ? "pause" : "check" });
}
