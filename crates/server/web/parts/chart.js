// Stacked bars and lines over evenly spaced slots. A point is picked by a click, or by the arrow keys and Enter.

import { h, measured } from "../lib/dom.js";
import { redraw } from "../lib/router.js";
import { hideTip, showTip } from "./dialogs.js";

/**
 * @template Item
 * @typedef {object} Series
 * @property {string} name
 * @property {string} look Its class.
 * @property {(item: Item) => number} value Bars below zero hang from the axis.
 * @property {boolean} [isLine]
 */

/**
 * @template Item
 * @typedef {object} Chart
 * @property {string} label
 * @property {(Item | undefined)[]} slots An empty one is zero.
 * @property {Series<Item>[]} series
 * @property {(value: number) => string} format
 * @property {(slot: number) => string} tick
 * @property {(item: Item) => string} title
 * @property {(item: Item) => void} pick
 * @property {Item} [picked]
 * @property {number} [limit] Drawn as a line.
 * @property {number} [ceiling] What is above it is cut off.
 */

const [HEIGHT, TOP, BOTTOM, LEFT, RIGHT] = [200, 10, 26, 62, 8];
/** The slot that the keyboard is at. */
const cursor = { label: "", slot: 0 };

/** @template Item @param {Chart<Item>} spec */
export function chart(spec) {
  /** @param {string} look @param {boolean | undefined} isLine @param {string} name */
  const entry = (look, isLine, name) =>
    h(
      "span",
      {},
      h(
        "svg",
        { width: isLine ? 24 : 10, height: 10 },
        h(`path.${look}`, { class: isLine ? "trace" : "fill", d: isLine ? "M0 5h24" : "M0 0h10v10H0z" }),
      ),
      name,
    );
  const used = spec.series.filter(
    ({ value }) => spec.series.length <= 3 || spec.slots.some((item) => item && value(item)),
  );
  const item = cursor.label === spec.label && spec.slots[cursor.slot];
  return h(
    "div.chart",
    {},
    measured((width) => plot(spec, width)),
    h(
      "div.legend",
      {},
      used.map(({ look, isLine, name }) => entry(look, isLine, name)),
      spec.limit !== undefined && entry("limit", true, `${spec.format(spec.limit)} limit`),
    ),
    h("p.muted.small", { "aria-live": "polite" }, item && readings(spec, item).join(" · ")),
  );
}

/** @template Item @param {Chart<Item>} spec @param {Item} item */
function readings({ title, series, format }, item) {
  const given = series.filter(({ value }) => value(item) !== 0);
  return [title(item), ...given.map(({ name, value }) => `${name}: ${format(Math.abs(value(item)))}`)];
}

/** Round values that span all that is drawn. @template Item @param {Chart<Item>} spec */
function levels({ slots, series, limit = 0, ceiling }) {
  let [low, high] = [0, limit * 1.05];
  for (const item of slots.filter((it) => it !== undefined)) {
    const values = series.map(({ value }) => value(item));
    const stacked = values.reduce((sum, value, at) => sum + (series[at].isLine ? 0 : Math.max(0, value)), 0);
    [low, high] = [Math.min(low, ...values), Math.max(high, stacked, ...values)];
  }
  high = ceiling || high || (low ? 0 : 1);
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * ([1, 2, 2.5, 5].find((times) => times * power * 5 >= high - low) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

/** @template Item @param {Chart<Item>} spec @param {number} width */
function plot(spec, width) {
  const { slots, series, format } = spec;
  const grid = levels(spec);
  const [low, high, pitch] = [grid[0], grid[grid.length - 1], (width - LEFT - RIGHT) / slots.length];
  /** @param {number} slot */
  const x = (slot) => LEFT + (slot + 0.5) * pitch;
  /** @param {number} value */
  const y = (value) => TOP + ((high - Math.min(value, high)) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const [thickness, stacks] = [Math.min(28, pitch > 4 ? pitch * 0.8 : pitch), slots.map(() => 0)];
  const shapes = series.map(({ look, value, isLine }) => {
    const values = slots.map((item) => (item ? value(item) : 0));
    if (isLine) return h(`path.trace.${look}`, { d: `M${values.map((it, slot) => `${x(slot)} ${y(it)}`).join("L")}` });
    const bars = values.map((it, slot) => {
      const base = it < 0 ? 0 : stacks[slot];
      stacks[slot] += Math.max(0, it);
      const length = Math.sign(it) * Math.max(1, Math.abs(y(base) - y(base + it)));
      return it ? `M${x(slot) - thickness / 2} ${y(base)}v${-length}h${thickness}v${length}z` : "";
    });
    return h(`path.fill.${look}`, { d: bars.join("") });
  });
  const every = Math.ceil(110 / pitch);
  const ticks = slots.map((_, slot) => slot).filter((slot) => slot % every === every >> 1 && x(slot) < width - 30);
  const marked = cursor.label === spec.label ? cursor.slot : spec.picked ? slots.indexOf(spec.picked) : -1;
  return h(
    "svg",
    {
      width,
      height: HEIGHT,
      tabindex: 0,
      role: "application",
      "aria-label": `${spec.label}. Use the arrow keys and Enter.`,
      ...controls(spec, pitch),
    },
    hatching(),
    marked >= 0 &&
      h("rect.picked", { x: x(marked) - pitch / 2 - 1, y: 0, width: pitch + 2, height: HEIGHT - BOTTOM + 4, rx: 2 }),
    grid.map((level) => [
      h("path.grid", { d: `M${LEFT} ${Math.round(y(level)) + 0.5}H${width - RIGHT}` }),
      h("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, level ? format(level) : "0"),
    ]),
    ticks.map((slot) => h("text", { x: x(slot), y: HEIGHT - 6, "text-anchor": "middle" }, spec.tick(slot))),
    shapes,
    spec.limit !== undefined && h("path.trace.limit", { d: `M${LEFT} ${y(spec.limit)}H${width - RIGHT}` }),
  );
}

/** So that bars differ by more than their colour. */
function hatching() {
  return ["second", "bad"].map((look) =>
    h(
      "pattern",
      {
        id: `hatch-${look}`,
        class: look,
        width: 5,
        height: 5,
        patternUnits: "userSpaceOnUse",
        patternTransform: "rotate(45)",
      },
      h("path.hatch-ground", { d: "M0 0h5v5H0z" }),
      h("path.hatch-line", { d: "M0 0h1.5v5H0z" }),
    ),
  );
}

/** @template Item @param {Chart<Item>} spec @param {number} pitch @returns {Props} */
function controls(spec, pitch) {
  const filled = spec.slots.flatMap((item, slot) => (item ? [slot] : []));
  /** @param {MouseEvent & { currentTarget: Element }} event */
  const nearest = ({ clientX, currentTarget }) => {
    const at = (clientX - currentTarget.getBoundingClientRect().left - LEFT) / pitch - 0.5;
    return spec.slots[
      filled.reduce((best, slot) => (Math.abs(slot - at) < Math.abs(best - at) ? slot : best), filled[0])
    ];
  };
  return {
    onpointermove(event) {
      const item = nearest(event);
      if (item)
        showTip(
          event,
          readings(spec, item).map((text, at) => h(at ? "div" : "strong", {}, text)),
        );
    },
    onpointerleave: hideTip,
    onclick(event) {
      const item = nearest(event);
      cursor.label = "";
      if (item) spec.pick(item);
    },
    onblur() {
      cursor.label = "";
    },
    onkeydown(event) {
      const at = cursor.label === spec.label ? cursor.slot : spec.slots.length;
      const item = spec.slots[at];
      if (event.key === "Enter" && item) spec.pick(item);
      const moves = {
        ArrowLeft: filled.findLast((slot) => slot < at),
        ArrowRight: filled.find((slot) => slot > at),
        Home: filled[0],
        End: filled.at(-1),
      };
      const slot = new Map(Object.entries(moves)).get(event.key);
      if (slot === undefined) return;
      event.preventDefault();
      Object.assign(cursor, { label: spec.label, slot });
      redraw();
    },
  };
}
