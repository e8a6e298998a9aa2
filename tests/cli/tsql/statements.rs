//! Control flow, errors, calls and transactions.

use crate::harness::User;

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let user = User::new();
    let wrong = cases.iter().map(|(script, expected)| (script, expected, user.transcript(script)));
    let wrong = Vec::from_iter(wrong.filter(|(_, expected, printed)| *expected != printed));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

pub const FLOW: &[(&str, &str)] = &[
    (
        "DECLARE @i int = 0 WHILE 1 = 1 BEGIN SET @i += 1 IF @i = 2 CONTINUE IF @i > 3 BREAK PRINT @i END PRINT 'e'",
        "1 3 e",
    ),
    ("IF 1 = 2 PRINT 'a' ELSE IF NULL = NULL PRINT 'b'; ELSE PRINT 'c' PRINT 'd'", "c d"),
    ("IF 1 = 1 IF 1 = 2 PRINT 'a' ELSE PRINT 'b' ELSE PRINT 'c'", "b"),
    ("GOTO out PRINT 'a' out: PRINT 'b' RETURN PRINT 'c'\nGO\nPRINT 'd'\ngo 2", "b d d"),
    ("/* a /* b */ GO\n*/ PRINT 'it''s -- x' -- PRINT 2", "it's -- x"),
    ("DECLARE @s varchar(3) = 'abcd', @t AS nvarchar = 'xy' PRINT @S + @t", "abcx"),
    (
        "DECLARE @a int = 1 SELECT @a = 2 WHERE 1 = 0 PRINT @@ROWCOUNT PRINT @a SET @a = (SELECT 2 WHERE 1 = 0) PRINT ISNULL(@a, 9)",
        "0 1 9",
    ),
    ("DECLARE @s varchar(9) = '' SELECT @s += n FROM (SELECT 'b' n UNION SELECT 'a') t ORDER BY n PRINT @s", "ab"),
    ("USE [my jobs] EXEC ('USE other') PRINT DB_NAME()", "my jobs"),
    ("SET QUOTED_IDENTIFIER OFF\nGO\nPRINT \"a\"\"b\"", "a\"b"),
    (":setvar who \"a b\"\nPRINT '$(who) $(job_name)'", "a b $(job_name)"),
    (
        "DECLARE @n int = 1 DECLARE c CURSOR FAST_FORWARD FOR SELECT @n UNION ALL SELECT 5 ORDER BY 1 SET @n = 9 OPEN c \
         FETCH c INTO @n WHILE @@FETCH_STATUS = 0 BEGIN PRINT @n FETCH NEXT FROM c INTO @n END CLOSE c DEALLOCATE c OPEN c",
        "1 5 16916@1",
    ),
];

#[test]
fn statements_need_no_semicolons_and_flow_as_in_sql_server() {
    check(FLOW);
}

pub const ERRORS: &[(&str, &str)] = &[
    ("PRINT 1\nPRINT 1 / 0\nPRINT @@ERROR PRINT @@ERROR", "1 8134@2 8134 0"),
    ("PRINT CAST('x' AS int) PRINT 1\nGO\nPRINT 2", "245@1 2"),
    ("IF 1 / 0 = 1 PRINT 'a' ELSE PRINT 'b' PRINT 'c'", "8134@1 c"),
    ("SET XACT_ABORT ON RAISERROR ('r', 16, 1) PRINT 1 / 0 PRINT 2", "50000@1 8134@1"),
    ("RAISERROR ('%d%% of %s', 10, 1, 5, 'x') WITH NOWAIT; THROW 51000, 'stop', 1 PRINT 1", "5% of x 51000@1"),
    (
        "BEGIN TRY BEGIN TRY\nEXEC jobs.sp_delete_job 'absent' PRINT 'a' END TRY BEGIN CATCH PRINT ERROR_LINE(); THROW END CATCH \
         END TRY BEGIN CATCH PRINT ERROR_NUMBER() END CATCH PRINT ISNULL(ERROR_NUMBER(), 0)",
        "2 50000 0",
    ),
    ("BEGIN TRY EXEC ('PRINT 1 / 0 PRINT 1') END TRY BEGIN CATCH PRINT 'caught' END CATCH", "caught"),
    ("\nEXEC ('\n\nPRINT 1 / 0 PRINT 1') EXEC ('\nDROP TABLE t') PRINT 2", "8134@2 1 40517@4 2"),
];

#[test]
fn an_error_ends_what_it_ends_in_sql_server() {
    check(ERRORS);
}

#[test]
fn arguments_go_by_position_or_name_and_come_back() {
    check(&[
        (
            "DECLARE @id varchar(36), @rc int = 9 EXEC @rc = jobdb.[jobs].SP_ADD_JOB one, DEFAULT, @job_id = @id OUT, @enabled = 'false' \
             PRINT @rc IF @id = (SELECT job_id FROM jobs.jobs) PRINT 'same' EXEC @rc = jobs.sp_add_job 'ONE' PRINT @rc",
            "0 same 50000@1 1",
        ),
        ("jobs.sp_add_job 'two', @enabled = 'perhaps'", "8114@1"),
        (
            "DECLARE @n int = 2 EXEC sp_executesql N'SET @out = @out * @by', N'@by int, @out int OUTPUT', 21, @out = @n OUTPUT PRINT @n",
            "42",
        ),
        ("EXEC sys.sp_executesql N'PRINT @a', N'@a int'", "201@1"),
    ]);
}

#[test]
fn what_drivers_send_on_connecting_is_accepted() {
    let script = "SET ARITHABORT ON;SET CONCAT_NULL_YIELDS_NULL ON;SET ANSI_NULLS ON;SET ANSI_NULL_DFLT_ON ON;SET ANSI_PADDING ON;
        SET ANSI_WARNINGS ON;SET CURSOR_CLOSE_ON_COMMIT ON;SET QUOTED_IDENTIFIER ON;SET TEXTSIZE 2147483647; SET LOCK_TIMEOUT -1
        set transaction isolation level read committed set implicit_transactions off SET ROWCOUNT 0 SET LANGUAGE N'us_english'
        SET NOCOUNT, XACT_ABORT ON SET NOEXEC, PARSEONLY, FMTONLY OFF SET STATISTICS IO, TIME OFF IF @@TRANCOUNT > 0 COMMIT TRAN
        select @@spid spid, @@max_precision, SERVERPROPERTY('EngineEdition'), LEFT(@@VERSION, 8)";
    assert_eq!(User::new().rows(script), ["51,38,5,sqlfleet"]);
}

#[test]
fn what_is_unsupported_is_refused_by_its_line_and_nothing_runs() {
    let user = User::new();
    for (statement, words) in [
        ("CREATE LOGIN x WITH PASSWORD = 'hunter2'", "CREATE LOGIN does not run in the job database"),
        ("GRANT ALTER ON SCHEMA::dbo TO x", "meant for the targets"),
        ("DELETE FROM jobs.jobs", "DELETE does not run"),
        ("EXEC msdb.dbo.sp_add_job 'x'", "jobs.sp_add_job"),
        ("EXEC jobs.sp_add_job @name = 'x'", "no parameter @name"),
        ("EXEC jobs.sp_add_job @description = 'x'", "expects the parameter @job_name"),
        ("EXEC jobs.sp_add_job @job_name = 'x', 'y'", "all need theirs"),
        ("EXEC jobs.sp_add_job 'x' + 'y'", "SET a variable"),
        ("EXEC jobs.sp_add_job 'x' @enabled = 1", "found `@enabled`"),
        ("CREATE DATABASE SCOPED CREDENTIAL c WITH IDENTITY = 'u' 'hunter2'", "found a string"),
        ("SELECT * FROM jobs.jobs LIMIT 1", "TOP"),
        ("SELECT TOP 5 PERCENT * FROM jobs.jobs", "PERCENT"),
        ("SELECT * INTO #t FROM jobs.jobs", "INTO"),
        ("SELECT 1 EXCEPT SELECT 1", "NOT EXISTS"),
        ("SELECT 6 & 3", "`&`"),
        ("SELECT job_name, COUNT(*) FROM jobs.jobs", "GROUP BY"),
        ("SELECT * FROM jobs.jobs WHERE enabled", "no condition"),
        ("SELECT * FROM jobs.jobs WHERE job_name = \"x\"", "single quotes"),
        ("SELECT job_id FROM jobs.jobs, jobs.jobsteps", "several sources"),
        ("PRINT SOUNDEX('a')", "SOUNDEX"),
        ("PRINT @earlier", "until the next GO"),
        ("DECLARE @t TABLE (n int)", "TABLE"),
        ("SET ANSI_NULLS OFF", "ANSI_NULLS OFF"),
        ("SET ROWCOUNT 5", "ROWCOUNT"),
        ("SET NOEXEC ON", "NOEXEC"),
        ("SET DATEFORMAT dmy", "DATEFORMAT"),
        ("SAVE TRANSACTION s", "rolled back"),
        ("IF 1 = 2; PRINT 1", "a statement"),
        ("GOTO nowhere", "no label"),
        ("PRINT 'open", "never closed"),
        ("PRINT '$(Password)'", "$(Password) has no value"),
        ("SELECT COUNT(*) FROM jobs.jobs GROUP BY 1", "no positions"),
        ("SELECT * FROM jobs.jobs ORDER BY 'absent'", "ORDER BY"),
        ("CREATE DATABASE SCOPED CREDENTIAL c WITH IDENTITY = 'u', SECRET = hunter2", "single quotes"),
        ("ALTER DATABASE SCOPED CREDENTIAL c WITH IDENTITY = 'u', SECRET = 'a'hunter2'b'", "doubled"),
        ("CREATE MASTER KEY ENCRYPTION BY PASSWORD = [hunter2]", "single quotes"),
        ("SELECT * FROM jobs.jobs OPTION (FAST 1)", "RECOMPILE"),
        ("SELECT 1 FROM jobs.jobs CROSS APPLY (SELECT step_id FROM jobs.jobsteps) s", "one row"),
        ("SELECT 1 FROM jobs.jobs OUTER APPLY (SELECT TOP 2 step_id FROM jobs.jobsteps) s", "one row"),
        ("SELECT 1 FROM jobs.jobs OUTER APPLY (SELECT COUNT(*) n FROM jobs.jobsteps GROUP BY step_id) s", "one row"),
        ("SELECT 1 FROM jobs.jobs OUTER APPLY (SELECT COUNT(*) OVER () n FROM jobs.jobsteps) s", "one row"),
        ("SELECT 1 FROM jobs.jobs OUTER APPLY (SELECT TOP 1 1 n FROM jobs.jobsteps UNION SELECT 2) s", "one row"),
        ("SELECT 1 FROM jobs.jobs OUTER APPLY (VALUES (1), (2)) v (n)", "one row"),
        ("SELECT 1 FROM jobs.jobs OUTER APPLY (SELECT 1 n) s RIGHT JOIN jobs.jobsteps ON 1 = 1", "can't follow"),
        (":connect other", ":connect"),
    ] {
        let ran = user.run_tsql(&format!("DECLARE @earlier int EXEC jobs.sp_add_job 'first'\nGO\n\n{statement}\n"));
        assert!(!ran.exits(2).says("line 4: ").says(words).err.contains("hunter2"));
    }
    assert!(user.rows("SELECT * FROM jobs.jobs").is_empty());
}

#[test]
fn a_rollback_succeeds_only_where_nothing_has_changed() {
    check(&[(
        "BEGIN TRAN BEGIN TRANSACTION t PRINT @@TRANCOUNT COMMIT ROLLBACK WORK PRINT @@TRANCOUNT COMMIT",
        "2 0 3902@1",
    )]);
    let user = User::new();
    let ran = user.run_tsql("BEGIN TRAN EXEC jobs.sp_add_job 'a'\nROLLBACK\nROLLBACK\nCOMMIT").exits(1);
    ran.says("took effect at once").says("line 2: nothing is rolled back").says("line 3: nothing is rolled back");
    user.run_tsql("SET XACT_ABORT ON BEGIN TRAN EXEC jobs.sp_add_job 'b' EXEC jobs.sp_add_job 'b' COMMIT")
        .says("undoes sp_add_job");
    user.run_tsql("SET IMPLICIT_TRANSACTIONS ON EXEC jobs.sp_add_job 'c'").exits(1).says("left open");
    user.run_tsql("BEGIN TRAN EXEC jobs.sp_add_job 'd' COMMIT").ok();
    assert_eq!(user.rows("SELECT job_name FROM jobs.jobs ORDER BY 1"), ["a", "b", "c", "d"]);
}
