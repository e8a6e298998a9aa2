// What the targets that did not succeed have committed all the same.

import { get, path } from "../../lib/api.js";
import { counted } from "../../lib/format.js";
import { notice } from "../../parts/basics.js";
import { failedCount } from "../../parts/states.js";

/** @returns {{ of: string, notice?: Child }} */
const lastRead = () => ({ of: "" });

/** @param {Execution} execution @param {number} step @param {Route} route */
export async function loadEffects({ id, end_time, steps }, step, { keep }) {
  const { mode, tally } = steps[step - 1];
  if (!end_time || mode === "read-only" || failedCount(tally) + tally.canceled === 0) return null;
  const [last, of] = [keep(lastRead), `${id} ${step} ${end_time}`];
  if (last.of === of) return last.notice;
  /** @type {Summaries} */
  const summaries = await get(path`executions/${id}/summary`);
  const { partial, applied, unknown } = summaries.steps[step - 1];
  const lines = [
    partial > 0 && `Part of the script has committed on ${counted(partial, "target")} that did not succeed.`,
    applied > 0 && `The whole script has committed on ${counted(applied, "target")} that did not succeed.`,
    unknown > 0 && `On ${counted(unknown, "target")} it is not known whether the script committed.`,
  ].filter(Boolean);
  return Object.assign(last, { of, notice: lines.length > 0 && notice("warn", lines.join(" ")) }).notice;
}
