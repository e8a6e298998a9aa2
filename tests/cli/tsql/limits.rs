//! Endless, deep and huge batches. They run in an agent, whose threads have the least stack.

use crate::api::Api;
use crate::harness::User;

fn nested(before: &str, inner: &str, after: &str, levels: usize) -> String {
    format!("{}{inner}{}", before.repeat(levels), after.repeat(levels))
}

#[test]
fn past_a_limit_comes_an_error_that_no_catch_gets() {
    let owner = User::new();
    let api = Api::start(&owner, &[]);
    let editor = api.remote_user(&api.token("editor"));
    let doubled = |n| format!(", t{} AS (SELECT a.n FROM t{n} a, t{n} b)", n + 1);
    let cases = [
        ("WHILE 1 = 1 SET NOCOUNT ON".to_owned(), "seems endless"),
        ("WHILE 1 = 1 BEGIN TRY PRINT 1 / 0 END TRY BEGIN CATCH END CATCH".to_owned(), "seems endless"),
        ("DECLARE @s varchar(max) = 'x' WHILE 1 = 1 SET @s += @s".to_owned(), "larger than 16 MiB"),
        (format!("DECLARE @s varchar(max) = REPLICATE('x', 16000000) PRINT {}0", "LEN(@s) + ".repeat(20)), "128 MiB"),
        ("DECLARE @s nvarchar(99) = 'EXEC sp_executesql @s, N''@s nvarchar(99)'', @s' EXEC sp_executesql @s, N'@s nvarchar(99)', @s".to_owned(), "EXEC is nested"),
        (format!("PRINT {}", nested("(", "1", ")", 100_000)), "nested more than 48"),
        (nested("BEGIN ", "PRINT 1", " END", 100_000), "nested more than 48"),
        (nested("IF 1 = 1 ", "PRINT 1", "", 100_000), "nested more than 48"),
        (format!("PRINT 1{}", " + 1".repeat(100_000)), "more than 128 deep"),
        (format!("PRINT {}", nested("ABS(", "1", ")", 40)), "too complex"),
        (format!("WITH t0 AS (SELECT 1 n){} SELECT * FROM t20", String::from_iter((0..20).map(doubled))), "too complex"),
        (format!("SELECT * FROM {}", nested("(SELECT n + n + n + n AS n FROM ", "(SELECT 1 n) t", ") t", 20)), "too large for"),
        ("SELECT MAX(REPLICATE(s, 300000)) FROM (SELECT 'x' s) t".to_owned(), "256 KiB"),
        (format!("SELECT 1 FROM jobs.jobs WHERE enabled = 0{}", " OR job_version = 1".repeat(2000)), "can't run this query"),
        (format!("SELECT 1{}", ", 1".repeat(1000)), "at most 1000 columns"),
        (format!("PRINT '{}'", "x".repeat(16 << 20)), "larger than 16 MiB"),
    ];
    for (batch, words) in cases {
        let ran = editor.run_tsql(&format!("BEGIN TRY {batch} END TRY BEGIN CATCH PRINT 'caught' END CATCH"));
        assert!(!ran.says("error 8623 on line 1").says(words).err.contains("caught"));
    }
    assert_eq!(editor.rows("SELECT 1"), ["1"]);
}

#[test]
fn what_is_just_within_the_limits_runs() {
    let owner = User::new();
    let api = Api::start(&owner, &[]);
    let reader = api.remote_user(&api.token("reader"));
    let deep = [
        format!("PRINT {}", nested("LEN(", "1", ")", 47)),
        format!("PRINT {}", nested("CASE WHEN 1 = 1 THEN ", "1", " END", 47)),
        format!("PRINT {}", nested("(SELECT ", "1", ")", 24)),
        format!("PRINT {}", nested("(SELECT COUNT(*) + 1 FROM jobs.jobs WHERE job_version = ", "1", ")", 19)),
        format!("PRINT (SELECT 1 FROM {})", nested("(SELECT * FROM ", "(SELECT 1 n) t", ") t", 24)),
        format!("PRINT (SELECT MAX(n{}) FROM (SELECT 1 n) t)", " * n".repeat(120)),
        nested("BEGIN ", "PRINT 1", " END", 48),
        format!("IF 1 = 0 PRINT 0{} ELSE PRINT 1", " ELSE IF 1 = 0 PRINT 0".repeat(1000)),
        format!("PRINT LEN(LTRIM(1){})", " + SPACE(0)".repeat(10_000)),
    ];
    for batch in deep {
        let innermost = (0..8).fold(batch, |inner, _| format!("EXEC ('{}')", inner.replace('\'', "''")));
        assert_eq!(reader.transcript(&innermost), "1");
    }
}
