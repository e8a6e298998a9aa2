use sqlfleet_testkit::{Postgres, Proxy, Server, wait_until};

use super::set_up;
use crate::harness::{Tenants, User};

fn behind_proxy() -> (User, Tenants<'static>, Proxy, String) {
    let ((user, tenants), proxy) = (set_up(1), Proxy::to(Postgres::shared().port));
    let target = Postgres::target_through(proxy.port, &tenants.names[0]);
    (user, tenants, proxy, target)
}

#[test]
fn a_transient_error_is_retried_only_where_the_mode_allows() {
    let (user, tenants) = set_up(1);
    tenants.sql(0, "create sequence tries");
    let fails_once = "do $$ begin if nextval('tries') % 2 = 1 then raise deadlock_detected; end if; end $$";
    user.exec(&tenants.all, fails_once).ok();
    assert_eq!(user.outcomes(), ["Succeeded applied 2"]);
    let after_a_write = format!("insert into marks values (1) on conflict do nothing; {fails_once}");
    user.run(&["exec", &tenants.all, "-c", &after_a_write, "--mode", "idempotent"]).ok();
    assert_eq!(user.outcomes(), ["Succeeded applied 2"]);
    user.exec(&tenants.all, &after_a_write).exits(1);
    assert_eq!(user.outcomes(), ["Failed partial 1"]);
}

#[test]
fn a_target_in_back_off_holds_no_session_and_can_be_canceled() {
    let (user, tenants) = set_up(1);
    let running =
        user.start(&["exec", &tenants.all, "-c", "do $$ begin raise serialization_failure; end $$", "--retries", "9"]);
    wait_until("it waits for a retry", || {
        let shown = user.run(&["execution", "show", "last", "--format", "jsonl"]);
        shown.out.contains("\"WaitingForRetry\"") && tenants.sessions() == 0
    });
    running.signal("TERM");
    running.finish().exits(130);
    assert_eq!(user.targets()[0]["earlier_attempts"][0]["error"]["code"], "40001");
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
fn a_connection_cut_inside_a_transaction_is_retried_once_the_old_session_has_gone() {
    let (user, tenants, proxy, target) = behind_proxy();
    // The old session holds the row's lock, so the retry would wait for ever unless it ended that session.
    proxy.cut_after(b"values (1)");
    user.exec(&target, "begin; insert into marks values (1); commit").ok();
    assert_eq!(
        (user.outcomes()[0].as_str(), tenants.marks()[0].as_str(), tenants.sessions()),
        ("Succeeded applied 2", "1", 0)
    );
}

#[test]
fn a_server_that_cannot_be_listed_holds_up_no_other_and_joins_when_it_is_back() {
    let (user, late, proxy, _) = behind_proxy();
    let early = Tenants::new(Postgres::shared(), 1);
    proxy.refuse_new_connections(true);
    let pattern = Postgres::target_through(proxy.port, &format!("{}*", late.prefix));
    let running = user.start(&["exec", &pattern, &early.all, "-c", "insert into marks values (1)", "--retries", "9"]);
    early.wait_for_mark(0);
    proxy.refuse_new_connections(false);
    running.finish().ok().says("2 of 2");
    assert_eq!(late.marks(), ["1"]);
}

#[test]
fn a_dead_server_fails_its_targets_as_one_cause_and_is_barely_troubled() {
    let (user, tenants, proxy, _) = behind_proxy();
    proxy.refuse_new_connections(true);
    let dead: Vec<String> = (0..190).map(|n| Postgres::target_through(proxy.port, &format!("t{n}"))).collect();
    let mut args = vec!["exec", "-c", "insert into marks values (1)", "--retries", "1", &tenants.all];
    args.extend(dead.iter().map(String::as_str));
    let ran = user.run(&args).exits(1).says(&format!("190 on 127.0.0.1:{}: server unreachable", proxy.port));
    assert!(ran.err.lines().count() < 12, "{}", ran.err);
    assert_eq!(user.outcomes().iter().filter(|outcome| *outcome == "Failed none 2").count(), 190);
    assert!(proxy.accepted() < 60, "{} connections", proxy.accepted());
    assert_eq!(tenants.marks(), ["1"]);
}

#[test]
fn a_standby_answers_queries_and_explains_why_it_takes_no_writes() {
    let (user, standby) = (User::new(), Postgres::standby());
    let target = standby.target("postgres");
    user.query(&target, "select 1").ok();
    user.run(&["exec", &target, "-c", "create table t ()", "--retries", "1"]).exits(1).says("read-only standby");
    assert_eq!(user.outcomes(), ["Failed none 2"]);
    assert!(user.run(&["doctor", &target]).ok().out.contains("standby"));
    user.run(&["execution", "list", "--job-db", &target]).exits(2).says("read-only standby");
}

#[test]
fn a_server_that_is_listed_late_runs_only_if_the_excludes_have_matched() {
    let (user, mut late, proxy, _) = behind_proxy();
    let spared = late.add("demo");
    let pattern = Postgres::target_through(proxy.port, &format!("{}*", late.prefix));
    for (exclude, code, marks) in [("dmeo", 1, ["", ""]), (spared.as_str(), 0, ["1", ""])] {
        proxy.refuse_new_connections(true);
        user.run(&["exec", &pattern, "-c", "insert into marks values (1)", "--retries", "0", "--exclude", exclude])
            .exits(1);
        proxy.refuse_new_connections(false);
        user.run(&["execution", "retry", "last"]).exits(code);
        assert_eq!(late.marks(), marks);
    }
}
