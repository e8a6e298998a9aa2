//! What only SQL Server announces, against a scripted peer.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use sqlfleet_testkit::{MssqlPeer, Reply};

use crate::conformance::exactly_once::once;
use crate::harness::User;

const SCRIPT: &str = "exec work";

/// It has a table of receipts, answers the script so, and hangs up on a commit that it has carried out.
fn peer(to_script: Reply, receipt_after_rollback: Option<&'static str>) -> MssqlPeer {
    let (is_sealed, has_committed) = (AtomicBool::new(false), AtomicBool::new(false));
    let value = |text| Reply::new().rows(&[&[text]]);
    MssqlPeer::start(move |request| {
        is_sealed.fetch_or(request.has("set is_sealed = 1"), SeqCst);
        Some(match () {
            () if request.has(SCRIPT) => to_script.clone(),
            () if request.has("select count(*)") => value("0"),
            () if request.has("implicit_transactions on") => Reply::new().began(),
            () if request.has("insert into") && has_committed.load(SeqCst) => Reply::new().error(2627, 14, "duplicate"),
            () if request.has("select @@trancount") => value("2"),
            () if request.has("select is_sealed") && is_sealed.load(SeqCst) => value("1"),
            () if request.has("select is_sealed") => value(receipt_after_rollback?),
            () if request.has("commit; commit") && !has_committed.swap(true, SeqCst) => Reply::HangUp,
            () if request.has("> 0 rollback") => Reply::new().rolled_back(),
            () if request.has("'Exclusive'") => value("free"),
            () => return None,
        })
    })
}

#[test]
fn a_lost_commit_is_settled_by_the_receipt() {
    let (user, peer) = (User::new(), peer(Reply::new().inserted(1), None));
    once(&user, &peer.target("app"), SCRIPT).ok();
    assert_eq!(
        (user.outcomes(), peer.requests(|request| request.has(SCRIPT)).len()),
        (vec!["Succeeded applied 2".into()], 1)
    );
}

#[test]
fn only_an_errors_own_rollback_leaves_no_receipt() {
    let fails = |reply: Reply| reply.error(245, 16, "conversion failed");
    for (reply, receipt, effect, inserts) in [
        (fails(Reply::new().rolled_back()), None, "none", 1),
        (Reply::new().committed().began(), Some("0"), "partial", 1),
        (Reply::new().rolled_back().began(), None, "unknown", 2),
        (fails(Reply::new().rolled_back().began().committed()), None, "unknown", 2),
    ] {
        let (user, peer) = (User::new(), peer(reply, receipt));
        once(&user, &peer.target("app"), SCRIPT).exits(1);
        assert_eq!(user.outcomes(), [format!("Failed {effect} 1")]);
        assert_eq!(peer.requests(|request| request.has("insert into")).len(), inserts);
    }
}
