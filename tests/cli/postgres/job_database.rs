//! Commands whose job database is on PostgreSQL.

use sqlfleet_testkit::{Postgres, Proxy, Server, wait_until};

use super::set_up;
use crate::harness::{Tenants, User};

fn with_job_database(user: &mut User) -> Tenants<'static> {
    let jobs = Tenants::new(Postgres::shared(), 1);
    user.environment.extend([("SQLFLEET_JOB_DB", jobs.target(0)), ("SQLFLEET_LEASE", "6s".to_owned())]);
    jobs
}

#[test]
fn a_killed_command_frees_its_slots_when_its_lease_ends() {
    let (mut user, tenants) = set_up(2);
    let _jobs = with_job_database(&mut user);
    let killed = user.start(&["exec", &tenants.target(0), "-c", &tenants.slow_script(), "--max-connections", "1"]);
    tenants.wait_for_mark(0);
    let id = user.last()["id"].as_str().unwrap().to_owned();
    killed.signal("KILL");
    user.exec(&tenants.target(1), "insert into marks values (1)").ok();
    let settled = user.run(&["execution", "show", &id, "--format", "jsonl"]).json();
    assert_eq!([&settled["lifecycle"], &settled["effect"]], ["Failed", "unknown"]);
}

#[test]
fn a_command_frozen_past_its_lease_starts_nothing_more() {
    let (mut user, tenants) = set_up(2);
    let _jobs = with_job_database(&mut user);
    let frozen = user.start(&["exec", &tenants.all, "-c", &tenants.slow_script(), "--max-connections", "1"]);
    tenants.wait_for_mark(0);
    frozen.signal("STOP");
    wait_until("it is settled", || user.last()["lifecycle"] == "Failed");
    frozen.signal("CONT");
    frozen.finish().exits(1).says("the run was stopped");
    assert_eq!(user.outcomes(), ["Failed unknown 1", "Canceled none 0"]);
    assert_eq!((tenants.marks(), tenants.sessions()), (vec!["1".to_owned(), String::new()], 0));
}

#[test]
fn a_command_that_loses_its_job_database_stops_at_the_servers() {
    let (mut user, tenants) = set_up(1);
    let (jobs, proxy) = (with_job_database(&mut user), Proxy::to(Postgres::shared().port));
    let through_proxy = Postgres::target_through(proxy.port, &jobs.names[0]);
    let running = user.start(&["exec", &tenants.all, "-c", &tenants.slow_script(), "--job-db", &through_proxy]);
    tenants.wait_for_mark(0);
    proxy.refuse_new_connections(true);
    let sql = format!("select pg_terminate_backend(pid) from pg_stat_activity where datname = '{}'", jobs.names[0]);
    Postgres::shared().sql("postgres", &sql);
    running.finish().exits(1).says("the run was stopped");
    assert_eq!(tenants.sessions(), 0);
}
