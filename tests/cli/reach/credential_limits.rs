//! A credential's `servers`.

use serde_json::{Value, json};
use sqlfleet_testkit::{Postgres, Proxy};

use super::{assert_export_applies_back, refused};
use crate::agents::job;
use crate::harness::{Tenants, User};

/// The credential `fleet` may go to `main`, and not to `other`, which counts its connections.
fn set_up() -> (User, Tenants<'static>, Proxy, Value) {
    let (tenants, other) = (Tenants::new(Postgres::shared(), 1), Proxy::to(Postgres::shared().port));
    let mut fleet = tenants.fleet(json!({"j": job("insert into marks values (1)", json!({"credential": "fleet"}))}));
    fleet["credentials"]["fleet"]["servers"] = json!(["MAIN"]);
    fleet["servers"]["other"] = json!({"url": format!("postgres://someone@127.0.0.1:{}", other.port)});
    (User::new(), tenants, other, fleet)
}

#[test]
fn apply_refuses_every_way_to_send_it_elsewhere() {
    let (user, _tenants, _other, fleet) = set_up();
    user.apply(&fleet);
    assert_export_applies_back(&user);
    let output = json!({"server": "other", "database": "d", "table": "t", "credential": "fleet"});
    for (parent, key, value) in [
        ("/servers/other", "credential", json!("fleet")),
        ("/servers/other", "refresh_credential", json!("fleet")),
        ("/target_groups/tenants", "include", json!([{"server": "other"}])),
        ("/target_groups/tenants", "exclude", json!([{"server": "other", "refresh_credential": "fleet"}])),
        ("/jobs/j/steps/0", "output", output),
    ] {
        let mut fleet = fleet.clone();
        fleet.pointer_mut(parent).unwrap()[key] = value;
        refused(&user, &fleet).says("credential fleet may not go to server other");
    }
    let mut granted = fleet.clone();
    granted["target_groups"]["tenants"]["include"] = json!([{"server": "other"}]);
    granted["jobs"]["j"] = job("select $(pw)", json!({"secret_variables": {"pw": "fleet"}}));
    refused(&user, &granted).says("credential fleet may not go to server other");
    let narrowed = json!({"credentials": {"fleet": {"username": "fleet", "servers": ["mian"]}}});
    refused(&user, &narrowed).says("no server is named `mian`").says("the saved server main");
}

#[test]
fn a_catalogue_row_can_not_send_it_elsewhere() {
    let (user, tenants, other, mut fleet) = set_up();
    let sql = format!("select unnest(array['main', 'other']) as server, '{}' as database", tenants.names[0]);
    fleet["target_groups"]["tenants"]["include"] =
        json!([{"server": "main", "catalogue": {"database": "postgres", "sql": sql}}]);
    user.apply(&fleet);
    user.run_job("j").exits(1).says("credential fleet may not go to server other");
    assert_eq!((tenants.marks(), other.accepted()), (vec!["1".to_owned()], 0));
}

#[test]
fn a_retry_obeys_a_limit_that_was_set_since() {
    let (user, tenants, other, mut fleet) = set_up();
    fleet["credentials"]["fleet"]["servers"] = json!(["main", "other"]);
    fleet["target_groups"]["tenants"]["include"] = json!([{"server": "other", "database": tenants.names[0]}]);
    fleet["jobs"]["j"]["steps"][0]["sql"] = "select 1 / 0".into();
    user.apply(&fleet);
    user.run_job("j").exits(1).says("division by zero");
    let connections = other.accepted();
    fleet["credentials"]["fleet"]["servers"] = json!(["main"]);
    fleet["target_groups"]["tenants"]["include"][0]["server"] = "main".into();
    user.apply(&fleet);
    user.run(&["execution", "retry", "last"]).exits(1).says("may not go to server other");
    assert_eq!(other.accepted(), connections);
}
