// A definition while it is edited. The form changes single values in it, so whatever the form doesn't show stays.

import { post } from "../../lib/api.js";

/** The lines of a fleet file that stand before a definition. */
const HEAD_LINES = 2;

/** @param {Json | undefined} value @returns {value is JsonMap} */
export function isMap(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export class Draft {
  /** Set while the text is edited rather than the form. @type {string | null} */
  yaml = null;
  /** @type {{ path: JsonPath | null, line: number | null, message: string }[]} */
  errors = [];
  /** Someone else has changed what is saved. */
  isStale = false;
  isTouched = false;
  /** What another choice took out, for when the first is chosen again. @type {Map<string, Json | undefined>} */
  aside = new Map();
  /** By the key of their list. @type {Map<string, import("./shown-items.js").ShownItems>} */
  shownItems = new Map();

  /** @param {Section} section @param {{ name: string, fingerprint: string | null, json: JsonMap }} saved */
  constructor(section, { name, fingerprint, json }) {
    this.section = section;
    this.name = name;
    this.fingerprint = fingerprint;
    this.json = json;
  }

  /** @param {JsonPath} path @returns {Json | undefined} */
  get(path) {
    return path.reduce(
      (value, key) => (typeof value === "object" && value ? Reflect.get(value, key) : undefined),
      /** @type {Json | undefined} */ (this.json),
    );
  }

  /** `undefined` removes it, and any mapping that this leaves empty. @param {JsonPath} path @param {Json | undefined} value */
  set(path, value) {
    this.isTouched = true;
    const [above, key] = [path.slice(0, -1), path[path.length - 1]];
    const holder = this.get(above);
    if (typeof holder !== "object" || !holder) {
      if (value !== undefined) this.set(above, { [key]: value });
    } else if (value !== undefined) {
      Reflect.set(holder, key, value);
    } else {
      Reflect.deleteProperty(holder, key);
      if (!Object.keys(holder).length && typeof above.at(-1) === "string") this.set(above, undefined);
    }
  }

  /** @param {JsonPath} path */
  putAside(path) {
    this.aside.set(JSON.stringify(path), this.get(path));
    this.set(path, undefined);
  }

  /** @param {JsonPath} path */
  lastAside(path) {
    return this.aside.get(JSON.stringify(path));
  }

  /** @param {JsonPath} path */
  list(path) {
    const value = this.get(path);
    return Array.isArray(value) ? value : [];
  }

  /** Errors and what is put aside are by position, so they go when items move. @param {JsonPath} path @param {Json[]} items */
  setList(path, items) {
    this.errors = [];
    if (items.length <= this.list(path).length) this.aside.clear();
    this.set(path, items.length ? items : undefined);
  }

  /** A fleet file of this definition alone, as `apply` takes it. @param {string} name */
  file(name = this.name) {
    const body = this.yaml ?? JSON.stringify(this.json, null, 1);
    const lines = body.split("\n").map((line) => line && `    ${line}`);
    return { name: "the editor", text: [`${this.section}:`, `  ${JSON.stringify(name)}:`, ...lines].join("\n") };
  }

  /** Finds the place of each error of `file()`. @param {FileError[]} errors */
  reject(errors) {
    const paths = pathsByLine(this.json, []);
    this.errors = errors.map(({ line, message }) => {
      if (line === null) return { path: null, line, message };
      const missing = /`(\w+)` is missing/.exec(message)?.slice(1) ?? [];
      if (line <= HEAD_LINES)
        return { path: missing.length ? missing : /\bname\b/.test(message) ? ["name"] : null, line: null, message };
      if (this.yaml !== null) return { path: null, line: line - HEAD_LINES, message };
      return { path: [...(paths[line - HEAD_LINES - 1] ?? []), ...missing], line: null, message };
    });
  }

  async editAsText() {
    /** @type {Converted} */
    const { yaml } = await post("fleet/convert", { text: JSON.stringify(this.json) });
    Object.assign(this, { yaml, errors: [] });
  }

  async editAsForm() {
    /** @type {Converted} */
    const { json } = await post("fleet/convert", { text: this.yaml });
    if (isMap(json)) Object.assign(this, { json, yaml: null, errors: [], aside: new Map(), shownItems: new Map() });
    else this.errors = [{ path: null, line: 1, message: "it takes `key: value` lines" }];
  }
}

/** For each line of the indented JSON, the value that it belongs to. @param {Json} value @param {JsonPath} path @returns {JsonPath[]} */
function pathsByLine(value, path) {
  const inner = typeof value === "object" && value ? Object.entries(value) : [];
  return inner.length ? [path, ...inner.flatMap(([key, item]) => pathsByLine(item, [...path, key])), path] : [path];
}
