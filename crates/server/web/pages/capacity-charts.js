import { h } from "../lib/dom.js";
import { clock, day, duration, moment, number, percent } from "../lib/format.js";
import { go, here } from "../lib/router.js";
import { card, empty, padded } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { WINDOWS } from "../parts/states.js";

const FEWEST_SLOTS = 20;

/** A `slot` is the seconds that one bar stands for. */
export const RANGES = [
  { name: "30m", title: "30 min", seconds: 1800, slot: 30 },
  { name: "3h", title: "3 h", seconds: 10_800, slot: 60 },
  { name: "24h", title: "24 h", seconds: 86_400, slot: 600 },
  { name: "7d", title: "7 days", seconds: 604_800, slot: 3600 },
];

/** @typedef {import("../parts/chart.js").Series<Timepoint>} Series */

/** Utilisation first. @param {Capacity} capacity @param {Timepoint[]} timepoints @param {(typeof RANGES)[0]} range @param {string | undefined} at */
export function capacityCharts({ size, time }, timepoints, range, at) {
  if (!timepoints.length)
    return [
      card(
        "Utilisation",
        {},
        empty("gauge", "No usage in this range", "Work is charged as it runs. Try a longer range."),
      ),
    ];
  /** @param {Time} time */
  const slotOf = (time) => Math.floor(Date.parse(time) / 1000 / range.slot);
  const bySlot = new Map(timepoints.map((it) => [slotOf(it.time), it]));
  const last = Math.max(slotOf(time), ...bySlot.keys());
  // What is idle at the start is left out.
  const length = Math.max(FEWEST_SLOTS, last - Math.min(...bySlot.keys()) + 1);
  const first = last - length + 1;
  const slots = Array.from({ length }, (_, slot) => bySlot.get(first + slot));
  /** @param {number} slot */
  const tick = (slot) => {
    const start = (first + slot) * range.slot * 1000;
    return `${range.seconds > 86_400 ? day(start) : ""} ${clock(start).slice(0, 5)}`;
  };
  /** @param {string} label @param {string} about @param {Series[]} series @param {boolean} isPercent */
  const charted = (label, about, series, isPercent) =>
    card(
      label,
      { about },
      padded(
        chart({
          label,
          slots,
          series,
          tick,
          format: isPercent ? percent : number,
          limit: isPercent ? 100 : undefined,
          title: (it) => moment(it.time),
          picked: timepoints.find((it) => it.time === at),
          pick: (it) => go(here({ at: it.time })),
        }),
      ),
    );
  const bars = `${range.slot > 30 ? `Each bar is the busiest timepoint of ${duration(range.slot * 1000)}` : "Each bar is a timepoint of 30 s"}. Pick one for its executions.`;
  /** @param {"background" | "interactive"} kind @returns {Series["value"]} */
  const usage = (kind) => (it) => (size ? (100 * it[kind]) / it.budget : it[kind]);
  const stacked = [
    { name: "Background", look: "first", value: usage("background") },
    { name: "Interactive", look: "second", value: usage("interactive") },
  ];
  if (!size) return [charted("Usage in CU-seconds", bars, stacked, false)];
  return [
    charted("Utilisation", bars, stacked, true),
    charted(
      "Throttling",
      "How much of each window's budget is spent. Above 100% they delay interactive work, reject it, and reject all work.",
      WINDOWS.map(([key, name], at) => ({
        name,
        look: ["first", "second", "third"][at],
        isLine: true,
        value: (it) => it[key],
      })),
      true,
    ),
    !timepoints.some((it) => it.closing_debt || it.debt_burned)
      ? card(
          "Carry-forward",
          {},
          empty(
            "check",
            "None in this range",
            "Usage above the budget is carried forward, and idle budget burns it down.",
          ),
        )
      : h(
          "div.halves",
          {},
          charted(
            "Carry-forward added and burned down",
            "CU-seconds in each timepoint.",
            [
              { name: "Added", look: "bad", value: (it) => it.debt_added },
              { name: "Burned down", look: "third", value: (it) => -it.debt_burned },
            ],
            false,
          ),
          charted(
            "Carry-forward owed",
            "CU-seconds after each timepoint.",
            [{ name: "Owed", look: "first", isLine: true, value: (it) => it.closing_debt }],
            false,
          ),
        ),
  ];
}
