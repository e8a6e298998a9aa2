//! Alerts in the fleet file: who may define them, and where their secrets don't go.

use serde_json::{Value, json};
use sqlfleet_testkit::{free_port, output_of};

use super::Site;
use super::receivers::{Hook, SECRET_PATH, SIGNING_KEY};
use crate::api::Api;
use crate::harness::{Ran, User};

fn apply(user: &User, alert: Value) -> Ran {
    user.run(&["apply", user.write("alerts.json", json!({"alerts": {"ops": alert}}).to_string())])
}

#[test]
fn a_webhooks_secrets_are_stored_encrypted_and_shown_nowhere() {
    let (user, hook) = (User::new(), Hook::answering(200));
    let alert = hook.alert("slack", json!({"events": ["failed"], "threshold": "80%", "window": "1h"}));
    let applied = apply(&user, alert.clone()).ok();
    let exported = user.run(&["export"]).ok().out;
    assert!(exported.contains("url: { stored: true }") && exported.contains("threshold"), "{exported}");
    for file in [user.write("exported.yaml", &exported), "alerts.json"] {
        assert_eq!(user.run(&["apply", file, "--format", "json"]).ok().json(), json!([]));
    }
    user.run(&["alert", "test", "ops"]).ok();
    assert_eq!(hook.taken(1)[0].path, SECRET_PATH);
    let nobody = format!("http://127.0.0.1:{}{SECRET_PATH}?{SECRET_PATH}", free_port());
    apply(&user, json!({"webhook": {"url": nobody, "signing_key": {"stored": true}}})).ok();
    let failed = user.run(&["alert", "test", "ops"]).exits(1).says("Connection refused");
    let audit = user.run(&["audit", "--format", "json"]).ok().out;
    for secret in [SECRET_PATH, SIGNING_KEY] {
        assert!([&applied.out, &applied.err, &exported, &failed.err, &audit].iter().all(|text| !text.contains(secret)));
        assert!(!user.history_holds(secret));
    }
}

#[test]
fn a_webhooks_secrets_follow_a_new_key() {
    let (user, hook) = (User::new(), Hook::answering(200));
    apply(&user, hook.alert("json", json!({}))).ok();
    let file = user.path(".local/share/sqlfleet/key");
    let new = output_of(user.command("openssl").args(["rand", "-base64", "32"]));
    std::fs::write(&file, format!("{new}{}", std::fs::read_to_string(&file).unwrap())).unwrap();
    user.run(&["key", "rotate"]).ok().says("2 secrets");
    std::fs::write(&file, new).unwrap();
    user.run(&["alert", "test", "ops"]).ok();
    assert_eq!(hook.taken(1)[0].path, SECRET_PATH);
}

#[test]
fn a_url_from_the_environment_is_checked_when_it_is_used() {
    let (mut user, hook) = (User::new(), Hook::answering(200));
    apply(&user, json!({"webhook": {"url": {"env": "HOOK"}, "format": "text"}})).ok();
    user.run(&["alert", "test", "ops"]).exits(1).says("$HOOK");
    user.environment.push(("HOOK", hook.url.replace("http:", "ftp:")));
    assert!(!user.run(&["alert", "test", "ops"]).exits(1).says("https://").err.contains(SECRET_PATH));
    user.environment.push(("HOOK", hook.url.clone()));
    user.run(&["alert", "test", "ops"]).ok();
    assert_eq!(hook.taken(1)[0].body, "This is a test of a sqlfleet alert");
    user.run(&["alert", "test", "absent"]).exits(2).says("no alert");
}

#[test]
fn what_would_leak_or_stay_silent_is_refused() {
    let (site, hook) = (Site::new(), Hook::answering(200));
    site.define(json!({}), json!({}));
    site.user.apply(&json!({"credentials": {"limited": {"username": "u", "password": "p", "servers": ["main"]}}}));
    let email = |key: &str, value: &str| {
        let mut email = json!({"smtp": "smtp://localhost", "from": "a@example.invalid", "to": "b@example.invalid"});
        email[key] = value.into();
        json!({"email": email})
    };
    for (alert, why) in [
        (json!({"webhook": {"url": format!("http://example.invalid{SECRET_PATH}"), "format": "slack"}}), "https://"),
        (json!({"webhook": {"url": hook.url}}), "`signing_key` is missing"),
        (json!({"webhook": hook.url}), "it takes a mapping"),
        (hook.alert("json", json!({"jobs": "marc"})), "did you mean `mark`"),
        (hook.alert("json", json!({"events": []})), "at least one"),
        (email("smtp", "smtp://user:T0PSECRETPATH@localhost"), "a login goes in `credential`"),
        (email("to", "b@example.invalid\r\nBcc: c@example.invalid"), "write one address"),
        (email("credential", "limited"), "may go only to its `servers`"),
    ] {
        assert!(!apply(&site.user, alert).exits(2).says(why).err.contains("T0PSECRETPATH"));
    }
}

#[test]
fn only_an_admin_changes_an_alert_and_deleting_it_drops_its_messages() {
    let (site, hook) = (Site::new(), Hook::answering(503));
    site.define(json!({"ops": hook.alert("json", json!({}))}), json!({}));
    site.fail();
    let api = Api::start(&site.user, &[]);
    let editor = api.remote_user(&api.token("editor"));
    apply(&editor, json!({"webhook": {"url": {"env": "HOOK"}, "format": "text"}})).exits(2).says("role admin");
    assert!(editor.run(&["alert", "list"]).ok().out.contains("pending"));
    site.user.run(&["apply", site.user.write("bare.json", site.tenants.fleet(json!({})).to_string()), "--prune"]).ok();
    assert_eq!(site.listed("error"), ["the alert was deleted"]);
}
