//! Steps, versions, outputs and retries.

use serde_json::json;
use sqlfleet_testkit::{Mariadb, Postgres, Server, Sqlite};

use super::set_up;
use crate::agents::{job, outcomes, step};

#[test]
fn steps_run_in_order_with_or_without_an_agent() {
    for server in [Postgres::shared() as &dyn Server, Mariadb::shared(), &Sqlite::own()] {
        let (user, tenants) = set_up(server, 3);
        let next = "insert into marks select coalesce(max(n), 0) * 10 + $(step_id) from marks";
        user.apply(
            &tenants.fleet(json!({"j": {"steps": [step("one", next, json!({})), step("two", next, json!({}))]}})),
        );
        user.run_job("J").ok().says("Step 2 of 2, two: 3 of 3 targets succeeded");
        let agent = user.agent(&[]);
        user.run_job("j").ok();
        assert_eq!(tenants.marks(), ["1,12,121,1212"; 3]);
        assert_eq!(agent.said("execution ended").len(), 1);
        agent.stop();
        assert_eq!(tenants.sessions(), 0);
    }
}

#[test]
fn a_failed_step_ends_the_job_and_a_retry_goes_on_from_there() {
    let (user, tenants) = set_up(Postgres::shared(), 3);
    let steps = [1, 2, 3].map(|n| step(&format!("s{n}"), &format!("insert into marks values ({n})"), json!({})));
    user.apply(&tenants.fleet(json!({"j": {"steps": steps}})));
    tenants.sql(1, "insert into marks values (2)");
    user.run_job("j").exits(1).says("1 later step did not run");
    assert_eq!(outcomes(&user.last(), 1), ["Succeeded applied 1", "Failed none 1", "Succeeded applied 1"]);
    tenants.sql(1, "delete from marks where n = 2");
    user.apply(&tenants.fleet(json!({"j": job("insert into marks values (9)", json!({}))})));
    user.run(&["execution", "retry", "last"]).ok();
    assert_eq!(tenants.marks(), ["1,2,3"; 3]);
    assert_eq!((&user.last()["lifecycle"], &user.last()["job_version"]), (&json!("Succeeded"), &json!(1)));
}
