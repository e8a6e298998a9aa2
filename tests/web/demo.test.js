import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { dirname } from "node:path";
import { test } from "node:test";
import { BINARY, card, firstMatch, follow, heading, Site, sees, stop } from "./harness.js";

async function startDemo(site) {
  const demo = site.spawn(BINARY, ["demo", "--listen", "127.0.0.1:0"]);
  let said = "";
  demo.stderr.on("data", (text) => {
    said += text;
  });
  const [[link]] = await Promise.all([firstMatch(demo.stdout, /http:\S+/), firstMatch(demo.stderr, /signs you in/)]);
  return { demo, link, said };
}

test("the demo fills every page, which fits a phone, and what it suggests works", async (t) => {
  const site = new Site(t);
  const { demo, link, said } = await startDemo(site);
  assert.match(said, /300 of 300 targets answered/);
  const page = await site.open(link, { viewport: { width: 360, height: 740 } });
  await heading(page, "Overview");
  assert.ok(!page.url().includes("token"));

  const pages = {
    jobs: "score-customers",
    "jobs/add-indexes": "Changes from version 1 to 2",
    "jobs/collect-usage/edit": "Step 1",
    executions: "Ad hoc query",
    "executions/last": "300 targets on 3 servers",
    groups: "west",
    "groups/west": "alder-*",
    "groups/west/edit": "Remove this rule",
    "databases?find=vets": "alder-vets.db",
    "databases/history?server=eu-west&database=alder-vets.db": "Missing object",
    query: "Run query",
    "": "no such column: locale",
    capacities: /Interactive (delay|rejection)/,
    "capacities/analytics": "100% limit",
  };
  for (const [hash, text] of Object.entries(pages)) {
    await page.goto(new URL(`#/${hash}`, link).href);
    await page.locator("main[aria-busy=false]").getByText(text).or(page.getByLabel(text)).first().waitFor();
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), hash);
  }

  const chart = card(page, "Utilisation").getByRole("application");
  await chart.click({ position: { x: 290, y: 100 } });
  await sees(card(page, "Timepoint"), "refresh-dashboards");
  await follow(card(page, "Timepoint"), "Close");
  await card(page, "Timepoint").waitFor({ state: "detached" });
  await chart.press("End");
  await chart.press("Enter");
  await follow(card(page, "Timepoint"), "refresh-dashboards");
  await heading(page, "refresh-dashboards");

  const [exported, ...commands] = said.match(/(?<=^ {2})(export|sqlfleet) .*/gm);
  const env = { ...site.env, PATH: `${dirname(BINARY)}:${site.env.PATH}` };
  const statuses = commands.map((command) => spawnSync("sh", ["-c", `${exported}; ${command}`], { env }).status);
  assert.deepEqual(statuses, [1, 0]);
  await stop(demo);
  await heading(await site.open((await startDemo(site)).link), "Overview");
});
