import assert from "node:assert/strict";
import { test } from "node:test";
import { answer, card, follow, heading, job, press, Site, sees } from "./harness.js";

const field = (place, label) => place.getByLabel(label, { exact: true });
const marked = (page, label) => field(page, label).and(page.locator("[aria-invalid]")).waitFor();

async function save(page, name) {
  await press(page, "Review and save");
  await answer(page, "Save");
  await heading(page, name);
}

test("a group and a job are made with forms, which keep what was typed and mark what is wrong", async (t) => {
  const site = await Site.withFleet(t, ["a1.db", "a2.db", "b.db"], {});
  const page = await site.signedIn("editor", "new/groups");
  await field(page, "Name").fill("Tenants");
  await field(page, "Server").fill("main");
  await field(page, "Databases").selectOption("By pattern");
  await press(page, "Preview targets");
  // Left blank, it must not mean the whole server.
  await marked(page, "Pattern");
  await field(page, "Pattern").fill("a*");
  await press(page, "Review and save");
  await marked(page, "Name");
  await field(page, "Name").fill("some");
  await press(page, "Preview targets");
  await sees(page.getByRole("dialog", { name: "2 targets on 1 server" }), "a2.db");
  await answer(page, "Close");
  await save(page, "some");

  await follow(page, "Jobs");
  await follow(page, "New job");
  await press(page, "Review and save");
  await marked(page, "Name");
  await field(page, "Name").fill("noon");
  await field(page, "Runs").selectOption("By cron expression");
  await field(page, "Cron expression").fill("at noon");
  await field(page, "SQL").fill('select 1 -- one: "1"\n, 2');
  await page.getByText("Limits, retries and output").click();
  await field(page, "Timeout").fill("soon");
  await press(page, "Review and save");
  for (const label of ["Cron expression", "Target groups", "Timeout"]) await marked(page, label);
  assert.equal(await page.locator("[aria-invalid]").count(), 3);
  await follow(page, "Overview");
  await heading(page, "Overview");
  await page.goBack();
  assert.equal(await field(page, "Cron expression").inputValue(), "at noon");
  await field(page, "Cron expression").fill("0 12 * * *");
  await field(page, "Timeout").fill("");
  await field(page, "some").check();
  await save(page, "noon");
  const { target_groups, jobs } = site.exported();
  assert.deepEqual(target_groups.some, { include: [{ server: "main", databases: "a*" }] });
  assert.deepEqual(jobs.noon, {
    schedule: { cron: "0 12 * * *" },
    steps: [{ name: "step-1", target_group: "some", sql: 'select 1 -- one: "1"\n, 2' }],
  });
});

test("a form loses nothing to a look at another choice, and a group's review says what it reaches", async (t) => {
  const schedule = { cron: "0 3 * * *", time_zone: "Europe/Rome" };
  const steps = ["one", "two"].map((name) => ({ name, target_group: "tenants", sql: "select 1" }));
  const site = await Site.withFleet(t, ["a1.db", "b1.db", "c.db"], { jobs: { both: { schedule, steps } } });
  const page = await site.signedIn("editor", "jobs/both/edit");
  for (const label of ["At an interval", "On demand", "By cron expression"])
    await field(page, "Runs").selectOption(label);
  await press(card(page, "Step 2"), "Remove this step");
  await answer(page, "Go back");
  await press(page, "Review and save");
  await sees(page, "Nothing has changed");

  await page.goto(`${site.url}/#/groups/tenants/edit`);
  const exclude = card(page, "Exclude");
  await press(exclude, "Add a rule");
  await field(exclude, "Server").fill("main");
  await field(exclude, "Databases").selectOption("By pattern");
  await field(exclude, "Pattern").fill("a1*, b1*");
  for (const label of ["By a query", "By pattern"]) await field(exclude, "Databases").selectOption(label);
  await press(page, "Review and save");
  await sees(page.getByRole("dialog"), "It reaches 3 targets on 1 server");
  await sees(page.getByRole("dialog"), "main/a1*, b1*, which is none of its targets");
});

test("an edit keeps what the form does not show, and overwrites nobody unseen", async (t) => {
  const step = {
    variables: { code: "007", flag: "no" },
    allow_use: true,
    retry: { attempts: 3, multiplier: 1.5, on: "any" },
  };
  const rich = {
    ...job("select $(code),\r\n\t$(flag) -- é\u2028😀 \n\n", step),
    description: "two\nlines",
    enabled: false,
  };
  const site = await Site.withFleet(t, ["a.db"], { jobs: { rich } });
  const expected = site.exported().jobs.rich;
  const page = await site.signedIn("editor", "jobs/rich/edit");
  await sees(card(page, "Step 1"), "retry.multiplier, retry.on, variables.code, variables.flag, allow_use");
  await field(page, "Mode").selectOption("idempotent");
  await press(page, "Edit as YAML");
  const yaml = await field(page, "Definition").inputValue();
  await field(page, "Definition").fill(`wrokspace: x\n${yaml}`);
  await press(page, "Review and save");
  await sees(page.getByRole("alert"), /Line 1: .*did you mean `workspace`/);
  await field(page, "Definition").fill(`class: interactive\n${yaml}`);
  await press(page, "Edit as a form");
  await page.getByText("Limits, retries and output").click();
  await field(page, "Retries").fill("4");
  await save(page, "rich");
  Object.assign(expected, { class: "interactive" });
  Object.assign(expected.steps[0], { mode: "idempotent", retry: { ...step.retry, attempts: 4 } });
  assert.deepEqual(site.exported().jobs.rich, expected);
  await sees(card(page, "Changes from version 1 to 2").locator(".good"), "mode: idempotent");

  await follow(page, "Edit");
  await field(page, "Description").fill("mine");
  site.apply({ jobs: { rich: { ...expected, description: "theirs" } } });
  await press(page, "Review and save");
  await sees(page.getByRole("alert"), "has been changed since it was read");
  assert.equal(site.exported().jobs.rich.description, "theirs");
  await press(page, "Compare and save");
  await sees(page.getByRole("dialog").locator(".bad"), "description: theirs");
  await answer(page, "Save");
  await heading(page, "rich");
  assert.deepEqual(site.exported().jobs.rich, { ...expected, description: "mine" });
});

test("a group of thousands of rules shows some, finds the others, and saves them all", async (t) => {
  const include = Array.from({ length: 3000 }, (_, at) => ({ server: "main", database: `t${at}.db` }));
  const site = await Site.withFleet(t, ["a.db"], { target_groups: { many: { include } } });
  const page = await site.signedIn("editor", "groups/many/edit");
  const rules = card(page, "Include");
  await sees(rules, "Showing 50 of 3,000 rules");
  await field(rules, "Find a rule").fill("T2999");
  await sees(rules, "Showing 1 of 3,000 rules");
  await field(rules, "Database").fill("");
  await field(rules, "Find a rule").fill("t1234");
  await press(rules, "Remove this rule");
  await press(page, "Review and save");
  await marked(rules, "Database");
  await field(rules, "Database").fill("a.db");
  await save(page, "many");
  const wanted = include.with(2999, { server: "main", database: "a.db" }).toSpliced(1234, 1);
  assert.deepEqual(site.exported().target_groups.many.include, wanted);
});
