//! Lock timeouts, which each engine sets in its own way, and what SQL Server is sent.

use std::sync::Mutex;

use sqlfleet_testkit::{Mariadb, MssqlPeer, Postgres, Reply, Sqlite, wait_until};

use super::MARK;
use crate::harness::{Tenants, User};

/// `release` ends what keeps the table locked.
fn is_retried_until_the_lock_is_free(tenants: &Tenants, release: impl FnOnce()) {
    let user = User::new();
    user.run(&["execution", "list"]).ok();
    let exec = user.start(&["exec", &tenants.all, "-c", MARK, "--lock-timeout", "20ms", "--retries", "5"]);
    wait_until("it waits for a retry", || user.run(&["execution", "show", "last"]).out.contains("WaitingForRetry"));
    release();
    exec.finish().ok();
    let attempt = &user.targets()[0]["earlier_attempts"][0];
    let time = |key: &str| attempt[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(attempt["error"]["cause"], "locked");
    assert!(time("end_time").duration_since(time("start_time")).as_secs() < 4, "{attempt}");
    assert_eq!(tenants.marks(), ["1"]);
}

#[test]
fn a_lock_timeout_is_retried_on_postgres() {
    let tenants = Tenants::new(Postgres::shared(), 1);
    let mut client = Postgres::shared().client(&tenants.names[0]);
    client.batch_execute("begin; lock table marks").unwrap();
    is_retried_until_the_lock_is_free(&tenants, || drop(client));
}

#[test]
fn a_lock_timeout_is_retried_on_sqlite() {
    let server = Sqlite::own();
    let tenants = Tenants::new(&server, 1);
    let client = server.client(&tenants.names[0]);
    client.execute_batch("begin immediate").unwrap();
    is_retried_until_the_lock_is_free(&tenants, || drop(client));
}

#[test]
fn a_lock_timeout_is_retried_on_mysql() {
    let (holder, tenants) = (User::new(), Tenants::new(Mariadb::shared(), 1));
    let lock = holder.start(&["exec", &tenants.all, "-c", &format!("begin; {MARK}; select sleep(60); rollback")]);
    wait_until("the row is locked", || Mariadb::shared().is_asleep(&tenants.prefix));
    is_retried_until_the_lock_is_free(&tenants, || {
        lock.signal("INT");
        lock.finish().exits(130);
    });
}

#[test]
fn sql_server_gets_the_lock_timeout_and_no_script_that_hides_its_counts() {
    let (user, peer) = (User::new(), MssqlPeer::start(|request| request.has(MARK).then(|| Reply::new().inserted(1))));
    user.run(&["exec", &peer.target("app"), "-c", MARK, "--lock-timeout", "1500ms"]).ok();
    assert_eq!(peer.requests(|request| request.has("set lock_timeout 1500;")).len(), 1);
    let hiding = format!("set nocount on; {MARK}");
    user.run(&["exec", &peer.target("app"), "-c", &hiding, "--mode", "backfill"]).exits(2).says("SET NOCOUNT hides");
}

#[test]
fn sql_server_commits_each_round_and_rolls_back_one_that_is_too_large() {
    let counts = Mutex::new(vec![2, 1, 0, 9].into_iter());
    let peer = MssqlPeer::start(move |request| {
        Some(match () {
            () if request.has(MARK) => Reply::new().inserted(counts.lock().unwrap().next()?),
            () if request.has("implicit_transactions on") => Reply::new().began(),
            () if request.has("select @@trancount") => Reply::new().rows(&[&["2"]]),
            () if request.has("commit; commit") => Reply::new().committed(),
            () if request.has("> 0 rollback") => Reply::new().rolled_back(),
            () if request.has("'Exclusive'") => Reply::new().rows(&[&["free"]]),
            () => return None,
        })
    });
    let user = User::new();
    let backfill = || user.run(&["exec", &peer.target("app"), "-c", MARK, "--mode", "backfill", "--max-rows", "5"]);
    backfill().ok().says("3 rows done");
    backfill().exits(1).says("changed 9 rows");
    assert_eq!(user.outcomes(), ["Failed none 1"]);
    assert_eq!(peer.requests(|request| request.has("commit; commit")).len(), 3);
}
