use serde_json::json;
use sqlfleet_testkit::{Postgres, output_of, wait_until};

use super::set_up;
use crate::harness::Tenants;

const SCHEMA: &str = r#"
    create schema "odd schema";
    create type mood as enum ('ok', 'it''s; fine');
    create table "odd schema".items (id serial primary key, name text, mood mood, data bytea, tags text[], price numeric);
    insert into "odd schema".items (name, mood, data, tags, price) values
        (E'tab\t; line\n\\. $(step_id) żółć', 'it''s; fine', '\x00ff', '{a,"b c"}', 12345678901234567890.123456789),
        ('\.', null, null, null, null), ('', 'ok', '', '{}', 'NaN');
    insert into "odd schema".items (name) select md5(n::text) from generate_series(1, 5000) n;
    create function touch() returns trigger language plpgsql as $$ begin new.name := $q$;$q$; return new; end $$;
    create trigger touch before update on "odd schema".items for each row execute function touch();
    create function sign_of(n int) returns int language sql
        begin atomic select case when n < 0 then -1 else 1 end; end;
    create view cheap as select * from "odd schema".items where price < 5;
    create rule keep as on delete to cheap do instead (select 1; select 2);
    comment on view cheap is 'a; b -- c';
    select lo_from_bytea(4242, '\x0102')"#;

fn dump(database: &str) -> String {
    output_of(Postgres::shared().program("pg_dump").arg(database))
}

#[test]
fn a_real_dump_loads_into_20_databases_and_dumps_back_the_same() {
    let ((user, tenants), model) = (set_up(20), Tenants::new(Postgres::shared(), 1));
    model.sql(0, SCHEMA);
    let original = dump(&model.names[0]);
    assert!(original.contains("FROM stdin;"));
    user.exec(&tenants.all, "drop table marks").ok();
    user.run(&["exec", &tenants.all, "-f", user.write("dump.sql", &original)]).ok();
    // The key of \restrict is random.
    let stable = |dump: &str| dump.lines().filter(|line| !line.contains("restrict ")).collect::<Vec<_>>().join("\n");
    tenants.names.iter().for_each(|name| assert!(stable(&dump(name)) == stable(&original), "{name} differs"));
}

#[test]
fn a_dump_in_another_encoding_keeps_its_text() {
    let (user, tenants) = set_up(1);
    let dump = b"SET client_encoding = 'LATIN1';\ncreate table t (a text);\nCOPY t FROM stdin;\ncaf\xe9\n\\.\n";
    user.run(&["exec", &tenants.all, "-f", user.write("dump.sql", dump), "--encoding", "latin1"]).ok();
    assert_eq!(tenants.sql(0, "table t"), ["café"]);
}

#[test]
fn bad_copy_data_fails_with_its_line() {
    let (user, tenants) = set_up(1);
    let rows: String = (1..200_000).map(|n| if n == 3 { "x\n".to_owned() } else { format!("{n}\n") }).collect();
    user.run(&["exec", &tenants.all, "-f", user.write("a.sql", format!("\ncopy marks from stdin;\n{rows}\\.\n"))])
        .exits(1);
    assert_eq!((user.outcomes()[0].as_str(), &user.error()["line"]), ("Failed none 1", &json!(2)));
    assert!(user.error()["message"].as_str().unwrap().contains("COPY marks, line 3"));
}

#[test]
fn statements_that_cannot_run_in_a_transaction_run_as_is() {
    let (user, tenants) = set_up(2);
    user.exec(
        &tenants.all,
        "create index concurrently a on marks (n); create index concurrently b on marks (n); vacuum",
    )
    .ok();
    assert_eq!(
        tenants.sql(1, "select count(*) from pg_index where indrelid = 'marks'::regclass and indisvalid"),
        ["3"]
    );
}

#[test]
fn an_invalid_index_is_no_success() {
    let (user, tenants) = set_up(1);
    let mut writer = Postgres::shared().client(&tenants.names[0]);
    writer.batch_execute("begin; insert into marks values (1)").unwrap();
    let build = "create index concurrently if not exists \"By n\" on public.marks (n)";
    user.run(&["exec", &tenants.all, "-c", build, "--mode", "idempotent", "--timeout", "2s"]).exits(1);
    assert_eq!(user.outcomes(), ["TimedOut partial 1"]);
    writer.batch_execute("commit").unwrap();
    user.run(&["execution", "retry", "last"]).exits(1).says("is invalid").says("DROP INDEX");
    tenants.sql(0, "drop index \"By n\"");
    user.run(&["execution", "retry", "last"]).ok();
    user.exec(&tenants.all, build).ok();
}

#[test]
fn history_holds_notices_in_order_and_the_error_with_its_line() {
    let (user, tenants) = set_up(1);
    let script =
        "insert into marks values (1), (2);\ndo $$ begin raise notice 'a'; raise warning 'b'; raise 'c'; end $$";
    user.exec(&tenants.all, script).exits(1);
    let target = user.targets().remove(0);
    assert_eq!(
        (&target["messages"], &target["row_counts"]),
        (&json!(["NOTICE: a", "WARNING: b"]), &json!([{"line": 1, "rows": 2}]))
    );
    assert_eq!(
        json!([target["error"]["code"], target["error"]["line"], target["effect"]]),
        json!(["P0001", 2, "partial"])
    );
    user.exec(&tenants.all, "select 1;\nselect 'żółć 東京 東京 東京',\n\n  nope").exits(1);
    assert_eq!(user.error()["line"], 4);
}

#[test]
fn a_procedure_that_may_have_committed_is_unknown() {
    let (user, tenants) = set_up(1);
    user.exec(&tenants.all, "do $$ begin insert into marks values (1); commit; raise sqlstate '40001'; end $$")
        .exits(1);
    assert_eq!((user.outcomes()[0].as_str(), tenants.marks()[0].as_str()), ("Failed unknown 1", "1"));
}

#[test]
fn a_constraint_that_fails_at_commit_fails_the_target() {
    let (user, tenants) = set_up(1);
    tenants.sql(0, "create table child (n int references marks deferrable initially deferred)");
    user.exec(&tenants.all, "begin; insert into child values (1); commit").exits(1);
    assert_eq!(user.outcomes(), ["Failed none 1"]);
}

#[test]
fn a_query_cannot_undo_its_guard() {
    let (user, tenants) = set_up(1);
    for script in [
        "select set_config('transaction_read_only', 'off', true); insert into marks values (1)",
        "select set_config('transaction_read_only', null, true); insert into marks values (1)",
        "do $$ begin reset transaction_read_only; insert into marks values (1); end $$",
    ] {
        user.query(&tenants.all, script).exits(2).says("read-only");
    }
    assert_eq!(
        user.query(&tenants.all, "select current_setting('transaction_read_only')").ok().out.matches(",on").count(),
        1
    );
    for script in [
        "do $$ begin commit; insert into marks values (1); end $$",
        "with added as (insert into marks values (1) returning n) select * from added",
    ] {
        user.query(&tenants.all, script).exits(1);
    }
    user.exec(&tenants.all, "insert into marks values (1);\n\\connect postgres")
        .exits(2)
        .says("line 2")
        .says("one database");
    assert_eq!(tenants.marks(), [""]);
}

#[test]
fn a_script_that_swallows_the_cancel_is_ended_all_the_same() {
    let (user, tenants) = set_up(1);
    let stubborn =
        "do $$ begin loop begin perform pg_sleep(600); exception when query_canceled then null; end; end loop; end $$";
    user.run(&["exec", &tenants.all, "-c", stubborn, "--timeout", "1s"]).exits(1).says("timed out");
    assert_eq!(tenants.sessions(), 0);
}

#[test]
fn the_server_ends_a_killed_commands_statement() {
    let (user, tenants) = set_up(1);
    let running = user.start(&["exec", &tenants.all, "-c", "insert into marks select 1 from pg_sleep(600)"]);
    let sleeping =
        format!("select from pg_stat_activity where wait_event = 'PgSleep' and datname = '{}'", tenants.names[0]);
    wait_until("the statement runs", || !tenants.server.sql("postgres", &sleeping).is_empty());
    running.signal("KILL");
    wait_until("the session has gone", || tenants.sessions() == 0);
    assert_eq!(tenants.marks(), [""]);
}
