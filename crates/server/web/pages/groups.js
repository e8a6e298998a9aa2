// Target groups: the list, and one with its rules.

import { get, may, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, some } from "../lib/format.js";
import { link } from "../lib/router.js";
import { anchor, button, card, columns, empty, heading, linkButton, padded, table, twoLines } from "../parts/basics.js";
import { listing } from "../parts/code.js";
import { showTargets } from "../parts/preview.js";
import { jobLink } from "./jobs.js";

/** @param {string} name */
export function groupLink(name) {
  return link(path`groups/${name}`);
}

function newGroup() {
  return may("editor") && linkButton("New target group", link("new/groups"), { icon: "plus", class: "primary" });
}

/** @param {Fleet} fleet */
export function noGroups({ servers }) {
  const advice = servers
    ? "A group picks databases from your servers, by rules."
    : ["An admin first adds servers, with ", h("code", {}, "sqlfleet apply"), "."];
  return empty("layers", "No target groups yet", advice, servers && newGroup());
}

/** @param {string[]} targets */
export async function previewGroups(targets) {
  await showTargets(await post("targets", { targets }));
}

/** @param {Fleet} fleet @param {string} name */
function jobsUsing({ jobs = {} }, name) {
  return Object.keys(jobs).filter((job) => jobs[job].steps.some((step) => [step.target_group].flat().includes(name)));
}

/** @param {Member} member */
function described({ server, database, databases, pool, catalogue }) {
  const rule = database ?? databases ?? (pool && `pool ${pool}`) ?? (catalogue && `catalogue in ${catalogue.database}`);
  return rule ? `${server} (${rule})` : server;
}

/** @type {LoadView} */
export async function groups() {
  /** @type {Fleet} */
  const fleet = await get("fleet");
  const all = Object.entries(fleet.target_groups ?? {});
  return {
    title: "Target groups",
    refreshAfter: 10_000,
    draw: () => [
      heading({
        title: "Target groups",
        about: "Rules that pick databases. They are listed anew for each execution.",
        actions: newGroup(),
      }),
      h(
        "div.card",
        {},
        !all.length
          ? noGroups(fleet)
          : table(all, [
              {
                title: "Group",
                class: "grow",
                cell: ([name, { include }]) => twoLines(anchor(name, groupLink(name)), some(include.map(described), 4)),
              },
              {
                title: "Excludes",
                class: "wide muted",
                cell: ([, { exclude = [] }]) => (exclude.length ? counted(exclude.length, "rule") : "None"),
              },
              { title: "Used by", class: "number", cell: ([name]) => counted(jobsUsing(fleet, name).length, "job") },
            ]),
      ),
    ],
  };
}

/** @type {LoadView} */
export async function group(route) {
  /** @type {[Definition, Fleet]} */
  const [{ name, yaml }, fleet] = await Promise.all([get(path`fleet/target_groups/${route.name}`), get("fleet")]);
  const users = jobsUsing(fleet, name).map((job) => h("li", {}, h("a.name", { href: jobLink(job) }, job)));
  return {
    title: name,
    refreshAfter: 10_000,
    draw: () => [
      heading({
        parent: ["Target groups", link("groups")],
        title: name,
        actions: [
          may("editor") && linkButton("Edit", `${groupLink(name)}/edit`, { icon: "edit" }),
          may("editor") && linkButton("Ask", link("query", { group: name }), { icon: "terminal" }),
          may("operator") &&
            button("Preview targets", () => previewGroups([name]), { icon: "search", class: "primary" }),
        ],
      }),
      columns(
        card("Rules", { about: "An exclude always beats an include." }, padded(listing("Rules", yaml))),
        card(
          "Used by",
          {},
          users.length ? h("ul.items.compact", {}, users) : padded(h("p.muted", {}, "No job uses it.")),
        ),
      ),
    ],
  };
}
