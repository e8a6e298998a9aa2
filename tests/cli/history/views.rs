//! What the public views show.

use serde_json::json;
use sqlfleet_testkit::{PASSWORD, wait_until};

use super::{Site, on_both};
use crate::agents::{job, step};

const VIEWS: [&str; 7] =
    ["job_executions", "jobs", "job_versions", "jobsteps", "jobstep_versions", "target_groups", "target_group_members"];

fn columns(site: &Site<'_>, view: &str) -> Vec<String> {
    site.report(&if site.is_postgres {
        format!("select attname from pg_attribute where attrelid = '{view}'::regclass order by attnum")
    } else {
        format!("select name from pragma_table_info('{view}')")
    })
}

#[test]
fn the_views_have_the_documented_columns() {
    on_both(|site| {
        site.query();
        for view in VIEWS {
            let start = format!("| `{view}` | ");
            let line = include_str!("../../../docs/views.md").lines().find_map(|line| line.strip_prefix(&start));
            assert_eq!(format!("{} |", columns(&site, view).join(", ")), line.unwrap());
        }
    });
}

#[test]
fn an_execution_has_a_row_for_itself_each_step_and_each_target() {
    on_both(|site| {
        let steps = [step("one", "select 1", json!({})), step("two", "insert into marks values (1)", json!({}))];
        site.user.apply(&site.tenants.fleet(json!({"j": {"steps": steps}})));
        site.tenants.sql(1, "insert into marks values (1)");
        site.user.run_job("j").exits(1);
        let (id, prefix) = (site.user.last()["id"].as_str().unwrap().to_owned(), &site.tenants.prefix);
        let rows = site.report(&format!(
            "select job_name, job_version, step_name, lifecycle, target_type, target_server_name,
                    replace(target_database_name, '{prefix}', ''), target_group_name, current_attempts, effect,
                    substr(last_message, 1, 6)
             from job_executions where job_execution_id = '{id}' and not is_active
             and create_time > '2030-01-01' and start_time <= end_time and end_time < '2030-01-01 00:10'
             order by step_id nulls first, target_database_name nulls first"
        ));
        let expected = [
            "j|1||Failed|||||||",
            "j|1|one|Succeeded|||||||",
            "j|1|one|Succeeded|SqlDatabase|main|000|tenants|1|none|",
            "j|1|one|Succeeded|SqlDatabase|main|001|tenants|1|none|",
            "j|1|two|Failed|||||||",
            "j|1|two|Succeeded|SqlDatabase|main|000|tenants|1|applied|",
            "j|1|two|Failed|SqlDatabase|main|001|tenants|1|none|UNIQUE",
        ];
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.replace("NULL", ""))), expected);
    });
}

#[test]
fn a_target_that_waits_for_a_retry_is_active() {
    on_both(|site| {
        let retry = json!({"retry": {"initial": "1h", "max": "1h", "on": "any"}});
        site.user.apply(&site.tenants.fleet(json!({"j": job("insert into marks values (1)", retry)})));
        site.tenants.sql(1, "insert into marks values (1)");
        let (agent, _) = (site.user.agent(&[]), site.user.start_job("j"));
        let sql = "select lifecycle, substr(last_message, 1, 6), case when next_attempt_start_time > '2030-01-01 00:59' then 1 end
                   from job_executions where is_active and end_time is null order by 1";
        let active = ["InProgress|NULL|NULL", "InProgress|NULL|NULL", "WaitingForRetry|UNIQUE|1"];
        wait_until("one target waits", || site.report(sql) == active);
        assert_eq!(site.report("select lifecycle from job_executions where not is_active"), ["Succeeded"]);
        agent.stop();
    });
}

#[test]
fn the_last_message_is_shown_whatever_it_holds() {
    on_both(|site| {
        site.query();
        site.inside(r#"update target_executions set transcript = '[0,0,0,[],["a\u0000b","it''s \"é\""],0]'"#);
        assert_eq!(site.report("select max(last_message) from job_executions"), ["it's \"é\""]);
    });
}

#[test]
fn definitions_are_shown_in_azures_terms_and_without_secrets() {
    on_both(|site| {
        let output = json!({"server": "main", "database": "out", "table": "rows"});
        let options = json!({"output": output, "max_parallelism": 3, "timeout": "1m", "retry": {"multiplier": 1.5}});
        let mut fleet = site.tenants.fleet(json!({"j": job("select 1", options), "k": job("select 1", json!({}))}));
        fleet["target_groups"]["tenants"]["exclude"] = json!([{"server": "main", "database": "demo"}]);
        fleet["jobs"]["j"]["schedule"] = json!({"every": "2w", "start": "2031-01-01T00:00:00Z"});
        site.user.apply(&fleet);
        let sql = "select target_id from target_group_members where membership_type = 'Exclude'";
        let exclude = site.report(sql);
        fleet["target_groups"]["tenants"]["include"] =
            json!([{"server": "main"}, {"server": "main", "databases": "a*"}]);
        fleet["jobs"]["k"] = job("create user u password 'hunter2'", json!({}));
        fleet["jobs"]["k"]["schedule"] = json!({"cron": "0 3 * * *"});
        site.user.apply(&fleet);
        assert_eq!(site.report(sql), exclude);

        let sql = "select membership_type, target_type, database_name from target_group_members order by 1, 2";
        assert_eq!(site.report(sql), ["Exclude|SqlDatabase|demo", "Include|Pattern|a*", "Include|SqlServer|NULL"]);
        let sql = "select job_name, job_version, schedule_interval_type, schedule_interval_count,
                          substr(cast(schedule_start_time as text), 1, 10), substr(cast(schedule_end_time as text), 1, 19)
                   from jobs where enabled order by 1";
        let jobs = ["j|1|Weeks|2|2031-01-01|9999-12-31 11:59:59", "k|2|Cron|NULL|2030-01-01|9999-12-31 11:59:59"];
        assert_eq!(site.report(sql), jobs);
        let sql = "select command, target_group_name, retry_attempts, retry_interval_backoff_multiplier,
                          maximum_retry_interval_seconds, step_timeout_seconds, output_type, output_table_name, max_parallelism
                   from jobsteps join target_groups using (target_group_id, target_group_name) order by job_name";
        let steps = [
            "select 1|tenants|10|1.5|120|60|SqlDatabase|rows|3",
            "create user u password '********'|tenants|10|2|120|43200|NULL|NULL|NULL",
        ];
        assert_eq!(site.report(sql), steps);
        let counts =
            ["job_versions", "jobstep_versions"].map(|view| site.report(&format!("select 1 from {view}")).len());
        assert_eq!(counts, [3, 3]);

        site.user.run_job("k").exits(1);
        let all = VIEWS.map(|view| site.report(&format!("select * from {view}"))).concat().concat();
        let sealed = site.inside("select sealed from scripts where sealed is not null").remove(0);
        assert!(!["hunter2", PASSWORD, &sealed].iter().any(|secret| all.contains(secret)), "{all}");
    });
}

#[test]
fn a_job_reports_on_its_own_job_database_and_collects_into_it() {
    on_both(|site| {
        let (name, schema) = (&site.home.names[0], if site.is_postgres { "jobs." } else { "" });
        let fleet = |table: &str| {
            let sql = format!(
                "select job_name, job_id, create_time, is_active from {schema}job_executions where step_id is null"
            );
            let output = json!({"server": "main", "database": name, "table": table});
            let mut fleet = site.home.fleet(json!({"j": job(&sql, json!({"output": output}))}));
            fleet["target_groups"]["tenants"]["include"] = json!([{"server": "main", "database": name}]);
            fleet
        };
        // On PostgreSQL the user's tables are in another schema than the views.
        let table = if site.is_postgres { "jobs" } else { "report" };
        site.user.apply(&fleet(table));
        site.user.run_job("j").ok();
        site.user.run_job("j").ok();
        assert_eq!(site.home.sql(0, &format!("select job_name from {table}")), ["j"; 3]);
        assert_eq!(site.home.sql(0, &format!("select count(*) from {table} where is_active")), ["2"]);

        for taken in ["jobs", "executions"] {
            let schema = if site.is_postgres && taken == "executions" { "jobs_internal." } else { schema };
            site.user.apply(&fleet(&format!("{schema}{taken}")));
            site.user.run_job("j").exits(1);
        }
        assert_eq!((site.ids().len(), site.report("select job_name from jobs")), (4, vec!["j".to_owned()]));
    });
}

/// SQLite's plan also lists the parts that it skips, so there the steps of full scans are counted.
fn scans_a_table(site: &Site<'_>, sql: &str) -> bool {
    if site.is_postgres {
        return site.report(&format!("set enable_seqscan = off; explain {sql}")).concat().contains("Seq Scan");
    }
    let connection = rusqlite::Connection::open(site.home.target(0)).unwrap();
    let mut statement = connection.prepare(sql).unwrap();
    statement.query_map([], |_| Ok(())).unwrap().for_each(Result::unwrap);
    statement.get_status(rusqlite::StatementStatus::FullscanStep) > 0
}

#[test]
fn filters_on_executions_use_indexes() {
    on_both(|site| {
        site.query();
        let id = format!("job_execution_id = '{}'", site.query());
        for filter in [&id, "job_name = 'j'", "is_active", "is_active = true", "create_time > '2030-01-01'"] {
            assert!(!scans_a_table(&site, &format!("select * from job_executions where {filter}")), "{filter}");
        }
        assert!(site.is_postgres || scans_a_table(&site, "select * from job_executions where effect = 'none'"));
    });
}
