//! Standing jobs that run each script once on each database.

use serde_json::{Value, json};
use sqlfleet_testkit::{Postgres, Sqlite, wait_until};

use super::{COUNT, on_both_job_databases, with};
use crate::agents::{job, outcomes};
use crate::harness::{Tenants, User};
use crate::jobs::{WAIT_WHILE_HELD, hold, wait_until_held};

fn standing(sql: &str, more_of_step: Value) -> Value {
    json!({"fix": with(job(sql, more_of_step), json!({"catch_up": true}))})
}

#[test]
fn a_database_created_after_a_fix_receives_it_and_no_other_gets_it_twice() {
    on_both_job_databases(|user| {
        let mut tenants = Tenants::new(Postgres::shared(), 2);
        user.apply(&tenants.fleet(standing(COUNT, json!({}))));
        user.run_job("fix").ok();
        user.run_job("fix").ok().says("2 targets had the script already");
        tenants.add("new");

        user.run(&["execution", "purge", "--job", "fix", "--yes"]).ok();
        let edited =
            standing(&format!("{COUNT}\r\n"), json!({"name": "renamed", "timeout": "5m", "mode": "idempotent"}));
        let renamed = tenants.fleet(edited).to_string().replace("\"main\"", "\"first\"");
        user.apply(&renamed.parse().unwrap());
        user.run_job("fix").ok().says("1 of 1 target succeeded; 2 targets had the script already");
        assert_eq!(tenants.marks(), ["1"; 3]);

        user.apply(&tenants.fleet(standing(&format!("{COUNT} -- another"), json!({}))));
        user.run_job("fix").ok();
        assert_eq!(tenants.marks(), ["1,2"; 3]);
    });
}

#[test]
fn the_record_follows_a_server_whose_name_and_address_change_in_turn() {
    on_both_job_databases(|user| {
        std::fs::create_dir(user.path("one")).unwrap();
        let tenant = |folder: &str| rusqlite::Connection::open(user.path(folder).join("t.db")).unwrap();
        tenant("one").execute_batch("create table marks (n int)").unwrap();
        let mut last = "one";
        for (name, folder) in [("a", "one"), ("b", "one"), ("b", "two"), ("c", "two"), ("c", "three"), ("d", "one")] {
            std::fs::rename(user.path(last), user.path(folder)).unwrap();
            last = folder;
            let fleet = json!({
                "servers": {name: {"url": format!("sqlite:{folder}")}},
                "target_groups": {"tenants": {"include": [{"server": name}]}},
                "jobs": standing(COUNT, json!({})),
            });
            user.run(&["apply", user.write("fleet.json", fleet.to_string()), "--prune"]).ok();
            user.run_job("fix").ok();
            let marks = tenant(folder).query_row("select count(*) from marks", [], |row| row.get::<_, i64>(0));
            assert_eq!(marks.unwrap(), 1, "{name} in {folder}");
        }
        user.run(&["job", "mark", "fix", "d", "t.db", "--due"]).ok();
        user.run_job("fix").ok().says("1 of 1 target succeeded");
    });
}

#[test]
fn a_partial_target_is_not_repeated_and_keeps_the_waves_stopped() {
    on_both_job_databases(|user| {
        let server = Sqlite::own();
        let tenants = Tenants::new(&server, 3);
        [1, 2].into_iter().for_each(|tenant| drop(tenants.sql(tenant, "create table extra (n int)")));
        let script = format!("{COUNT}; delete from extra");
        user.apply(&tenants.fleet(standing(&script, json!({"waves": "1,100%", "mode": "idempotent"}))));
        user.run_job("fix").exits(1);
        let first = user.last()["id"].as_str().unwrap().to_owned();
        user.run_job("fix").exits(1).says("an earlier execution left stopped the rollout").says("sqlfleet job mark");
        assert_eq!(tenants.marks(), ["1", "", ""]);

        user.run(&["job", "mark", "fix", "main", "mistyped", "--done"]).exits(2).says("not among the step's targets");
        user.run(&["job", "mark", "fix", "main", "to-come", "--done", "--unlisted"]).ok();
        user.run(&["job", "mark", "fix", "main", "to-come", "--due"]).ok();
        user.run(&["job", "mark", "fix", "main", &tenants.names[0], "--done"]).ok();
        user.run_job("fix").ok();
        // The first execution never reached two of them, but another has since.
        user.run(&["execution", "retry", &first]).exits(1).says("it has had the script since");
        assert_eq!(tenants.marks(), ["1"; 3]);
        user.run(&["job", "mark", "fix", "main", &tenants.names[2], "--due"]).ok();
        user.run(&["job", "mark", "fix", "main", "mistyped", "--due"]).exits(2).says("no record");
        user.run_job("fix").ok();
        assert_eq!(tenants.marks(), ["1", "1", "1,2"]);
    });
}

#[test]
fn neither_an_overlapping_run_nor_a_crash_repeats_the_script() {
    let (user, tenants) = (User::new(), Tenants::new(Postgres::shared(), 2));
    user.apply(&tenants.fleet(standing(&format!("{COUNT}; {WAIT_WHILE_HELD}"), json!({}))));
    let (_held, agent, id) = (hold(&tenants, 1), user.agent(&[]), user.start_job("fix"));
    wait_until_held(&tenants, 1);
    wait_until("the first has ended", || outcomes(&user.execution(&id), 0)[0] == "Succeeded applied 1");
    user.run_job("fix").exits(1).says("still active there").says("1 target had the script already");
    drop(agent);
    assert_eq!(outcomes(&user.ended(&id), 0)[1], "Failed unknown 1");
    user.run_job("fix").exits(1).says("not repeated");
    assert_eq!(tenants.marks(), ["1"; 2]);
}

#[test]
fn history_counts_when_catch_up_is_turned_on_and_a_restore_disables_it() {
    let (user, server) = (User::new(), Sqlite::own());
    let tenants = Tenants::new(&server, 1);
    user.apply(&tenants.fleet(json!({"fix": job(COUNT, json!({}))})));
    user.run_job("fix").ok();
    user.apply(&tenants.fleet(standing(COUNT, json!({}))));
    user.run_job("fix").ok();
    assert_eq!(tenants.marks(), ["1"]);
    user.run(&["backup", "backup"]).ok();
    user.run(&["restore", "backup", "--job-db", "new.db"]).ok().says("the catch-up job fix is disabled");
    assert_eq!(user.run(&["job", "list", "--job-db", "new.db", "--format", "json"]).json()[0]["enabled"], false);
}
