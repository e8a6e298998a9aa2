//! Batches, procedure calls and prepared statements, with their types.

use mssql_tds::connection::tds_client::PreparedStatement;
use mssql_tds::datatypes::column_values::{SqlDate, SqlDateTime, SqlDateTime2, SqlDateTimeOffset, SqlTime};
use mssql_tds::datatypes::sql_string::SqlString;
use mssql_tds::datatypes::sqltypes::SqlType;
use mssql_tds::message::parameters::rpc_parameters::{RpcParameter, StatusFlags};
use sqlfleet_testkit::{MssqlClient, Rows};

use super::{Tds, assert_fails, job_names};
use crate::harness::User;

fn text(text: &str) -> SqlType {
    SqlType::NVarcharMax(Some(SqlString::from_utf8_string(text.to_owned())))
}

fn named(name: &str, value: SqlType) -> RpcParameter {
    RpcParameter::new(Some(name.to_owned()), StatusFlags::NONE, value)
}

fn output(name: &str, value: SqlType) -> RpcParameter {
    RpcParameter::new(Some(name.to_owned()), StatusFlags::BY_REF_VALUE, value)
}

fn execute(client: &mut MssqlClient, sql: &str, arguments: Vec<RpcParameter>) -> Rows {
    client.ask(async |client| client.execute_sp_executesql(sql.to_owned(), arguments, ()).await)
}

#[test]
fn a_batch_gives_typed_results_messages_and_errors_with_their_lines() {
    let owner = User::new();
    let tds = Tds::start(&owner);
    let mut client = tds.client("reader");
    let id = "0e984725-c51c-4bf4-9960-e1c80e27aba0";
    let sql = format!(
        "select cast(1 as bit), -2, cast(3 as bigint) * 2000000000, cast(0.5 as float), N'é🦀', '', null,
                cast('{id}' as uniqueidentifier);
         print N'between';
         select cast('9999-12-31 23:59:59.9999999' as datetime2)"
    );
    let last = SqlDateTime2 { days: 3_652_058, time: SqlTime { time_nanoseconds: 863_999_999_999, scale: 7 } };
    let rows = [format!("Bit(true)|-2|6000000000|Float(0.5)|é🦀||NULL|{id}"), format!("DateTime2({last:?})")];
    assert_eq!(client.sql(&sql).unwrap(), rows);
    assert_eq!(Vec::from_iter(client.0.take_info_messages().into_iter().map(|info| info.message)), ["between"]);

    assert_fails(client.sql("print 1\n\nselect 1 / 0"), "line 3");
    assert_fails(client.sql(&format!("select {}1{}", "(".repeat(100_000), ")".repeat(100_000))), "nest");
    assert_eq!(client.sql(&format!("select {}1{}", "(".repeat(40), ")".repeat(40))).unwrap(), ["1"]);
    client.sql("print replicate(cast(N'🦀' as nvarchar(max)), 40000)").unwrap();
    assert_eq!(client.0.take_info_messages()[0].message, "🦀".repeat(15_000));
}

#[test]
fn parameters_keep_their_values() {
    let owner = User::new();
    let tds = Tds::start(&owner);
    let mut client = tds.client("editor");
    let noon = SqlDateTime2 { days: 738_885, time: SqlTime { time_nanoseconds: 432_000_000_001, scale: 7 } };
    let moments = [
        (SqlType::DateTime2(Some(noon.clone())), "2024-01-01 12:00:00.0000001"),
        (
            SqlType::DateTimeOffset(Some(SqlDateTimeOffset { datetime2: noon, offset: 330 })),
            "2024-01-01 12:00:00.0000001",
        ),
        (SqlType::DateTime(Some(SqlDateTime { days: 1, time: 450 })), "1900-01-02 00:00:01.5000000"),
        (SqlType::Date(Some(SqlDate::create(738_885).unwrap())), "2024-01-01 00:00:00.0000000"),
    ];
    for (moment, expected) in moments {
        let sql = "select convert(nvarchar(30), cast(@p as datetime2), 121)";
        assert_eq!(execute(&mut client, sql, vec![named("@p", moment)]).unwrap(), [expected]);
    }
    let (id, long) = (uuid::Uuid::new_v4(), "'; drop 🦀 --".repeat(100_000));
    let values = [
        (SqlType::TinyInt(Some(255)), "255".to_owned()),
        (SqlType::BigInt(Some(i64::MIN)), i64::MIN.to_string()),
        (SqlType::Int(None), "NULL".to_owned()),
        (SqlType::Bit(Some(false)), "Bit(false)".to_owned()),
        (SqlType::Float(Some(0.1)), "Float(0.1)".to_owned()),
        (SqlType::Uuid(Some(id)), id.to_string()),
        (text(""), String::new()),
        (text(&long), long),
    ];
    for (value, expected) in values {
        assert!(execute(&mut client, "select @p", vec![named("@p", value)]).unwrap() == [expected]);
    }
    let binary = named("@p", SqlType::VarBinaryMax(Some(vec![1])));
    assert_fails(execute(&mut client, "select @p", vec![binary]), "(@p) is binary");

    execute(
        &mut client,
        "set @n = @n + @by",
        vec![named("@by", SqlType::Int(Some(2))), output("@n", SqlType::Int(Some(5)))],
    )
    .unwrap();
    assert_eq!(client.outputs(), ["@n=7"]);
}

#[test]
fn a_procedure_is_called_by_name_and_gives_its_outputs() {
    let owner = User::new();
    let tds = Tds::start(&owner);
    let mut client = tds.client("editor");
    let add = |client: &mut MssqlClient| {
        let positional = vec![RpcParameter::new(None, StatusFlags::NONE, text("j"))];
        let default =
            RpcParameter::new(Some("@schedule_interval_count".into()), StatusFlags::DEFAULT_VALUE, SqlType::Int(None));
        let named = vec![output("@job_id", SqlType::Uuid(None)), default, named("@description", text("it's é"))];
        let name = "[jobs].[sp_add_job]".to_owned();
        client.ask(async |client| client.execute_stored_procedure(name, Some(positional), Some(named), ()).await)
    };
    add(&mut client).unwrap();
    let (outputs, status) = (client.outputs(), client.0.get_return_status());
    let saved = client.sql("select '@job_id=' + lower(job_id) from jobs.jobs where description = N'it''s é'").unwrap();
    assert_eq!((outputs, status), (saved, Some(0)));
    assert_fails(add(&mut client), "50000");
    assert_fails(
        client.ask(async |client| client.execute_stored_procedure("sp_who".into(), None, None, ()).await),
        "sp_who",
    );
    assert_eq!(job_names(&mut client).unwrap(), ["j"]);
}

#[test]
fn a_prepared_statement_runs_again_with_other_values() {
    let owner = User::new();
    let tds = Tds::start(&owner);
    let mut client = tds.client("editor");
    let mut statement =
        PreparedStatement::new("exec jobs.sp_add_job @name; set @length = len(@name); select upper(@name)");
    let arguments = |name| vec![named("@name", text(name)), output("@length", SqlType::Int(None))];
    for name in ["a", "bb"] {
        let rows =
            client.ask(async |client| client.execute_prepared(&mut statement, arguments(name), &mut None, ()).await);
        assert_eq!(
            (rows.unwrap(), client.outputs()),
            (vec![name.to_uppercase()], vec![format!("@length={}", name.len())])
        );
    }
    let id = statement.id().unwrap();
    client.ask(async |client| client.unprepare(id, ()).await).unwrap();

    let mut statement = PreparedStatement::new("exec jobs.sp_add_job @P1");
    let rows = ["c", "d", "e"].map(|name| vec![named("@P1", text(name))]).into_iter().enumerate().map(Ok);
    client.ask(async |client| client.execute_prepared_batch(&mut statement, rows, &mut None, ()).await).unwrap();
    assert_eq!(job_names(&mut client).unwrap(), ["a", "bb", "c", "d", "e"]);
    let released = Some(vec![RpcParameter::new(None, StatusFlags::NONE, SqlType::Int(Some(1)))]);
    let answer =
        client.ask(async |client| client.execute_stored_procedure("sp_execute".into(), released, None, ()).await);
    assert_fails(answer, "prepare it again");
}

#[test]
fn pymssql_gets_typed_rows_outputs_and_the_truth_about_transactions() {
    let owner = User::new();
    let tds = Tds::start(&owner);
    assert_eq!(tds.python("with_pymssql.py", &tds.api.token("editor"), &[]).ok().out, "committed kept unsaid\n");
}
