// Which items of a long list get fields. A browser takes seconds to draw those of thousands.

const MOST_ITEMS = 50;

export class ShownItems {
  /** @param {Json[]} items @param {string} sought */
  constructor(items, sought = "") {
    this.sought = sought;
    const wanted = sought.trim().toLowerCase();
    /** @param {Json} item */
    const matches = (item) => Object.values(item ?? {}).some((value) => `${value}`.toLowerCase().includes(wanted));
    const first = new Set((wanted ? items.filter(matches) : items).slice(0, MOST_ITEMS));
    /** The others are noted, so that an item stays in view while it is edited, and a new one comes into it. */
    this.hidden = new Set(items.filter((item) => !first.has(item)));
  }

  /** @param {Json[]} items @param {number[]} wrong Positions that must be seen. */
  positions(items, wrong) {
    for (const at of wrong.slice(0, MOST_ITEMS)) this.hidden.delete(items[at]);
    return [...items.keys()].filter((at) => !this.hidden.has(items[at]));
  }
}
