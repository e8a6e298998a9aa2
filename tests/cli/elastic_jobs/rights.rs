//! What each role may do by Azure's interfaces.

use serde_json::json;
use sqlfleet_azure::rest::{ROUTES, SCOPE};
use sqlfleet_testkit::{PASSWORD, Postgres, Proxy, Sqlite};

use super::{Azure, azure_step};
use crate::agents::job;
use crate::api::Api;
use crate::harness::{Tenants, User};

const ROLES: [&str; 4] = ["reader", "operator", "editor", "admin"];

/// Written out, so that a route's role can't change unnoticed.
fn least_role(method: &str, path: &str) -> &'static str {
    match method {
        "GET" => "reader",
        _ if path.contains("/executions/") || path.ends_with("/start") => "operator",
        _ if path.contains("/jobs/") || path.contains("/targetGroups/") => "editor",
        _ => "admin",
    }
}

#[test]
fn every_azure_route_admits_its_role_and_no_lesser_one() {
    let owner = User::new();
    let api = Api::start(&owner, &[]);
    let (tokens, mut refusals) = (ROLES.map(|role| api.token(role)), 0);
    for route in ROUTES {
        let (method, path) = (route.method, format!("{SCOPE}{}", route.path).replace(['{', '}'], ""));
        let least = ROLES.iter().position(|role| *role == least_role(method, &path)).unwrap();
        api.send("", method, &path, &[]).is_error(401, "AuthenticationFailed", "give a token");
        for (rank, token) in tokens.iter().enumerate() {
            let answer = api.send(token, method, &path, &[]);
            if rank < least {
                answer.is_error(403, "AuthorizationFailed", ROLES[least]);
                refusals += 1;
            } else {
                assert!([200, 201, 204, 400, 404].contains(&answer.status), "{method} {path}: {}", answer.body);
            }
        }
    }
    let audit = owner.run(&["audit", "--limit", "1000", "--format", "jsonl"]).ok().out;
    assert_eq!((ROUTES.len(), audit.matches("refused: Forbidden").count()), (39, refusals));
}

#[test]
fn no_azure_route_lets_an_editor_send_a_password_to_a_server_of_their_own() {
    let (owner, postgres) = (User::new(), Postgres::shared());
    let (tenants, theirs) = (Tenants::new(postgres, 1), Proxy::to(postgres.port));
    let secret = job("alter role nobody password 'hunter2'", json!({"target_group": "logins"}));
    let mut saved = tenants.fleet(json!({"secret": secret, "plain": job("select 1", json!({}))}));
    saved["target_groups"]["logins"] = json!({"include": [{"server": "main", "database": tenants.names[0]}]});
    owner.apply(&saved);
    let (api, before) = (Api::start(&owner, &[]), owner.exported());
    let (editor, host) = (Azure::as_role(&api, "editor"), format!("127.0.0.1,{}", theirs.port));
    let server =
        |name: &str| json!({"members": [{"type": "SqlServer", "serverName": name, "refreshCredential": "fleet"}]});
    let output = json!({"serverName": host, "databaseName": "d", "tableName": "t", "credential": "fleet"});
    let masked = editor.properties("/jobs/secret/steps/only")["action"]["value"].as_str().unwrap().to_owned();
    assert!(!masked.contains("hunter2"));
    for (path, properties) in [
        ("/targetGroups/new", server(&host)),
        ("/targetGroups/logins", server("main")),
        ("/jobs/plain/steps/only", azure_step("select 1", json!({"output": output}))),
        ("/jobs/plain/steps/guess", azure_step("alter role nobody password 'hunter2'", json!({}))),
        ("/jobs/secret/steps/only", azure_step(&masked, json!({}))),
        ("/credentials/fleet", json!({"username": "fleet", "password": PASSWORD})),
    ] {
        editor.put(path, properties).is_error(403, "AuthorizationFailed", "role admin");
    }
    editor.put("/jobs/plain/steps/copy", azure_step(&masked, json!({}))).is_refused("masked");
    editor.ask("DELETE", "/jobs/secret").is(403);
    assert_eq!((owner.exported(), theirs.accepted()), (before, 0));
    let audit = owner.run(&["audit", "--format", "jsonl"]).ok().out;
    assert!(audit.contains("plain/guess") && !audit.contains("hunter2") && !audit.contains(PASSWORD), "{audit}");
}

#[test]
fn a_limited_token_has_only_its_workspaces_on_azures_paths() {
    let (owner, server) = (User::new(), Sqlite::own());
    let mut saved = Tenants::new(&server, 1).fleet(json!({"theirs": job("select 1", json!({}))}));
    saved["workspaces"] = json!({"billing": {"capacity": "default"}});
    owner.apply(&saved);
    let api = Api::start(&owner, &[]);
    let token = owner.run(&["token", "create", "t", "--role", "editor", "--workspace", "billing"]).ok().out;
    let (editor, theirs) = (Azure { api: &api, token: token.trim().to_owned() }, owner.start_job("theirs"));
    editor.put("/jobs/ours", json!({})).is(201);
    editor.put("/jobs/ours/steps/s", azure_step("select 1", json!({}))).is(201);
    let ours = editor.ask("POST", "/jobs/ours/start").is(200).json()["name"].take();
    assert_eq!(owner.exported()["jobs"]["ours"]["workspace"], "billing");
    assert_eq!([editor.names("/jobs"), editor.names("/executions")].concat(), ["ours", ours.as_str().unwrap()]);
    for path in ["/jobs/theirs", "/jobs/theirs/steps", &format!("/jobs/ours/executions/{theirs}")] {
        editor.ask("GET", path).is(404);
    }
    editor.put("/jobs/THEIRS", json!({})).is_refused("already");
    editor.put("/jobs/theirs/steps/s", azure_step("select 1", json!({}))).is(404);
    editor.ask("DELETE", "/jobs/theirs").is(204);
    assert_eq!(owner.exported()["jobs"]["theirs"], saved["jobs"]["theirs"]);
}
