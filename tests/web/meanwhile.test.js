// What changes between a look and a press.

import assert from "node:assert/strict";
import { test } from "node:test";
import { answer, card, follow, heading, job, press, Site, sees, stateIs } from "./harness.js";

const PAY = "create table if not exists paid (n); insert into paid values (1)";
const payments = (site) => site.sql("a.db", "select count(*) from paid");

test("a start runs once, though its answer is lost or someone else is quicker", async (t) => {
  const site = await Site.withFleet(t, ["a.db"], { jobs: { pay: job(PAY) } });
  const page = await site.signedIn("operator", "jobs/pay");
  const dialog = page.getByRole("dialog");
  await page.route("**/start", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await press(page, "Start");
  await answer(page, "Start job");
  await sees(page, "The agent did not answer");
  await sees(card(page, "Recent executions"), "Succeeded");
  await press(page, "Start");
  await sees(dialog, "Your last start got no answer");
  await answer(page, "Start job");
  await stateIs(page, "Succeeded");
  assert.equal(payments(site), "1");

  await follow(page, "Version 1");
  await press(page, "Start");
  await sees(dialog, "Version 1 runs now, on all targets of tenants");
  site.run("job", "start", "pay", "--wait");
  await answer(page, "Start job");
  await sees(dialog, /Meanwhile, .* has started it/);
  site.apply({ jobs: { pay: job(`${PAY}, (2)`) } });
  await answer(page, "Start job");
  await sees(dialog, "Meanwhile, its steps have been changed");
  assert.equal(payments(site), "2");
  await answer(page, "Start job");
  await stateIs(page, "Succeeded");
  assert.equal(payments(site), "4");
});

test("a retry names its version, and is not repeated after someone else's", async (t) => {
  const site = await Site.withFleet(t, ["a.db"], { jobs: { pay: job(`${PAY}; select typo`) } });
  assert.throws(() => site.run("job", "start", "pay", "--wait"));
  site.apply({ jobs: { pay: job(PAY) } });
  const page = await site.signedIn("operator", "executions/last");
  await press(page, "Retry");
  await sees(page.getByRole("dialog"), "A retry runs version 1");
  await page.getByLabel("Repeat it there too").check();
  assert.throws(() => site.run("execution", "retry", "last", "--repeat-uncertain", "--yes"));
  await answer(page, "Retry");
  await sees(page, "someone has retried it meanwhile");
  assert.equal(payments(site), "2");
});

test("focus stays with its row, and neither typos nor a rejection make a job look well", async (t) => {
  const site = await Site.withFleet(t, ["a.db"], { jobs: { pay: job("select typo"), wipe: job("delete from marks") } });
  const page = await site.signedIn("operator", "jobs");
  await page.getByRole("row", { name: "wipe" }).getByRole("button").focus();
  site.run("capacity", "pause", "default");
  site.apply({ jobs: { often: { ...job("select 1"), schedule: { every: "1s" } } } });
  await sees(page.getByRole("row", { name: "often" }), "Rejected");
  await page.keyboard.press("Enter");
  await sees(page.getByRole("dialog"), "Start wipe?");
  await answer(page, "Go back");
  await follow(page, "Overview");
  await sees(card(page, "Up next"), "Rejected");
  await follow(page, "often");
  await sees(page, "rejected its scheduled run");
  site.run("capacity", "resume", "default");
  await page.getByText("rejected its scheduled run").waitFor({ state: "detached" });

  assert.throws(() => site.run("job", "start", "pay", "--wait"));
  for (let typo = 0; typo < 5; typo++) assert.throws(() => site.run("query", "tenants", "-c", "selec 1"));
  await follow(page, "Overview");
  await heading(page, "Overview");
  assert.deepEqual(await card(page, "Recent failures").locator("a.name").allInnerTexts(), ["Ad hoc query", "pay"]);
});
