//! The role `jobs_reader`, and a user of PostgreSQL who may not make it.

use sqlfleet_testkit::{PASSWORD, Postgres, Server, Sqlite};

use super::Site;

fn mend(site: &Site<'_>) -> Option<String> {
    let findings = site.user.run(&["doctor", "--format", "json"]).ok().json();
    let finding = findings.as_array().unwrap().iter().find(|finding| finding["check"] == "views")?;
    Some(finding["mend"].as_str().unwrap().split('`').nth(1).unwrap().to_owned())
}

#[test]
fn the_reader_reads_the_views_and_nothing_else() {
    let (files, server) = (Sqlite::own(), Postgres::shared());
    let site = Site::new(&files, server, true);
    site.query();
    let sql = "set role jobs_reader; select pg_typeof(job_execution_id), pg_typeof(is_active), pg_typeof(end_time)
               from job_executions";
    assert_eq!(site.report(sql), ["uuid|boolean|timestamp with time zone"; 4]);
    let rights = site.report(
        "select table_schema, privilege_type, count(*) from information_schema.table_privileges
         where grantee = 'jobs_reader' group by 1, 2",
    );
    assert_eq!((rights, mend(&site)), (vec!["jobs|SELECT|7".to_owned()], None));
    let sql = "select rolcanlogin, has_schema_privilege(oid, 'jobs_internal', 'usage') from pg_roles
               where rolname = 'jobs_reader'";
    assert_eq!(site.report(sql), ["f|f"]);
}

#[test]
fn a_user_with_few_rights_runs_all_the_same_and_doctor_says_what_to_run() {
    let (files, server) = (Sqlite::own(), Postgres::own());
    let mut site = Site::new(&files, &server, true);
    let password = PASSWORD.replace('\'', "''");
    site.report(&format!("create role app login password '{password}'; create schema jobs_internal authorization app"));
    site.user.environment.push(("SQLFLEET_JOB_DB", site.home.target(0).replace("//fleet:", "//app:")));
    site.query();
    for expected in ["create schema jobs authorization app", "create role jobs_reader nologin; grant"] {
        let sql = mend(&site).unwrap();
        assert!(sql.starts_with(expected), "{sql}");
        server.sql(&site.home.names[0], &sql);
    }
    assert_eq!(mend(&site), None);
    assert_eq!(site.report("set role jobs_reader; select count(*) from job_executions"), ["4"]);
}
