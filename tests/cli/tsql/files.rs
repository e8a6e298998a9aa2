//! How the command takes its script, and what it prints.

use serde_json::json;
use sqlfleet_testkit::wait_until;

use crate::harness::User;

#[test]
fn a_file_from_windows_runs_and_stops_at_its_first_error() {
    let user = User::new();
    let script = "\u{feff}EXEC jobs.sp_add_job N'é'\r\nGO\r\n\r\nEXEC jobs.sp_add_job N'É'\r\nEXEC jobs.sp_add_job 'later'\r\nGO\r\nPRINT 'last'";
    let file = user.write("setup.sql", Vec::from_iter(script.encode_utf16().flat_map(u16::to_le_bytes)));
    assert!(!user.run(&["tsql", "-i", file]).exits(1).says("error 50000 on line 4: ").err.contains("last"));
    assert_eq!(user.rows("SELECT job_name FROM jobs.jobs"), ["é"]);
    user.run(&["tsql", "-Q", "PRINT '$(Who), $(step_id)'", "-v", "who=you"]).ok().says("you, $(step_id)");
    user.run_tsql("EXEC jobs.sp_start_job N'é'").says("No agent is running");
    user.run(&["tsql", "absent.sql"]).exits(2).says("absent.sql can't be read");
}

#[test]
fn results_keep_their_types_and_each_column_has_a_name() {
    let query = "SELECT 1 AS n, 2.5 AS n, NULL, N'a' AS [t t], CAST(1 AS bit) b, CAST('2030-01-02' AS date) d";
    let rows = User::new().run(&["tsql", "-Q", query, "--format", "json"]).ok().json();
    assert_eq!(rows, json!([{"n": 1, "n_2": 2.5, "column_3": null, "t t": "a", "b": 1, "d": "2030-01-02 00:00:00"}]));
}

#[test]
fn ctrl_c_ends_a_long_query_and_runs_no_more() {
    crate::history::on_both(|site| {
        let digits = Vec::from_iter((0..99).map(|n| format!("SELECT {n} n"))).join(" UNION ALL ");
        let script = format!(
            "EXEC jobs.sp_add_job begun; WITH t AS ({digits}) SELECT COUNT(*) FROM t a, t b, t c, t d, t e, t f EXEC jobs.sp_add_job later"
        );
        let running = site.user.start(&["tsql", "-Q", &script]);
        wait_until("the script has begun", || site.user.run(&["job", "show", "begun"]).code == 0);
        running.signal("INT");
        running.finish().exits(130);
        assert_eq!(site.user.rows("SELECT job_name FROM jobs.jobs"), ["begun"]);
    });
}
