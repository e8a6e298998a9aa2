//! The job database restarts, fails over, stalls or loses an answer while agents work.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use sqlfleet_testkit::{Postgres, Proxy, Server, wait_until};

use super::{COUNT, SHORT_LEASE, assert_one_effect_each, capped, effects, many_tenants, slow_effect, user_on};
use crate::agents::{Agent, job, outcomes};
use crate::harness::{Tenants, User};

const TARGETS: usize = 60;

/// Returns the id of an execution that has some seconds of work left.
fn get_under_way(user: &User, tenants: &Tenants, mode: &str) -> String {
    user.apply(&capped(tenants.fleet(json!({"j": job(&slow_effect(0.25), json!({"mode": mode}))})), 4));
    let id = user.start_job("j");
    wait_until("some targets are done", || effects(tenants).len() >= 4);
    id
}

fn wait_for_entry(agents: &[Agent], message: &str) {
    wait_until(message, || agents.iter().all(|agent| !agent.said(message).is_empty()));
}

#[test]
fn a_restart_within_the_lease_disturbs_no_attempt() {
    let (mut server, tenants) = (Postgres::own(), many_tenants(TARGETS));
    let user = user_on(&server).0;
    let agents = [(); 2].map(|()| user.agent(&[]));
    let id = get_under_way(&user, &tenants, "as-is");
    server.crash();
    wait_for_entry(&agents, "waiting for the job database");
    server.start_again();
    assert_eq!(outcomes(&user.ended(&id), 0), ["Succeeded applied 1"; TARGETS]);
    assert_one_effect_each(&tenants, &[id]);
}

#[test]
fn after_a_restart_longer_than_the_lease_the_agents_join_again_and_finish() {
    let (mut server, tenants) = (Postgres::own(), many_tenants(TARGETS));
    let user = user_on(&server).0;
    let agents = [(); 2].map(|()| user.agent_with(&[SHORT_LEASE], &["--listen", "127.0.0.1:0"]));
    let id = get_under_way(&user, &tenants, "exactly-once");
    server.crash();
    wait_until("the leases have run out", || agents.iter().all(|agent| health(agent) == "503"));
    server.start_again();
    assert_eq!(user.ended(&id)["lifecycle"], "Succeeded");
    assert_one_effect_each(&tenants, &[id]);
    wait_until("both have joined again", || agents.iter().all(|agent| agent.said("ready").len() > 1));
}

#[test]
fn agents_follow_a_failover_to_a_synchronous_standby() {
    let (mut primary, tenants) = (Postgres::own(), many_tenants(TARGETS));
    let (standby, mut user) = (primary.synchronous_standby(), User::new());
    primary.create("jobs");
    let both = standby.target("jobs").replace("/jobs", &format!(",127.0.0.1:{}/jobs", primary.port));
    user.environment.push(("SQLFLEET_JOB_DB", both));
    let agents = [(); 2].map(|()| user.agent(&[]));
    let id = get_under_way(&user, &tenants, "as-is");
    primary.crash();
    wait_for_entry(&agents, "waiting for the job database");
    standby.promote();
    assert_eq!(outcomes(&user.ended(&id), 0), ["Succeeded applied 1"; TARGETS]);
    assert_one_effect_each(&tenants, &[id]);
}

#[test]
fn a_commit_whose_answer_is_cut_takes_effect_once() {
    let ((user, jobs), tenants) = (user_on(Postgres::shared()), many_tenants(TARGETS));
    let proxy = Proxy::to(Postgres::shared().port);
    let through_proxy = Postgres::target_through(proxy.port, &jobs.names[0]);
    let agent = user.agent_with(&[("SQLFLEET_JOB_DB", &through_proxy)], &[]);
    let id = get_under_way(&user, &tenants, "as-is");
    for cuts in 1..=5 {
        proxy.cut_after(b"insert into last_writes");
        wait_until("the agent is back", || agent.said("the job database is back").len() >= cuts);
    }
    assert_eq!(outcomes(&user.ended(&id), 0), ["Succeeded applied 1"; TARGETS]);
    assert_one_effect_each(&tenants, &[id]);
    assert_eq!(agent.said("ready").len(), 1, "{}", agent.log());
}

#[test]
fn a_start_whose_answer_is_cut_makes_one_execution_and_says_so() {
    let ((user, jobs), tenants) = (user_on(Postgres::shared()), Tenants::new(Postgres::shared(), 1));
    let proxy = Proxy::to(Postgres::shared().port);
    user.apply(&tenants.fleet(json!({"j": job(COUNT, json!({}))})));
    proxy.cut_after(b"insert into last_writes");
    let started = user.run(&["job", "start", "j", "--job-db", &Postgres::target_through(proxy.port, &jobs.names[0])]);
    assert!(!proxy.is_armed());
    let ids = Vec::from_iter(user.executions_of("j").iter().map(|execution| execution["id"].clone()));
    assert_eq!(ids, [Value::from(started.ok().out.trim())]);
}

#[test]
fn health_says_when_dispatch_is_stalled() {
    let (user, jobs) = user_on(Postgres::shared());
    let agent = user.agent_with(&[SHORT_LEASE], &["--listen", "127.0.0.1:0"]);
    wait_until("it is healthy", || health(&agent) == "200");
    let mut holder = Postgres::shared().client(&jobs.names[0]);
    holder.batch_execute("begin; lock table jobs_internal.agents").unwrap();
    wait_until("it says that it is stalled", || health(&agent) == "503");
    drop(holder);
    wait_until("it is healthy again", || health(&agent) == "200");
}

/// The status of `GET /health`.
fn health(agent: &Agent) -> String {
    let mut socket = TcpStream::connect(agent.said("listening")[0]["address"].as_str().unwrap()).unwrap();
    socket.write_all(b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer.split(' ').nth(1).unwrap().to_owned()
}
