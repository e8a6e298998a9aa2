// A real agent over SQLite tenants, and a real browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { chromium } from "playwright-core";

export const BINARY = resolve(process.env.CARGO_TARGET_DIR ?? "target", "debug/sqlfleet");
export const HTML = '<img src=x onerror="alert(1)">.db';

const browser = await chromium.launch({
  executablePath:
    process.env.SQLFLEET_TEST_CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});
after(() => browser.close());

/** The first match in a stream's lines. The rest is read and dropped. */
export function firstMatch(stream, pattern) {
  return new Promise((found, fail) => {
    const lines = [];
    createInterface(stream)
      .on("line", (line) => (pattern.test(line) ? found(pattern.exec(line)) : lines.push(line)))
      .on("close", () => fail(new Error(`no ${pattern} in:\n${lines.join("\n")}`)));
  });
}

export async function stop(child) {
  if (child.kill("SIGKILL")) await once(child, "exit");
}

/** A folder, processes and pages, which all go when the test ends. */
export class Site {
  folder = mkdtempSync(join(tmpdir(), "sqlfleet-web-"));
  env = { PATH: process.env.PATH, HOME: this.folder, SQLFLEET_JOB_DB: join(this.folder, "jobs.db") };
  children = [];
  contexts = [];
  faults = [];

  constructor(test) {
    test.after(async () => {
      await Promise.all([...this.contexts.map((context) => context.close()), ...this.children.map(stop)]);
      rmSync(this.folder, { recursive: true });
      assert.deepEqual(this.faults, []);
    });
  }

  static async withFleet(test, tenants, fleet) {
    const site = new Site(test);
    mkdirSync(join(site.folder, "tenants"));
    for (const name of tenants) site.sql(name, "create table marks (n integer unique)");
    site.apply({
      servers: { main: { url: "sqlite:tenants" } },
      target_groups: { tenants: { include: [{ server: "main" }] } },
      ...fleet,
    });
    await site.startAgent();
    return site;
  }

  spawn(program, args) {
    const child = spawn(program, args, { cwd: this.folder, env: this.env });
    this.children.push(child);
    return child;
  }

  run(...args) {
    return execFileSync(BINARY, args, { cwd: this.folder, env: this.env, encoding: "utf8", stdio: "pipe" }).trim();
  }

  apply(fleet) {
    writeFileSync(join(this.folder, "fleet.yaml"), JSON.stringify(fleet));
    this.run("apply", "fleet.yaml");
  }

  exported() {
    return JSON.parse(this.run("export", "--format", "json"));
  }

  sql(tenant, sql) {
    return execFileSync("sqlite3", [join(this.folder, "tenants", tenant), sql], { encoding: "utf8" }).trim();
  }

  /** Keeps writers waiting, until the returned function is called. */
  async lock(tenant) {
    const holder = this.spawn("sqlite3", [join("tenants", tenant)]);
    holder.stdin.write("begin immediate; select 'held';\n");
    await firstMatch(holder.stdout, /held/);
    return () => stop(holder);
  }

  /** A second start takes the same port. */
  async startAgent() {
    this.agent = this.spawn(BINARY, ["agent", "--listen", this.url ? new URL(this.url).host : "127.0.0.1:0"]);
    [this.url] = await firstMatch(this.agent.stderr, /http:\/\/[\d.:]+/);
  }

  /** An error in a script, a breach of the content security policy, or a request elsewhere fails the test. */
  async open(url, options) {
    const context = await browser.newContext(options);
    this.contexts.push(context);
    const page = await context.newPage();
    page.setDefaultTimeout(30_000);
    page.on("pageerror", (error) => this.faults.push(error.stack));
    page.on(
      "console",
      (message) =>
        message.type() === "error" &&
        !message.text().startsWith("Failed to load resource") &&
        this.faults.push(message.text()),
    );
    page.on(
      "request",
      (request) => new URL(request.url()).origin === new URL(url).origin || this.faults.push(request.url()),
    );
    await page.goto(url);
    return page;
  }

  async signedIn(role, hash = "") {
    const page = await this.open(`${this.url}/#token=${this.run("token", "create", role, "--role", role)}`);
    await heading(page, "Overview");
    await page.goto(`${this.url}/#/${hash}`);
    return page;
  }
}

export function job(sql, step = {}) {
  return { steps: [{ name: "only", target_group: "tenants", sql, ...step }] };
}

export const heading = (page, name) => page.getByRole("heading", { name, exact: true, level: 1 }).waitFor();
export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const sees = (place, text) => place.getByText(text).first().waitFor();
export const press = (place, name) => place.getByRole("button", { name, exact: true }).click();
export const follow = (place, name) => place.getByRole("link", { name, exact: true }).first().click();
export const answer = (page, name) => press(page.getByRole("dialog"), name);
export const stateIs = (page, state) => page.locator(".heading .badge", { hasText: state }).waitFor();
