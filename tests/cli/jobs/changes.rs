//! Definitions that change under an execution.

use serde_json::{Value, json};
use sqlfleet_testkit::{Postgres, Server, Sqlite};

use super::{WAIT_WHILE_HELD, hold, set_up, wait_until_held};
use crate::agents::{job, outcomes, step};
use crate::harness::Tenants;

fn two_steps(first: &str, more: Value) -> Value {
    let one = step("one", &format!("{first}insert into marks values (1)"), more);
    json!({"j": {"steps": [one, step("two", "insert into marks values (2)", json!({}))]}})
}

fn exclude(fleet: &mut Value, database: &str) {
    fleet["target_groups"]["tenants"]["exclude"] = json!([{"server": "main", "database": database}]);
}

#[test]
fn a_retry_skips_a_tenant_that_was_excluded_since_and_goes_on() {
    for server in [Postgres::shared() as &dyn Server, &Sqlite::own()] {
        let (user, tenants) = set_up(server, 3);
        let mut fleet = tenants.fleet(two_steps("", json!({})));
        user.apply(&fleet);
        (1..3).for_each(|tenant| drop(tenants.sql(tenant, "insert into marks values (1)")));
        user.run_job("j").exits(1);
        (1..3).for_each(|tenant| drop(tenants.sql(tenant, "delete from marks")));
        exclude(&mut fleet, &tenants.names[2]);
        user.apply(&fleet);
        user.run(&["execution", "retry", "last"]).exits(1).says("has excluded it since it was listed");
        assert_eq!(tenants.marks(), ["1,2", "1,2", ""]);
        assert_eq!(user.last()["lifecycle"], "SucceededWithSkipped");
    }
}

#[test]
fn an_exclude_reaches_targets_that_are_queued() {
    let (user, tenants) = set_up(Postgres::shared(), 3);
    let mut fleet = tenants.fleet(two_steps(&format!("{WAIT_WHILE_HELD};"), json!({"max_parallelism": 1})));
    user.apply(&fleet);
    let (_agent, held) = (user.agent(&[]), hold(&tenants, 0));
    let id = user.start_job("j");
    wait_until_held(&tenants, 1);
    exclude(&mut fleet, &tenants.names[2]);
    // Once the agent has run a job from this file, it has seen the exclude.
    fleet["target_groups"]["one"] = json!({"include": [{"server": "main", "database": tenants.names[1]}]});
    fleet["jobs"]["probe"] = job("select 1", json!({"target_group": "one"}));
    user.apply(&fleet);
    user.run_job("probe").ok();
    drop(held);
    assert_eq!(outcomes(&user.ended(&id), 0)[2], "Skipped none 1");
    assert_eq!(tenants.marks(), ["1,2", "1,2", ""]);
}

#[test]
fn an_execution_never_spans_two_addresses_of_a_server() {
    let (old, new) = (Sqlite::own(), Sqlite::own());
    let ((user, tenants), moved) = (set_up(&old, 2), Tenants::new(&new, 0));
    let mut fleet = tenants.fleet(two_steps("", json!({})));
    user.apply(&fleet);
    tenants.sql(1, "insert into marks values (1)");
    user.run_job("j").exits(1);
    tenants.sql(1, "delete from marks");
    let before = std::mem::replace(&mut fleet["servers"]["main"], moved.saved_server());
    user.apply(&fleet);
    user.run(&["execution", "retry", "last"]).exits(1).says("server main has moved from");
    assert_eq!(tenants.marks(), ["1", ""]);
    fleet["servers"]["main"] = before;
    user.apply(&fleet);
    user.run(&["execution", "retry", "last"]).ok();
    assert_eq!(tenants.marks(), ["1,2"; 2]);
}

#[test]
fn a_later_step_does_not_follow_a_server_that_has_moved() {
    let ((user, tenants), elsewhere) = (set_up(Postgres::shared(), 1), Sqlite::own());
    let mut fleet = tenants.fleet(two_steps(&format!("{WAIT_WHILE_HELD};"), json!({})));
    user.apply(&fleet);
    let held = hold(&tenants, 0);
    let waiting = user.start(&["job", "start", "j", "--wait"]);
    wait_until_held(&tenants, 1);
    fleet["servers"]["main"] = Tenants::new(&elsewhere, 0).saved_server();
    user.apply(&fleet);
    drop(held);
    waiting.finish().exits(1).says("server main has moved from");
    assert_eq!(tenants.marks(), ["1"]);
}
