// Which view each address has.

import { render } from "./lib/dom.js";
import { shown, start } from "./lib/router.js";
import { capacities } from "./pages/capacities.js";
import { capacity } from "./pages/capacity.js";
import { database, databases } from "./pages/databases.js";
import { editor } from "./pages/editor/editor.js";
import { execution } from "./pages/execution/execution.js";
import { executions } from "./pages/executions.js";
import { group, groups } from "./pages/groups.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { overview } from "./pages/overview.js";
import { query } from "./pages/query.js";
import { signInByLink, signInForm } from "./pages/sign-in.js";
import { shell } from "./parts/shell.js";

/** @type {Record<string, LoadView>} */
const ROUTES = {
  "": overview,
  executions,
  "executions/*": execution,
  jobs,
  "jobs/*": job,
  "jobs/*/edit": (route) => editor("jobs", route),
  "new/jobs": (route) => editor("jobs", route),
  groups,
  "groups/*": group,
  "groups/*/edit": (route) => editor("target_groups", route),
  "new/groups": (route) => editor("target_groups", route),
  databases,
  "databases/history": database,
  query,
  capacities,
  "capacities/*": capacity,
};

function draw() {
  const isSignedOut = shown.error?.status === 401;
  document.title = [isSignedOut ? "Sign in" : shown.view?.title, "sqlfleet"].filter(Boolean).join(" · ");
  render(/** @type {Element} */ (document.getElementById("app")), isSignedOut ? signInForm() : shell());
}

await signInByLink();
start(ROUTES, draw);
