use sqlfleet_testkit::{Mariadb, Proxy};

use super::set_up;
use crate::conformance::exactly_once::{self, NEXT_MARK, once, receipts, retry};

#[test]
fn a_lost_commit_is_settled_by_the_receipt() {
    let server = Mariadb::shared();
    exactly_once::a_lost_commit_is_settled_by_the_receipt(server, server.port, b"\x03commit");
}

fn procedure(body: &str) -> String {
    format!("delimiter //\ncreate procedure p() begin {body}; end//")
}

#[test]
fn a_procedure_that_ends_the_transaction_is_noticed_and_never_repeated() {
    for (body, effect, marks) in [
        ("commit".to_owned(), "partial", "1"),
        (format!("start transaction; {NEXT_MARK}"), "partial", "1"),
        ("create table t (n int); select * from absent".to_owned(), "partial", "1"),
        (format!("rollback; {NEXT_MARK}"), "unknown", ""),
        (format!("rollback; {NEXT_MARK}; commit"), "unknown", "1"),
    ] {
        let (user, tenants) = set_up(1);
        user.exec(&tenants.all, &procedure(&body)).ok();
        once(&user, &tenants.all, &format!("{NEXT_MARK};\ncall p();\n{NEXT_MARK}")).exits(1).says("line 2");
        assert_eq!(user.outcomes(), [format!("Failed {effect} 1")], "{body}");
        retry(&user).exits(1).says("left its receipt open");
        assert_eq!((tenants.marks(), receipts(&tenants)), (vec![marks.into()], vec!["0".into()]), "{body}");
    }
}

#[test]
fn a_procedure_that_keeps_to_the_transaction_is_covered() {
    let (user, tenants) = set_up(1);
    user.exec(&tenants.all, &procedure(NEXT_MARK)).ok();
    once(&user, &tenants.all, "call p(); call absent()").exits(1);
    assert_eq!(user.outcomes(), ["Failed none 1"]);
    let settings = "set names latin1, sql_select_limit = 0, completion_type = 2, sql_mode = 'ANSI'";
    once(&user, &tenants.all, &format!("call p(); {settings}")).ok();
    assert_eq!(tenants.marks(), ["1"]);
}

#[test]
fn a_write_that_cannot_roll_back_is_never_repeated() {
    let (user, tenants) = set_up(1);
    tenants.sql(0, "create table log (n int unique) engine = MyISAM");
    let logged = || tenants.sql(0, "select n from log order by n").join(",");
    once(&user, &tenants.all, &format!("{NEXT_MARK}; select * from absent")).exits(1);
    assert_eq!((user.outcomes(), receipts(&tenants).len()), (vec!["Failed none 1".into()], 0));
    once(&user, &tenants.all, "insert into log values (1)").ok();
    for script in ["insert into log values (2); select * from absent", "insert into log values (3), (1)"] {
        once(&user, &tenants.all, script).exits(1);
        assert_eq!(user.outcomes(), ["Failed partial 1"]);
        retry(&user).exits(1).says("left its receipt open");
    }

    let proxy = Proxy::to(Mariadb::shared().port);
    proxy.cut_after(b"select 77");
    let target = Mariadb::target_through(proxy.port, &tenants.names[0]);
    once(&user, &target, "insert into log select max(n) + 1 from log; select 77").exits(1).says("receipt open");
    assert_eq!((user.outcomes(), logged()), (vec!["Failed unknown 2".into()], "1,2,3,4".into()));

    tenants.sql(0, "alter table sqlfleet_receipts engine = MyISAM");
    once(&user, &tenants.all, NEXT_MARK).exits(1).says("ENGINE = InnoDB");
    assert_eq!(tenants.marks(), [""]);
}
