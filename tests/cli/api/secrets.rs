//! Secrets reach their servers, and nothing else.

use serde_json::json;
use sqlfleet_testkit::{PASSWORD, Postgres, output_of, url_encode};

use super::Api;
use crate::agents::job;
use crate::harness::{Ran, Tenants, User};

#[test]
fn planted_secrets_are_found_nowhere() {
    let (mut owner, tenants) = (User::new(), Tenants::new(Postgres::shared(), 1));
    owner.environment = vec![("APP_PASSWORD", "planted-in-env".to_owned()), ("RUST_LOG", "trace".to_owned())];
    let role = format!("{}app", tenants.prefix);
    tenants.sql(0, &format!("create role {role} login"));
    let with = |credential| json!({"secret_variables": {"pw": credential}, "retry": {"attempts": 0}});
    let mut fleet = tenants.fleet(json!({
        "sets": job(&format!("alter role {role} password $(pw)"), with("in-env")),
        "quotes": job("select $(pw)::int", with("in-file")),
        "literal": job(&format!("alter role {role} password 'planted-in-script' nonsense"), json!({})),
        "refused": job("select 1", json!({"credential": "wrong"})),
    }));
    fleet["credentials"]["in-env"] = json!({"username": role, "password": {"env": "APP_PASSWORD"}});
    fleet["credentials"]["in-file"] =
        json!({"username": role, "password": {"file": owner.write("password", "planted-in-file\n")}});
    fleet["credentials"]["wrong"] = json!({"username": role, "password": "planted-and-stored"});
    let api = Api::start(&owner, &[]);
    let token = api.token("admin");
    let admin = api.remote_user(&token);
    let mut seen = Vec::new();
    let mut keep = |ran: Ran| seen.extend([ran.out, ran.err]);
    keep(owner.apply(&fleet));
    keep(admin.run_job("sets").ok());
    keep(
        admin
            .query(
                &format!("postgres://{role}:planted-in-env@127.0.0.1:{}/postgres", Postgres::shared().port),
                "select 1",
            )
            .ok(),
    );
    keep(admin.run_job("quotes").exits(1).says("********"));
    keep(admin.run_job("literal").exits(1));
    keep(admin.run_job("refused").exits(1).says("login refused"));
    keep(
        admin
            .run(&["exec", &tenants.all, "-c", "alter role nobody password $(p)", "--var", "p=planted-as-variable"])
            .exits(1),
    );
    keep(admin.run(&["exec", "postgres://u:planted/in-url@h/d", "-c", "select 1"]).exits(2));
    keep(
        admin
            .run(&["apply", admin.write("bad.yaml", "credentials: {c: {username: u, pasword: planted-in-typo}}")])
            .exits(2),
    );
    for command in [
        &["export"][..],
        &["job", "show", "literal"],
        &["audit", "--format", "json"],
        &["token", "list"],
        &["doctor", "tenants"],
    ] {
        keep(admin.run(command).ok());
    }
    for execution in admin.run(&["execution", "list", "--format", "json"]).json().as_array().unwrap() {
        keep(admin.run(&["execution", "show", execution["id"].as_str().unwrap(), "--format", "json"]).ok());
    }
    keep(owner.run(&["backup", "backup"]).ok());
    seen.extend([api.get(&token, "/metrics").body, api.agent.log()]);
    seen.push(String::from_utf8_lossy(&std::fs::read(owner.path("backup")).unwrap()).into_owned());
    let key = std::fs::read_to_string(owner.path(".local/share/sqlfleet/key")).unwrap();
    for secret in ["planted", PASSWORD, &url_encode(PASSWORD), &token, key.trim()] {
        assert_eq!(seen.iter().find(|text| text.contains(secret)), None, "{secret}");
        assert!(secret == key.trim() || !owner.history_holds(secret), "{secret}");
    }
}

#[test]
fn the_key_changes_while_an_agent_runs() {
    let (mut owner, tenants) = (User::new(), Tenants::new(Postgres::shared(), 1));
    owner.environment.clear();
    let version =
        |n| tenants.fleet(json!({"j": job(&format!("insert into marks values ({n}) -- password 'x'"), json!({}))}));
    owner.apply(&version(1));
    let (api, file) = (Api::start(&owner, &[]), owner.path(".local/share/sqlfleet/key"));
    let admin = api.remote_user(&api.token("admin"));
    admin.run(&["key", "rotate"]).exits(2).says("put a new one before it");
    let (old, new) =
        (std::fs::read_to_string(&file).unwrap(), output_of(owner.command("openssl").args(["rand", "-base64", "32"])));
    std::fs::write(&file, format!("{new}{old}")).unwrap();
    owner.apply(&version(2));
    owner.agent_with(&[("SQLFLEET_KEY", &old)], &[]).stop();
    admin.run(&["key", "rotate"]).ok().says("3 secrets");
    std::fs::write(&file, &new).unwrap();
    admin.run_job("j").ok();
    api.agent.stop();
    owner.run(&["job", "start", "j", "--version", "1", "--wait"]).ok();
    assert_eq!(tenants.marks(), ["1,2"]);
    std::fs::write(&file, &old).unwrap();
    owner.run(&["agent"]).exits(2).says("another key");
}
