//! What a failed script is said to have done, against what it did.

use sqlfleet_testkit::{Mariadb, Proxy, wait_until};

use super::set_up;
use crate::harness::{Tenants, User};

/// Each script fails. Its effect, and the marks that it leaves, are as given.
#[track_caller]
fn check(user: &User, tenants: &Tenants, cases: &[(&str, &str, &str)]) {
    for (script, effect, marks) in cases {
        user.exec(&tenants.all, script).exits(1);
        assert_eq!([user.outcomes(), tenants.marks()].concat(), [&format!("Failed {effect} 1"), *marks], "{script}");
        tenants.sql(0, "delete from marks");
    }
}

fn behind_proxy() -> (User, Tenants<'static>, Proxy, String) {
    let ((user, tenants), proxy) = (set_up(1), Proxy::to(Mariadb::shared().port));
    let target = Mariadb::target_through(proxy.port, &tenants.names[0]) + "?sslmode=disable";
    (user, tenants, proxy, target)
}

#[test]
fn ddl_commits_an_open_transaction_even_when_it_fails() {
    let (user, tenants) = set_up(1);
    tenants.sql(0, "create table t (n int)");
    let cases = [
        ("alter table t add a int; alter table t add a int", "partial", ""),
        ("alter table t add a int", "none", ""),
        ("select nope from information_schema.tables, performance_schema.threads", "none", ""),
        ("begin; insert into marks values (1); alter table t add a int", "partial", "1"),
        ("begin; insert into marks values (1); alter table marks nonsense here", "none", ""),
        ("begin; insert into marks values (1); lock tables absent write", "partial", "1"),
        ("begin; insert into marks values (1); begin; select nope", "partial", "1"),
        ("begin; insert into marks values (1); create temporary table u (n int); select nope", "none", ""),
    ];
    check(&user, &tenants, &cases);
}

#[test]
fn without_autocommit_a_transaction_is_left_open() {
    let (user, tenants) = set_up(1);
    check(&user, &tenants, &[("set autocommit = 0; insert into marks values (1)", "none", "")]);
    assert_eq!(user.error()["cause"], "open-transaction");
    let turned_on = "set autocommit = 0; insert into marks values (1); set autocommit = 1; select nope";
    check(&user, &tenants, &[(turned_on, "partial", "1")]);
}

#[test]
fn what_may_commit_inside_is_never_said_to_have_done_nothing() {
    let (user, tenants) = set_up(1);
    user.exec(
        &tenants.all,
        "delimiter //\ncreate procedure p() begin insert into marks values (1); commit; start transaction; end",
    )
    .ok();
    let cases = [
        ("begin; call p(); select nope", "unknown", "1"),
        ("drop table absent, missing", "unknown", ""),
        ("delimiter //\ninsert into marks values (1); select nope//", "unknown", "1"),
        (
            "delimiter //\ncreate procedure q() begin do 1; end; insert into marks values (1); select nope//",
            "unknown",
            "1",
        ),
    ];
    check(&user, &tenants, &cases);
}

#[test]
fn a_table_without_transactions_keeps_what_a_failed_script_wrote() {
    let (user, tenants) = set_up(2);
    tenants.sql(0, "alter table marks engine = MyISAM");
    let from_next_door = format!("insert into {}.marks values (1), (1)", tenants.names[0]);
    for (tenant, script) in [
        (0, "insert into marks values (1), (1)"),
        (0, "begin; insert into marks values (1)"),
        (0, "begin; insert into marks values (1), (1)"),
        (0, "set autocommit = 0; insert into marks values (1), (1)"),
        (0, "begin; insert into marks values (1); rollback; selec"),
        (1, &from_next_door),
    ] {
        user.exec(&tenants.target(tenant), script).exits(1);
        let effect = user.targets()[0]["effect"].clone();
        assert!((effect == "partial" || effect == "unknown") && tenants.marks()[0] == "1", "{script}: {effect}");
        tenants.sql(0, "delete from marks");
    }
}

#[test]
fn a_lock_timeout_is_retried() {
    let (user, tenants) = set_up(1);
    let holder = User::new();
    let holding = holder.start(&[
        "exec",
        &tenants.all,
        "-c",
        "insert into marks values (1); begin; delete from marks; do sleep(600)",
    ]);
    wait_until("the row is locked", || Mariadb::shared().is_asleep(&tenants.prefix));
    let running = user.start(&[
        "exec",
        &tenants.all,
        "-c",
        "set innodb_lock_wait_timeout = 1; update marks set n = 2",
        "--retries",
        "9",
    ]);
    wait_until("it has failed once", || {
        user.run(&["execution", "show", "last", "--format", "json"]).out.contains("1205")
    });
    holding.signal("INT");
    running.finish().ok();
    assert_eq!(tenants.marks(), ["2"]);
}

#[test]
fn a_connection_cut_after_commit_is_unknown_and_never_retried() {
    let (user, tenants, proxy, target) = behind_proxy();
    crate::conformance::outcomes::a_cut_after_commit_is_unknown(&user, &tenants, &proxy, &target);
}

#[test]
fn a_statement_whose_connection_broke_is_ended() {
    let (user, tenants, proxy, target) = behind_proxy();
    crate::conformance::stopping::a_statement_whose_connection_broke_is_ended(&user, &tenants, &proxy, &target);
}

#[test]
fn a_connection_cut_inside_a_transaction_is_retried_only_if_all_of_it_rolls_back() {
    let (user, tenants, proxy, target) = behind_proxy();
    // Another session's emoji must not hide the old one.
    let (bystander, elsewhere) = set_up(1);
    let sleeping = bystander.start(&["exec", &elsewhere.all, "-c", "select sleep(600), '🙂' as face"]);
    wait_until("the bystander sleeps", || Mariadb::shared().is_asleep(&elsewhere.prefix));
    // The old session holds the row's lock, so the retry would wait unless it ended that session.
    proxy.cut_after(b"values (1)");
    user.exec(&target, "begin; insert into marks values (1); commit").ok();
    assert_eq!([user.outcomes(), tenants.marks()].concat(), ["Succeeded applied 2", "1"]);
    wait_until("no session is left", || tenants.sessions() == 0);
    assert!(Mariadb::shared().is_asleep(&elsewhere.prefix));
    sleeping.signal("INT");
    sleeping.finish().exits(130);
    tenants.sql(0, "alter table marks engine = MyISAM");
    proxy.cut_after(b"values (2)");
    user.exec(&target, "begin; insert into marks values (2); commit").exits(1);
    assert_eq!(user.outcomes(), ["Failed unknown 1"]);
}

#[test]
fn a_replica_answers_queries_and_explains_why_it_takes_no_writes() {
    let (user, server) = (User::new(), Mariadb::own(&["--read-only"]));
    let tenants = Tenants::new(&server, 1);
    tenants.sql(0, &format!("create user app identified by 'x'; grant all on {}.* to app", tenants.names[0]));
    let target = format!("mysql://app:x@127.0.0.1:{}/{}", server.port, tenants.names[0]);
    user.query(&target, "select 1").ok();
    user.run(&["exec", &target, "-c", "insert into marks values (1)", "--retries", "1"]).exits(1).says("replica");
    assert_eq!(user.outcomes(), ["Failed none 2"]);
    assert!(user.run(&["doctor", &target]).ok().out.contains("replica"));
}
