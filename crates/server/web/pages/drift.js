// What follows from a query's answers: the targets that agree, and a group of those that returned rows.

import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, number, some } from "../lib/format.js";
import { go, link } from "../lib/router.js";
import { button, card, table } from "../parts/basics.js";
import { ask, toast } from "../parts/dialogs.js";

const SHOWN_GROUPS = 20;

/** @param {AnswerGroup[]} groups */
export function answersCard(groups) {
  /** @param {AnswerGroup} group */
  const names = ({ examples, count }) =>
    some(
      examples.map(([, database]) => database),
      5,
      count,
    );
  /** @param {AnswerGroup} group */
  const difference = ({ missing, extra }) => `${number(missing)} missing, ${number(extra)} extra`;
  const about = `${counted(groups.length, "different answer")}, the commonest first. The rows below are the differences.`;
  return (
    groups.length > 1 &&
    card(
      "Answers",
      { about },
      table(groups.slice(0, SHOWN_GROUPS), [
        { title: "Group", class: "number", cell: (group) => groups.indexOf(group) + 1 },
        { title: "Targets", class: "number", cell: (group) => number(group.count) },
        { title: "Databases", class: "grow", cell: (group) => h("div.line", {}, names(group)) },
        { title: "Difference", cell: (group) => (group === groups[0] ? "The majority" : difference(group)) },
      ]),
    )
  );
}

/** @param {string} execution */
export function saveGroupButton(execution) {
  const save = async () => {
    let name = "";
    const content = [
      h("p", {}, "The group names each database that returned rows."),
      h(
        "div.field",
        {},
        h("label", { for: "new-group" }, "Name"),
        h("input", {
          id: "new-group",
          autocomplete: "off",
          oninput: (event) => {
            name = event.currentTarget.value.trim();
          },
        }),
      ),
    ];
    if (!(await ask("Save as a target group?", content, { verb: "Save" }))) return;
    /** @type {{ targets: number }} */
    const { targets } = await post(path`executions/${execution}/group`, { name });
    toast(`${name} is saved, with ${counted(targets, "target")}.`);
    go(link(path`groups/${name}`));
  };
  return button("Save as a group", save, { icon: "layers" });
}
