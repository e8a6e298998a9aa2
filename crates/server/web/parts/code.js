// Scripts, differences and errors.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { icon } from "./icons.js";
import { causeOf } from "./states.js";

/** A script can have a million lines. */
const MOST_LINES = 2000;
/** @type {Record<string, string>} */
const CHANGES = { "+": "good", "-": "bad" };

/** @param {string} label @param {Child[]} lines */
function block(label, lines) {
  const more = lines.length - MOST_LINES;
  return h(
    "div.code",
    { tabindex: 0, role: "group", "aria-label": label },
    lines.slice(0, MOST_LINES),
    more > 0 && h("div.code-note.plain", {}, `${number(more)} more lines`),
  );
}

/** @param {Child} margin @param {string} text @param {string} [tone] */
function line(margin, text, tone) {
  return h("div.code-line", { class: tone }, h("span.code-margin", {}, margin), h("code", {}, text));
}

/** @param {string} label @param {string} text */
export function listing(label, text) {
  return block(
    label,
    text
      .trimEnd()
      .split("\n")
      .map((each, at) => line(at + 1, each)),
  );
}

/** @param {string} diff */
export function difference(diff) {
  return block(
    "Differences",
    diff
      .trimEnd()
      .split("\n")
      .map((each) => line(each[0], each.slice(2), CHANGES[each[0]])),
  );
}

/** With the error beside its line. @param {Excerpt} excerpt @param {Failure | null} error */
export function script({ first_line, lines }, error) {
  /** @param {HTMLElement} note */
  const bringIntoView = (note) => {
    if (!note.dataset.seen) note.parentElement?.scrollTo(0, note.offsetTop - 120);
    note.dataset.seen = "yes";
  };
  return block(
    "Script",
    lines.map((text, at) => {
      if (first_line + at !== error?.line) return line(first_line + at, text);
      return [
        line(error.line, text, "bad"),
        h("div.code-note.bad", { drawn: bringIntoView }, icon("cross"), error.message),
      ];
    }),
  );
}

/** @param {Failure} error @param {Child} [lead] What stands before its cause. */
export function failure(error, lead) {
  const where = [error.line && `line ${error.line}`, error.code].filter(Boolean).join(" · ");
  return h(
    "div.failure",
    {},
    h("div.row", {}, lead, h("strong", {}, causeOf(error)), h("span.muted.small", {}, where)),
    h("code.message", {}, error.message),
    error.hint && h("p.muted.small", {}, error.hint),
  );
}
