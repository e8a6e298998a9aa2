import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { answer, card, follow, HTML, heading, job, press, Site, sees, stateIs, stop } from "./harness.js";

const MARK = "insert into marks values (1);\ninsert into marks values (2)";

test("signing in and out, with a reader's rights, a lost connection and a revoked token", async (t) => {
  const site = await Site.withFleet(t, ["a.db"], { jobs: { mark: job(MARK) } });
  const token = site.run("token", "create", "rae", "--role", "reader");
  const page = await site.open(`${site.url}/#/jobs/mark`);
  const signIn = async (text) => {
    await page.getByLabel("Token").fill(text);
    await page.keyboard.press("Enter");
  };
  await signIn("sqlfleet_wrong");
  await sees(page, "The token is unknown");
  assert.equal(await page.getByLabel("Token").inputValue(), "sqlfleet_wrong");
  await signIn(` ${token} `);
  await heading(page, "mark");
  assert.equal(await page.locator("main .button").count(), 0);
  assert.ok(!(await page.evaluate(() => document.cookie + JSON.stringify(localStorage))).includes(token));
  // What another site could make the browser send has the cookie, but not the key.
  assert.equal(await page.evaluate(async () => (await fetch("v1/jobs")).status), 401);

  await stop(site.agent);
  await follow(page, "Version 1");
  await sees(page, "The connection to the agent is lost");
  await sees(card(page, "Duration"), "No execution has ended yet");
  site.run("job", "start", "mark", "--wait");
  await site.startAgent();
  await sees(card(page, "Recent executions"), "Succeeded");
  assert.equal(await page.getByText("is lost").count(), 0);

  await press(page, "Sign out");
  await heading(page, "Sign in");
  assert.deepEqual(await page.context().cookies(), []);
  await signIn(token);
  await heading(page, "mark");
  site.run("token", "revoke", "rae");
  await follow(page, "Overview");
  await sees(page, "Your session has ended");
});

test("a job is started, watched, canceled and finished", async (t) => {
  const site = await Site.withFleet(t, ["a.db", "b.db", "c.db"], { jobs: { mark: job(MARK, { max_parallelism: 1 }) } });
  const release = await site.lock("b.db");
  const page = await site.signedIn("operator", "jobs");
  await press(page, "Start");
  await answer(page, "Start job");
  await sees(card(page, "Waiting"), "at most 1 at once");
  await sees(card(page, "Targets"), "Succeeded 1");
  await press(page, "Cancel");
  await answer(page, "Cancel execution");
  await stateIs(page, "Canceled");
  assert.equal(site.sql("c.db", "select count(*) from marks"), "0");
  await press(page, "Retry");
  await answer(page, "Retry");
  await stateIs(page, "Running");
  await release();
  await stateIs(page, "Succeeded");
  await sees(card(page, "Targets"), "Succeeded 3");

  await follow(page, "Version 1");
  await press(page, "Disable");
  await stateIs(page, "Disabled");
  assert.equal(site.exported().jobs.mark.enabled, false);
  await press(page, "Enable");
  await sees(page, "mark is enabled");
});

test("one failure group is retried, and a database whose name is HTML stays text", async (t) => {
  const site = await Site.withFleet(t, [HTML, "a.db", "b.db", "c.db"], { jobs: { mark: job(MARK) } });
  for (const tenant of ["a.db", "b.db"]) site.sql(tenant, "drop table marks");
  site.sql(HTML, "create trigger no before insert on marks when new.n = 2 begin select raise(abort, '<b>no</b>'); end");
  assert.throws(() => site.run("job", "start", "mark", "--wait"));
  const page = await site.signedIn("operator");
  await sees(card(page, "Recent failures"), "Missing object on 2 targets");
  await sees(card(page, "Recent failures"), "<b>no</b>");
  await follow(card(page, "Recent failures"), "mark");
  await sees(page, "Part of the script has committed on 1 target");

  await card(page, "Targets")
    .getByRole("img", { name: "targets on main" })
    .click({ position: { x: 5, y: 5 } });
  const panel = page.getByRole("dialog", { name: HTML });
  await sees(panel, "Partly committed");
  assert.match(await panel.locator(".code-line:has(+ .code-note)").innerText(), /^2\s+insert into marks values \(2\)$/);
  assert.equal(await panel.locator(".code-note").innerText(), "<b>no</b>");
  await page.reload();
  await follow(panel, "Its history");
  await heading(page, HTML);
  await sees(page.getByRole("table"), "<b>no</b>");
  assert.equal(await page.locator("main img, main b").count(), 0);
  await page.goBack();
  await panel.waitFor();
  await page.keyboard.press("Escape");

  for (const tenant of ["a.db", "b.db"]) site.sql(tenant, "create table marks (n)");
  site.sql(HTML, "drop trigger no; delete from marks");
  await press(page, "Retry 2 targets");
  await answer(page, "Retry");
  await sees(card(page, "Targets"), "Succeeded 3");
  await stateIs(page, "Failed");
  await press(page, "Retry 1 target");
  await answer(page, "Retry");
  await sees(page, "Nothing was repeated");
  assert.equal(site.sql(HTML, "select count(*) from marks"), "0");
  await press(page, "Retry 1 target");
  await page.getByLabel("Repeat it there too").check();
  await answer(page, "Retry");
  await stateIs(page, "Succeeded");
  assert.deepEqual(
    [HTML, "a.db", "b.db", "c.db"].map((it) => site.sql(it, "select group_concat(n) from marks")),
    Array(4).fill("1,2"),
  );

  await page.getByLabel("Find a target").pressSequentially("main/a.");
  await card(page, "Timeline").getByText("b.db").waitFor({ state: "detached" });
  assert.deepEqual(await card(page, "Timeline").getByRole("link").allInnerTexts(), ["a.db"]);
});

test("the fleet is asked, and the rows are saved as a workbook", async (t) => {
  const site = await Site.withFleet(t, [HTML, "a.db", "b.db"], {});
  site.sql("b.db", "drop table marks");
  const page = await site.signedIn("editor", "query");
  const sql = page.getByLabel("SQL", { exact: true });
  await sql.fill("select $(nothing)");
  await press(page, "Run query");
  await page.locator("#sql[aria-invalid]").waitFor();
  assert.equal(await sql.inputValue(), "select $(nothing)");
  await sql.fill("select '=1+1' as formula, max(n) as most from marks");
  await page.keyboard.press("Control+Enter");
  await sees(card(page, "Rows"), "2 of 3 targets answered");
  await sees(card(page, "Did not answer"), "b.db");
  assert.deepEqual(await card(page, "Rows").getByRole("cell").allInnerTexts(), [
    "main",
    HTML,
    "=1+1",
    "NULL",
    "main",
    "a.db",
    "=1+1",
    "NULL",
  ]);
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Excel")]);
  assert.match(download.suggestedFilename(), /\.xlsx$/);
  assert.ok(readFileSync(await download.path()).includes("xl/workbook.xml"));
  await sql.fill("-- no statement");
  await press(page, "Run query");
  await card(page, "Rows").waitFor({ state: "detached" });
});

test("a database's history is followed past the runs that did not reach it", async (t) => {
  const site = await Site.withFleet(t, ["a.db"], { jobs: { mark: job(MARK) } });
  site.run("job", "start", "mark", "--wait");
  // More steps on its server than the agent looks at for one answer.
  site.sql(
    "../jobs.db",
    "insert into step_servers (step_key, server_key, name) select 1000000 + value, 1, 'main' from generate_series(1, 1200)",
  );
  const page = await site.signedIn("reader", "databases");
  await follow(page, "a.db");
  await sees(page.getByRole("table"), "Committed");
});
