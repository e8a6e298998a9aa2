//! What one interface makes, the others see and change, and none drops what it has no word for.

use serde_json::{Value, json};
use sqlfleet_testkit::{PASSWORD, Sqlite, free_port};

use super::{Azure, azure_step, on_both_job_databases};
use crate::agents::{job, step};
use crate::api::Api;
use crate::harness::Tenants;

/// Full of what Azure lacks. None of its jobs is due.
fn rich_fleet(tenants: &Tenants) -> Value {
    let options = json!({
        "target_group": ["tenants", "mixed"], "mode": "read-only", "timeout": "1s 500ms", "max_parallelism": 3,
        "retry": {"initial": "250ms", "multiplier": 1.1}, "variables": {"plan": "gold"}, "allow_use": true,
        "output": {"server": "far", "database": "reports", "table": "bi.usage"},
    });
    let secret = step("secret", "alter role nobody password 'hunter2'", json!({"target_group": "schemas"}));
    let cron = json!({"cron": "30 2 1 1 *", "time_zone": "Europe/Rome", "start": "2100-01-01", "missed": "skip"});
    let mut fleet = tenants.fleet(json!({
        "rich": {
            "workspace": "billing", "class": "interactive", "schedule": cron,
            "steps": [step("read", "select $(plan)", options), secret],
        },
        "weekly": {"schedule": {"every": "2w"}, "steps": [step("only", "select 1", json!({}))]},
        "by hand": job("select 1", json!({"mode": "exactly-once"})),
    }));
    fleet["credentials"]["fleet"] = json!({"username": "fleet", "password": PASSWORD, "servers": ["far"]});
    fleet["servers"]["far"] = json!({"url": format!("postgres://127.0.0.1:{}", free_port()), "credential": "fleet"});
    fleet["target_groups"]["schemas"] = json!({"include": [{"server": "far", "database": "d", "schemas": "t_*"}]});
    fleet["target_groups"]["mixed"] = json!({
        "include": [{"server": "main"}, {"server": "far", "catalogue": {"database": "d", "sql": "select 1"}}],
        "exclude": [{"server": "main", "databases": "demo_*"}, {"server": "main"}],
    });
    fleet["workspaces"] = json!({"billing": {"capacity": "default"}});
    fleet
}

#[test]
fn what_rest_shows_can_be_sent_back_and_changed_with_nothing_lost() {
    let server = Sqlite::own();
    let tenants = Tenants::new(&server, 1);
    on_both_job_databases(|owner| {
        let fleet = rich_fleet(&tenants);
        owner.apply(&fleet);
        let (api, mut expected) = (Api::start(owner, &[]), owner.exported());
        let azure = Azure::as_role(&api, "admin");
        for collection in ["/credentials", "/targetGroups", "/jobs", "/jobs/rich/steps", "/jobs/by%20hand/steps"] {
            for resource in azure.pages(collection).concat() {
                let path = format!("{collection}/{}", resource["name"].as_str().unwrap().replace(' ', "%20"));
                assert_eq!(azure.send("PUT", &path, &resource).is(200).json(), resource);
            }
        }
        owner.apply(&fleet).says("No changes");

        let change = |path: &str, pointer: &str, value: Value| {
            let mut properties = azure.properties(path);
            *properties.pointer_mut(pointer).unwrap() = value;
            azure.put(path, properties).is(200);
        };
        change("/credentials/fleet", "/username", json!("other"));
        expected["credentials"]["fleet"]["username"] = json!("other");
        change("/jobs/rich/steps/read", "/action/value", json!("select 2"));
        expected["jobs"]["rich"]["steps"][0]["sql"] = json!("select 2");
        change("/jobs/rich/steps/secret", "/executionOptions/retryAttempts", json!(2));
        expected["jobs"]["rich"]["steps"][1]["retry"] = json!({"attempts": 2});
        change("/jobs/weekly", "/schedule/interval", json!("P3W"));
        expected["jobs"]["weekly"]["schedule"]["every"] = json!("3w");
        change("/jobs/by%20hand", "/description", json!("new"));
        expected["jobs"]["by hand"]["description"] = json!("new");
        azure.put("/jobs/rich", json!({})).is(200);
        expected["jobs"]["rich"]["enabled"] = json!(false);
        change("/targetGroups/mixed", "/members", json!([azure.properties("/targetGroups/mixed")["members"][1]]));
        let mixed = &mut expected["target_groups"]["mixed"];
        (mixed["include"], mixed["exclude"]) = (json!([mixed["include"][1]]), json!([mixed["exclude"][0]]));
        assert_eq!(owner.exported(), expected);
        assert_eq!(azure.names("/executions"), [""; 0]);
    });
}

#[test]
fn a_job_from_rest_is_idempotent_and_its_export_applies_back() {
    let server = Sqlite::own();
    let tenants = Tenants::new(&server, 1);
    on_both_job_databases(|owner| {
        owner.apply(&tenants.fleet(json!({})));
        let api = Api::start(owner, &[]);
        let azure = Azure::as_role(&api, "editor");
        azure.put("/targetGroups/empty", json!({"members": []})).is(201);
        azure.put("/jobs/bare", json!({})).is(201);
        azure.put("/jobs/j", json!({"schedule": {"type": "Recurring", "interval": "PT90M"}})).is(201);
        azure.put("/jobs/j/steps/s", azure_step("select 1", json!({}))).is(201);
        let mut exported = owner.exported();
        let usual = step("s", "select 1", json!({"mode": "idempotent", "retry": {"on": "any"}}));
        assert_eq!(exported["jobs"]["j"]["steps"], json!([usual]));
        owner.run(&["apply", owner.write("all.yaml", owner.run(&["export"]).ok().out)]).ok().says("No changes");

        exported["jobs"]["j"]["steps"][0]["timeout"] = json!("5m");
        owner.apply(&json!({"jobs": exported["jobs"]}));
        assert_eq!(azure.properties("/jobs/j/steps/s")["executionOptions"]["timeoutSeconds"], 300);
        let job = azure.properties("/jobs/j");
        assert_eq!([&job["version"], &job["schedule"]["interval"]], [&json!(2), &json!("PT90M")]);
    });
}
