//! Starting and stopping agents and executions.

use serde_json::json;
use sqlfleet_testkit::{Postgres, wait_until};

use super::{WAIT_WHILE_HELD, held, hold, set_up, wait_until_held};
use crate::agents::{job, outcomes, step};

fn wait_then_mark() -> String {
    format!("{WAIT_WHILE_HELD}; insert into marks values (1)")
}

#[test]
fn a_stopping_agent_lets_scripts_finish_and_leaves_the_rest_to_the_next() {
    let (user, tenants) = set_up(Postgres::shared(), 3);
    user.apply(&tenants.fleet(json!({"j": job(&wait_then_mark(), json!({}))})));
    let (agent, holding) = (user.agent(&["--concurrency", "1", "--grace", "1h"]), hold(&tenants, 0));
    let id = user.start_job("j");
    wait_until_held(&tenants, 1);
    agent.process.signal("TERM");
    wait_until("it is stopping", || agent.log().contains("stopping"));
    drop(holding);
    agent.process.finish().ok();
    assert_eq!(outcomes(&user.execution(&id), 0), ["Succeeded applied 1", "Created none 0", "Created none 0"]);
    let _next = user.agent(&[]);
    assert_eq!((&user.ended(&id)["lifecycle"], tenants.marks()), (&json!("Succeeded"), vec!["1".to_owned(); 3]));
}

#[test]
fn after_the_grace_scripts_are_stopped_and_repeated_only_where_their_mode_allows() {
    let (user, tenants) = set_up(Postgres::shared(), 1);
    let marking = |n, mode| {
        let sql = format!("insert into marks values ({n}) on conflict do nothing; {WAIT_WHILE_HELD}");
        job(&sql, json!({"mode": mode, "retry": {"attempts": 0}}))
    };
    user.apply(&tenants.fleet(json!({"as-is": marking(1, "as-is"), "idempotent": marking(2, "idempotent")})));
    let (agent, holding) = (user.agent(&["--grace", "0s"]), hold(&tenants, 0));
    let [as_is, idempotent] = ["as-is", "idempotent"].map(|name| user.start_job(name));
    wait_until_held(&tenants, 2);
    agent.stop();
    assert_eq!(held(&tenants), 0);
    drop(holding);
    let _next = user.agent(&[]);
    assert_eq!(outcomes(&user.ended(&as_is), 0), ["Failed partial 1"]);
    assert_eq!(outcomes(&user.ended(&idempotent), 0), ["Succeeded applied 2"]);
}

#[test]
fn an_execution_waits_for_an_agent_and_can_be_canceled_and_retried_before() {
    let (user, tenants) = set_up(Postgres::shared(), 1);
    user.apply(&tenants.fleet(json!({"j": job("insert into marks values (1)", json!({}))})));
    user.run(&["job", "start", "j"]).ok().says("No agent is running");
    assert_eq!(user.last()["lifecycle"], "Created");
    user.run(&["execution", "cancel", "last"]).ok().says("Canceled");
    assert_eq!(tenants.marks(), [""]);
    user.run(&["execution", "retry", "last"]).ok();
    assert_eq!(tenants.marks(), ["1"]);
}

#[test]
fn ctrl_c_while_waiting_cancels_at_the_servers_whoever_does_the_work() {
    let (user, tenants) = set_up(Postgres::shared(), 1);
    let steps = [step("wait", WAIT_WHILE_HELD, json!({})), step("mark", "insert into marks values (1)", json!({}))];
    user.apply(&tenants.fleet(json!({"j": {"steps": steps}})));
    let _holding = hold(&tenants, 0);
    for has_agent in [false, true] {
        let _agent = has_agent.then(|| user.agent(&[]));
        let running = user.start(&["job", "start", "j", "--wait"]);
        wait_until_held(&tenants, 1);
        running.signal("INT");
        running.finish().exits(130);
        assert_eq!(
            (&user.last()["lifecycle"], held(&tenants), tenants.marks()),
            (&json!("Canceled"), 0, vec![String::new()])
        );
    }
}

#[test]
fn a_waiting_command_takes_over_from_an_agent_that_has_left() {
    let (user, tenants) = set_up(Postgres::shared(), 2);
    user.apply(&tenants.fleet(json!({"j": job(&wait_then_mark(), json!({"mode": "exactly-once"}))})));
    let (agent, holding) = (user.agent(&["--grace", "0s"]), hold(&tenants, 0));
    let running = user.start(&["job", "start", "j", "--wait"]);
    wait_until_held(&tenants, 1);
    agent.stop();
    drop(holding);
    running.finish().ok();
    assert_eq!(tenants.marks(), ["1", "1"]);
}

#[test]
fn a_password_that_the_agent_lacks_is_named_in_its_log_and_in_the_failure() {
    let (user, tenants) = set_up(Postgres::shared(), 1);
    let mut fleet = tenants.fleet(json!({"j": job("select 1", json!({}))}));
    fleet["credentials"]["fleet"]["password"] = json!({"env": "JOB_PASSWORD"});
    user.apply(&fleet);
    let agent = user.agent(&[]);
    user.run_job("j").exits(1).says("$JOB_PASSWORD");
    assert!(agent.stop().contains("will fail on this agent"));
    let _agent = user.agent_with(&[("JOB_PASSWORD", sqlfleet_testkit::PASSWORD)], &[]);
    user.run(&["execution", "retry", "last"]).ok();
}
