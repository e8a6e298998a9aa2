use sqlfleet_testkit::SqlServer;

use crate::conformance::exactly_once::{NEXT_MARK, once, retry};
use crate::harness::{Tenants, User};

fn with_procedure(body: &str) -> (User, Tenants<'static>) {
    let (user, tenants) = (User::new(), Tenants::new(SqlServer::named(), 1));
    tenants.sql(0, &format!("create procedure p as begin {body}; end"));
    (user, tenants)
}

#[test]
#[ignore = "needs SQLFLEET_TEST_MSSQL_URL"]
fn a_procedures_own_transaction_nests() {
    let (user, tenants) = with_procedure(&format!("begin transaction; {NEXT_MARK}; commit"));
    once(&user, &tenants.all, "exec p\nGO\nselect 1 / 0").exits(1);
    assert_eq!(user.outcomes(), ["Failed none 1"]);
    once(&user, &tenants.all, "exec p; set nocount on; set rowcount 1").ok();
    assert_eq!(tenants.marks(), ["1"]);
}

#[test]
#[ignore = "needs SQLFLEET_TEST_MSSQL_URL"]
fn a_stray_commit_commits_nothing() {
    let (user, tenants) = with_procedure("commit");
    once(&user, &tenants.all, &format!("{NEXT_MARK}; exec p")).exits(1);
    assert_eq!((user.outcomes(), tenants.marks()), (vec!["Failed none 1".into()], vec![String::new()]));
}

#[test]
#[ignore = "needs SQLFLEET_TEST_MSSQL_URL"]
fn a_procedure_that_ends_the_transaction_is_never_repeated() {
    let reopen = "begin transaction; begin transaction";
    for (body, effect) in [
        (format!("commit; commit; {reopen}"), "partial"),
        (format!("rollback; begin transaction; {NEXT_MARK}; while @@trancount > 0 commit; {reopen}"), "unknown"),
    ] {
        let (user, tenants) = with_procedure(&body);
        once(&user, &tenants.all, &format!("{NEXT_MARK}; exec p")).exits(1);
        assert_eq!(user.outcomes(), [format!("Failed {effect} 1")], "{body}");
        retry(&user).exits(1).says("left its receipt open");
        assert_eq!(tenants.marks(), ["1"]);
    }
}
