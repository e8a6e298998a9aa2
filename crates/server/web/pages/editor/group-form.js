import { h } from "../../lib/dom.js";
import { redraw } from "../../lib/router.js";
import { button, card, iconButton } from "../../parts/basics.js";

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
  /** @param {string} key @param {string} title @param {string} about */
  const rules = (key, title, about) => {
    const members = form.draft.list([key]);
    const add = button("Add a rule", () => form.draft.setList([key], [...members, { server: "" }]), { icon: "plus" });
    return card(
      title,
      { about, actions: add },
      members.length > 0 &&
        h(
          "ul.items",
          {},
          members.map((_, at) => {
            const remove = () => {
              form.draft.setList([key], members.toSpliced(at, 1));
              redraw();
            };
            return h(
              "li.rule",
              {},
              h("div.item-text", {}, memberFields(form, [key, at]), form.rest([key, at])),
              iconButton("close", "Remove this rule", remove),
            );
          }),
        ),
    );
  };
  return [
    card("Target group", {}, h("div.padded.fields", {}, nameField, servers)),
    rules("include", "Include", "A database that two rules reach runs once."),
    rules("exclude", "Exclude", "An exclude always beats an include."),
  ];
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
