import { h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { redraw } from "../../lib/router.js";
import { button, card, iconButton, searchBox } from "../../parts/basics.js";
import { ShownItems } from "./shown-items.js";

/** @typedef {import("./form.js").Form} Form */

const RULES = {
  "": "All databases",
  databases: "By pattern",
  database: "One database",
  pool: "A pool",
  catalogue: "By a query",
};
/** @type {Record<string, string>} */
const LABELS = { databases: "Pattern", database: "Database", pool: "Pool" };
const PATTERN = { placeholder: "tenant_*", hint: "Just one. For another, add a rule." };

/** @param {Form} form @param {Fleet} fleet @param {Child} nameField */
export function groupForm(form, fleet, nameField) {
  // One list for all rules, as there may be a rule for each of many servers.
  const servers = h(
    "datalist",
    { id: "servers" },
    Object.keys(fleet.servers ?? {}).map((value) => h("option", { value })),
  );
  return [
    card("Target group", {}, h("div.padded.fields", {}, nameField, servers)),
    rules(form, "include", "Include", "A database that two rules reach runs once."),
    rules(form, "exclude", "Exclude", "An exclude always beats an include."),
  ];
}

/** @param {Form} form @param {string} key @param {string} title @param {string} about */
function rules(form, key, title, about) {
  const { draft } = form;
  const members = draft.list([key]);
  const shown = draft.shownItems.get(key) ?? new ShownItems(members);
  draft.shownItems.set(key, shown);
  const wrong = draft.errors.flatMap(({ path }) => (path?.[0] === key ? [Number(path[1])] : []));
  const positions = shown.positions(members, wrong);
  /** @param {string} sought */
  const find = (sought) => {
    draft.shownItems.set(key, new ShownItems(draft.list([key]), sought));
    redraw();
  };
  /** @param {number} at */
  const rule = (at) => {
    const remove = () => {
      draft.setList([key], members.toSpliced(at, 1));
      redraw();
    };
    return h(
      "li.rule",
      {},
      h("div.item-text", {}, memberFields(form, [key, at]), form.rest([key, at])),
      iconButton("close", "Remove this rule", remove),
    );
  };
  const isLong = shown.sought !== "" || positions.length < members.length;
  const actions = [
    isLong && searchBox("Find a rule", shown.sought, find),
    button("Add a rule", () => draft.setList([key], [...members, { server: "" }]), { icon: "plus" }),
  ];
  const share = isLong ? ` Showing ${positions.length} of ${counted(members.length, "rule")}.` : "";
  return card(title, { about: about + share, actions }, positions.length > 0 && h("ul.items", {}, positions.map(rule)));
}

/** @param {Form} form @param {JsonPath} path */
function memberFields(form, path) {
  const { key, field } = form.oneOf("Databases", path, RULES, (chosen) => {
    if (chosen === "catalogue" && !form.draft.get([...path, chosen]))
      form.draft.set([...path, chosen], { database: "", sql: "" });
  });
  return h(
    "div.fields",
    {},
    form.text("Server", [...path, "server"], { list: "servers", isRequired: true }),
    field,
    key in LABELS && form.text(LABELS[key], [...path, key], { isRequired: true, ...(key === "databases" && PATTERN) }),
    key === "catalogue" && [
      form.text("Catalogue database", [...path, key, "database"], { isRequired: true }),
      form.sql("Query", [...path, key, "sql"], {
        hint: "It returns the column database and, where needed, server and schema.",
      }),
    ],
  );
}
