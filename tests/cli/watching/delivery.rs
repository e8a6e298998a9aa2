//! The outbox: retries, order, several agents, crashes and restores.

use serde_json::json;
use sqlfleet_testkit::wait_until;

use super::receivers::{Hook, SECRET_PATH, SILENCE};
use super::{Site, field};

#[test]
fn several_agents_retry_until_the_receiver_has_each_message_once_and_in_order() {
    let (site, hook) = (Site::on_postgres(), Hook::answering(503));
    site.define(json!({"ops": hook.alert("json", json!({}))}), json!({}));
    site.fail();
    site.succeed();
    site.fail();
    let _agents = [site.user.agent(&[]), site.user.agent(&[])];
    wait_until("it has been tried twice", || hook.posts().len() >= 2);
    hook.answer(200);
    wait_until("all are sent", || site.listed("state") == ["sent"; 3]);
    assert_eq!(field(&hook.taken(3), "id"), site.listed("id"));
    assert!(hook.posts().iter().filter(|post| post.answer == 503).all(|post| post.body == hook.taken(1)[0].body));
}

#[test]
fn a_message_whose_sender_died_is_repeated_under_the_same_id() {
    let (mut site, hook) = (Site::new(), Hook::answering(200));
    site.user.set_clock("2031-05-01T09:00Z");
    site.define(json!({"ops": hook.alert("json", json!({}))}), json!({}));
    site.fail();
    let doomed = site.user.launch_agent(&[("SQLFLEET_TEST_FAULT", "alert-sent:KILL")], &[]);
    wait_until("it is dead", || doomed.process.is_down());
    site.user.set_clock("2031-05-01T09:02Z");
    let _agent = site.user.agent(&[]);
    let ids = field(&hook.taken(2), "id");
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn a_silent_receiver_holds_up_neither_jobs_nor_other_receivers() {
    let (site, silent, hook) = (Site::new(), Hook::answering(SILENCE), Hook::answering(200));
    site.define(json!({"a": silent.alert("json", json!({})), "b": hook.alert("json", json!({}))}), json!({}));
    let agent = site.user.agent(&[]);
    site.fail();
    wait_until("the silent one is waited for", || !silent.posts().is_empty());
    site.succeed();
    assert_eq!(field(&hook.taken(2), "event"), ["failed", "recovered"]);
    assert!(!agent.stop().contains("alert not sent"), "all this came before the first attempt timed out");
}

#[test]
fn a_redirect_is_not_followed_and_a_message_is_given_up_after_a_day() {
    let (mut site, hook) = (Site::new(), Hook::answering(307));
    site.user.set_clock("2031-05-01T09:00Z");
    site.define(json!({"ops": hook.alert("json", json!({}))}), json!({}));
    site.fail();
    let agent = site.user.agent(&[]);
    wait_until("it has failed once", || !site.listed("error")[0].is_null());
    assert_eq!(site.listed("state"), ["pending"]);
    site.user.set_clock("2031-05-02T09:05Z");
    wait_until("it is given up", || site.listed("state") == ["failed"]);
    assert!(site.listed("error")[0].as_str().unwrap().contains("redirects are not followed"));
    assert!(hook.posts().iter().all(|post| post.path == SECRET_PATH));
    assert!(!agent.log().contains(SECRET_PATH) && !site.user.history_holds(SECRET_PATH));
}

#[test]
fn a_message_that_the_receiver_calls_bad_does_not_block_the_next() {
    let (site, hook) = (Site::new(), Hook::answering(400));
    site.define(json!({"ops": hook.alert("json", json!({}))}), json!({}));
    site.fail();
    site.succeed();
    let _agent = site.user.agent(&[]);
    wait_until("both are given up", || site.listed("state") == ["failed"; 2]);
    assert_eq!(site.listed("attempts"), [1, 1]);
}

#[test]
fn a_restore_sends_no_old_message() {
    let (mut site, hook) = (Site::new(), Hook::answering(200));
    site.define(json!({"ops": hook.alert("json", json!({}))}), json!({}));
    site.fail();
    assert_eq!(site.listed("state"), ["pending"]);
    site.user.run(&["backup", "backup.db"]).ok();
    site.user.environment.push(("SQLFLEET_JOB_DB", "restored.db".to_owned()));
    site.user.run(&["restore", "backup.db"]).ok();
    let _agent = site.user.agent(&[]);
    site.succeed();
    assert_eq!(field(&hook.taken(1), "event"), ["recovered"]);
}
