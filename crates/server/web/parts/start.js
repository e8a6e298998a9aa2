// Starts a job, once its user has seen what would run and whether it has just run.

import { asApiError, get, may, newKey, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { relative, some } from "../lib/format.js";
import { go } from "../lib/router.js";
import { button, notice } from "./basics.js";
import { ask } from "./dialogs.js";
import { executionLink } from "./executions.js";
import { LIFECYCLES } from "./states.js";

/** By job, the key of a start whose outcome is not known. @type {Map<string, string>} */
const inDoubt = new Map();

/** @param {Job} job @param {string} look */
export function startButton({ name }, look) {
  return may("operator") && button("Start", () => start(name), { icon: "play", class: look });
}

/** @param {string} name */
async function start(name) {
  if (!(await agree(name))) return;
  const key = inDoubt.get(name) ?? newKey();
  try {
    /** @type {Execution} */
    const { id } = await post(path`jobs/${name}/start`, {}, key);
    inDoubt.delete(name);
    go(executionLink(id));
  } catch (error) {
    const { status } = asApiError(error);
    if (status === 0 || status >= 500) inDoubt.set(name, key);
    else if (status === 409) inDoubt.delete(name);
    throw error;
  }
}

/** @param {string} name */
async function read(name) {
  /** @type {[JobSteps, List<Execution>]} */
  const [job, { items }] = await Promise.all([get(path`jobs/${name}`), get("executions", { job: name, limit: 10 })]);
  return { job, runs: items };
}

/** Asks again if the steps changed, or someone started it, while the question stood. @param {string} name */
async function agree(name) {
  let [seen, change] = [await read(name), ""];
  while (await ask(`Start ${name}?`, [change && notice("warn", change), question(name, seen)], { verb: "Start job" })) {
    const before = seen;
    seen = await read(name);
    const other = seen.runs.find((run) => run.started_by !== "schedule" && !before.runs.some((it) => it.id === run.id));
    if (other) change = `Meanwhile, ${other.started_by} has started it.`;
    else if (seen.job.version !== before.job.version) change = "Meanwhile, its steps have been changed.";
    else return true;
  }
  return false;
}

/** @param {string} name @param {Awaited<ReturnType<typeof read>>} seen */
function question(name, { job: { version, steps }, runs }) {
  const groups = [...new Set(steps.flatMap((step) => step.target_group))];
  const [last] = runs;
  const again =
    "Your last start got no answer, and this sends it again. If it did arrive, you are taken to that execution and nothing runs twice.";
  return [
    inDoubt.has(name)
      ? notice("busy", again)
      : runs.some((run) => !run.end_time) &&
        notice("warn", "It is running now. A second execution repeats it on the targets that the first has finished."),
    h("p", {}, `Version ${version} runs now, on all targets of ${some(groups, 5)}.`),
    last &&
      h(
        "p.muted",
        {},
        `Last started ${relative(last.create_time)} by ${last.started_by}: ${LIFECYCLES[last.lifecycle][0].toLowerCase()}.`,
      ),
  ];
}
