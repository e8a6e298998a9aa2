use sqlfleet_testkit::Postgres;

use crate::conformance::exactly_once::{self, NEXT_MARK, once, receipts};
use crate::harness::{Tenants, User};

#[test]
fn a_lost_commit_is_settled_by_the_receipt() {
    let server = Postgres::shared();
    exactly_once::a_lost_commit_is_settled_by_the_receipt(server, server.port, b"commit\0");
}

#[test]
fn nothing_commits_when_a_procedure_tries_or_a_deferred_check_fails() {
    let (user, tenants) = (User::new(), Tenants::new(Postgres::shared(), 1));
    tenants.sql(0, &format!("create procedure p() language plpgsql as $$ begin {NEXT_MARK}; commit; end $$"));
    let deferred = "create table d (n int unique deferrable initially deferred); insert into d values (1), (1)";
    for statement in ["call p()", deferred, "delete from sqlfleet_receipts"] {
        once(&user, &tenants.all, &format!("{NEXT_MARK}; {statement}")).exits(1);
        assert_eq!(user.outcomes(), ["Failed none 1"]);
    }
    assert_eq!((tenants.marks(), receipts(&tenants).len()), (vec![String::new()], 0));
}

#[test]
fn the_scripts_settings_do_not_break_the_seal() {
    let (user, tenants) = (User::new(), Tenants::new(Postgres::shared(), 1));
    for setting in ["search_path = ''", "role pg_monitor", "session authorization pg_monitor", "names 'latin1'"] {
        once(&user, &tenants.all, &format!("{NEXT_MARK}; set {setting}")).ok();
    }
    assert_eq!(tenants.marks(), ["1,2,3,4"]);
    assert_eq!(receipts(&tenants), ["1"; 4]);
}
