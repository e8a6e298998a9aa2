"""Workloads with a driver that does nothing, which time sqlfleet's own bookkeeping, from listing to history."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from lab import Lab, Sqlfleet
from programs import ROOT, expect, output_of, peak_megabytes
from race import Goal, Race, ours

GRAPHILE = "graphile-worker@0.17.3"
SERVERS = 100


def add_contender(
    race: Race, stack: ExitStack, name: str, sqlfleet: Sqlfleet, targets: int, mode: str = "read-only", agents: int = 1
) -> None:
    urls = [f"postgres://bench@{targets // SERVERS}.server{number}.invalid" for number in range(SERVERS)]
    servers = {f"server{number}": {"url": url} for number, url in enumerate(urls)}
    step = {"name": "nothing", "target_group": "all", "sql": "select 1", "mode": mode}
    groups = {"all": {"include": [{"server": server} for server in servers]}}
    sqlfleet.apply({"servers": servers, "target_groups": groups, "jobs": {"nothing": {"steps": [step]}}})
    command = [str(sqlfleet.lab.binaries / "sqlfleet-idle-agent"), sqlfleet.job_database]
    started = [stack.enter_context(sqlfleet.with_agent(command)) for _ in range(agents)]
    race.turns[name] = ours(sqlfleet, targets, ["job", "start", "nothing", "--wait"])
    race.memory[name] = lambda: max(map(peak_megabytes, started))


def drain_graphile(lab: Lab, jobs: int) -> float:
    """Only the draining is timed, and not the adding of the jobs, nor the start of Node."""
    url = f"{lab.postgres.url}/graphile"
    drained = json.loads(output_of(["node", ROOT / "bench/peers/graphile.cjs", url, str(jobs)]))
    expect("the count of jobs run", drained["ran"], jobs)
    expect("the count of jobs left", lab.postgres.sql("graphile", "select count(*) from graphile_worker.jobs"), "0")
    return float(drained["seconds"])


@contextmanager
def beside_graphile(lab: Lab) -> Iterator[Race]:
    targets, packages = 100_000, lab.new_folder()
    output_of(["npm", "install", "--prefix", packages, "--ignore-scripts", "--no-audit", "--no-fund", GRAPHILE])
    os.environ["NODE_PATH"] = str(packages / "node_modules")
    race = Race(f"{targets:,} targets that take no time, on {SERVERS} servers", {}, [])
    race.turns["graphile-worker"] = partial(drain_graphile, lab, targets)
    with lab.postgres.start(), ExitStack() as stack:
        lab.postgres.sql("postgres", "drop database if exists graphile; create database graphile")
        for name, sqlfleet in {
            "sqlfleet on SQLite": lab.on_sqlite(),
            "sqlfleet on PostgreSQL": lab.on_postgres(),
        }.items():
            add_contender(race, stack, name, sqlfleet, targets)
            race.goals.append(Goal("graphile-worker", 2, name))
        yield race


@contextmanager
def by_mode_and_agents(lab: Lab) -> Iterator[Race]:
    targets = 20_000
    race = Race(f"{targets:,} targets that take no time, on {SERVERS} servers, with a PostgreSQL job database", {}, [])
    with lab.postgres.start(), ExitStack() as stack:
        for mode in ["read-only", "as-is"]:
            for name, agents in {"one agent": 1, "three agents": 3}.items():
                add_contender(race, stack, f"{mode} with {name}", lab.on_postgres(), targets, mode, agents)
        yield race
