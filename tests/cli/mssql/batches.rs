//! What the server answers to a batch decides the outcome and the effect.

use serde_json::json;
use sqlfleet_testkit::{MssqlPeer, Reply};

use crate::harness::User;

/// Gives this reply to the batch that holds the word `marked`.
fn answering(reply: Reply) -> MssqlPeer {
    MssqlPeer::start(move |request| request.has("marked").then(|| reply.clone()))
}

fn outcome(script: &str, reply: Reply) -> String {
    let user = User::new();
    user.run(&["exec", &answering(reply).target("app"), "-c", script, "--retries", "0"]);
    user.outcomes().remove(0)
}

#[test]
fn an_error_after_a_result_set_fails_at_its_line() {
    let reply =
        Reply::new().print("first").rows(&[&["1"]]).error_in("", 3, 50000, 16, "late").rows(&[&["2"]]).print("last");
    let (user, peer) = (User::new(), answering(reply));
    let script = "print 1\nGO\n\n-- marked\nselect $(v)\nraiserror('late', 16, 1)\nGO\nprint 'never'";
    assert!(user.run(&["query", &peer.target("app"), "-c", script, "--var", "v=1"]).exits(1).out.is_empty());
    assert_eq!(json!([user.error()["line"], user.error()["code"]]), json!([6, "50000"]));
    assert_eq!(user.targets()[0]["messages"], json!(["first", "last"]));
    assert!(peer.requests(|request| request.has("never")).is_empty());
}

#[test]
fn any_number_of_silent_statements_succeeds() {
    let reply = (0..50_000).fold(Reply::new(), |reply, _| reply.silent_statement()).inserted(7);
    let user = User::new();
    user.exec(&answering(reply).target("app"), "while 1 = 1 insert into marked default values").ok();
    assert_eq!(user.targets()[0]["rows_affected"], 7);
}

#[test]
fn go_with_a_count_repeats_the_batch() {
    let (user, peer) = (User::new(), answering(Reply::new().inserted(1)));
    user.exec(&peer.target("app"), "insert into marked default values\nGO 3").ok();
    assert_eq!(user.targets()[0]["rows_affected"], 3);
}

#[test]
fn a_failed_batch_is_unknown_only_where_it_may_have_committed() {
    let (one, two) = ("delete marked", "delete marked delete b");
    let duplicate = |reply: Reply| reply.error(2627, 14, "duplicate");
    let syntax = |reply: Reply| reply.error(102, 15, "syntax");
    let whole = "begin tran; delete marked; delete b; commit";
    let inside = "begin transaction\nGO\nexec marked";
    for (script, reply, effect) in [
        (one, duplicate(Reply::new()), "none"),
        (one, Reply::new().error_in("a_trigger", 4, 50000, 16, "no"), "unknown"),
        (one, Reply::HangUp, "unknown"),
        (one, Reply::new().error(596, 21, "killed"), "unknown"),
        (one, Reply::new().error(40197, 17, "failing over"), "unknown"),
        ("begin transaction\nGO\ndelete a\nGO\ncommit -- marked", Reply::new().error(40613, 17, "gone"), "unknown"),
        ("exec marked", Reply::new().error(208, 16, "Invalid object name"), "unknown"),
        (one, Reply::new().raw(&[0x00]), "unknown"),
        (two, duplicate(Reply::new()).inserted(1), "unknown"),
        (two, syntax(Reply::new()), "none"),
        (two, syntax(Reply::new().silent_statement()), "unknown"),
        (whole, duplicate(Reply::new().began()).rolled_back(), "none"),
        (whole, duplicate(Reply::new().began()).inserted(1).committed(), "partial"),
        (inside, duplicate(Reply::new()), "none"),
        (inside, duplicate(Reply::new().committed().began()), "unknown"),
        (inside, Reply::HangUp, "unknown"),
        ("delete a\nGO\ndelete marked", duplicate(Reply::new()), "partial"),
        ("begin tran; delete marked", Reply::new().began().inserted(1), "none"),
        ("delete marked; begin tran", Reply::new().inserted(1).began(), "partial"),
    ] {
        assert_eq!(outcome(script, reply), format!("Failed {effect} 1"), "{script}");
    }
}

#[test]
fn a_server_that_announces_no_transactions_is_asked() {
    for (script, depth, expected) in [
        ("delete a", "0", "Succeeded applied 1"),
        ("begin tran; delete a", "1", "Failed none 1"),
        ("begin tran; delete a; commit; begin tran", "1", "Failed partial 1"),
        ("exec ('delete a; delete marked')", "0", "Failed unknown 1"),
    ] {
        let peer = MssqlPeer::start(move |request| match () {
            () if request.has("db_name()") => Some(Reply::new().rows(&[&["app"]])),
            () if request.has("@@trancount") => Some(Reply::new().rows(&[&[depth]])),
            () => request.has("marked").then(|| Reply::new().error(208, 16, "Invalid object name")),
        });
        let user = User::new();
        user.exec(&peer.target("app"), script);
        assert_eq!(user.outcomes(), [expected], "{script}");
    }
}

#[test]
fn a_deadlock_is_tried_again_only_if_nothing_committed() {
    let (user, peer) = (User::new(), answering(Reply::new().silent_statement().error(1205, 13, "victim")));
    for (script, expected) in [("delete marked", "Failed none 2"), ("delete a; delete marked", "Failed unknown 1")] {
        user.run(&["exec", &peer.target("app"), "-c", script, "--retries", "1"]).exits(1);
        assert_eq!(user.outcomes(), [expected]);
    }
}

#[test]
fn a_query_fails_if_it_wrote_or_ended_its_transaction() {
    let denied = || Reply::new().error(300, 14, "VIEW SERVER STATE permission was denied");
    let count = |count| Reply::new().rows(&[&[count]]);
    for (script, reply, depth, log, expected) in [
        ("exec marked", Reply::new(), "2", count("0"), "Succeeded none 1"),
        ("exec marked", Reply::new(), "2", count("1"), "Failed none 1"),
        ("exec marked", Reply::new(), "1", count("0"), "Failed none 1"),
        ("exec marked", Reply::new().rolled_back().began(), "2", count("0"), "Failed none 1"),
        ("exec marked", Reply::new().committed(), "0", count("0"), "Failed unknown 1"),
        ("delete marked", Reply::new(), "2", denied(), "Failed none 1"),
        ("delete #marked", Reply::new(), "2", denied(), "Succeeded none 1"),
    ] {
        let answers = [("marked", reply), ("@@trancount", count(depth)), ("dm_tran_database_transactions", log)];
        let peer =
            MssqlPeer::start(move |request| Some(answers.iter().find(|(words, _)| request.has(words))?.1.clone()));
        let user = User::new();
        user.query(&peer.target("app"), script);
        assert_eq!(user.outcomes(), [expected], "{script} {depth}");
    }
}
