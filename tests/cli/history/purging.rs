//! `execution purge`, and the history of a deleted job.

use serde_json::json;
use sqlfleet_testkit::wait_until;

use super::{Site, TABLES_OF_HISTORY, on_both};
use crate::agents::job;
use crate::commands::at_a_terminal;
use crate::harness::Ran;

fn purge(site: &Site<'_>, args: &[&str]) -> Ran {
    site.user.run(&[&["execution", "purge"], args].concat())
}

#[test]
fn a_purge_leaves_no_row_but_the_jobs_own() {
    on_both(|site| {
        site.save_jobs();
        site.user.run_job("bad").exits(1);
        site.query();
        assert!(site.tables_with_history().len() >= TABLES_OF_HISTORY.len() - 2 && site.count("earlier_attempts") == 2);
        site.inside("insert into expansions select execution_key, 'g', 0, '[]' from executions");
        purge(&site, &["--all"]).ok().says("Purged 2 executions.");
        assert_eq!((site.tables_with_history(), site.count("scripts")), (vec![], 2));
        site.user.run_job("good").ok();
    });
}

#[test]
fn selectors_narrow_a_purge_and_one_is_needed() {
    on_both(|mut site| {
        site.save_jobs();
        for day in ["01", "05", "10"] {
            site.user.set_clock(&format!("2030-01-{day}T12:00:00Z"));
            site.user.run_job("good").ok();
            site.query();
        }
        purge(&site, &["--yes"]).exits(2).says("--job");
        purge(&site, &["--all", "--job", "good"]).exits(2);
        purge(&site, &["--job", "nobody"]).exits(2).says("no job is named");
        purge(&site, &["--before", "2030"]).exits(2).says("give a date");
        purge(&site, &["--before", "2030-01-01T13:00+02:00"]).ok().says("Purged 0 executions.");
        purge(&site, &["--job", "GOOD", "--before", "2030-01-05"]).ok().says("Purged 1 execution.");
        purge(&site, &["--before", "2d"]).ok().says("Purged 3 executions.");
        purge(&site, &["--job", "good"]).ok().says("Purged 1 execution.");
        assert_eq!((site.ids().len(), &site.user.last()["job"]), (1, &json!(null)));
    });
}

#[test]
fn at_a_terminal_a_purge_asks_first() {
    on_both(|site| {
        site.query();
        for (answer, code, left) in [("n\n", 2, 1), ("y\n", 0, 0)] {
            let (_, exit) = at_a_terminal(&site.user, "execution purge --all", &[("Purge 1 execution,", answer)]);
            assert_eq!((exit, site.ids().len()), (code, left));
        }
    });
}

#[test]
fn a_purge_does_not_make_a_schedule_fire_again() {
    on_both(|mut site| {
        let mut once = job("insert into marks select count(*) from marks", json!({}));
        once["schedule"] = json!({"at": "2030-01-01T06:00:00Z"});
        let fleet = site.tenants.fleet(json!({"once": once, "other": job("select 1", json!({}))}));
        site.user.apply(&fleet);
        site.user.set_clock("2030-01-01T07:00:00Z");
        let agent = site.user.agent(&[]);
        wait_until("it has run", || !agent.said("execution ended").is_empty());
        agent.stop();
        purge(&site, &["--job", "once"]).ok().says("Purged 1 execution.");
        site.user.apply(&fleet);
        let agent = site.user.agent(&[]);
        site.user.run_job("other").ok();
        agent.stop();
        assert_eq!((site.user.executions_of("once").len(), site.tenants.marks()), (0, vec!["0".to_owned(); 2]));
    });
}

#[test]
fn a_job_goes_with_its_history_but_not_while_it_is_active() {
    on_both(|site| {
        site.save_jobs();
        site.user.run_job("bad").exits(1);
        let (id, no_jobs) = (site.user.start_job("bad"), site.user.write("none.json", "{\"jobs\": {}}"));
        for command in [["job", "delete", "bad"], ["apply", no_jobs, "--prune"]] {
            site.user.run(&command).exits(2).says(&format!("sqlfleet execution cancel {id}"));
        }
        assert_eq!((site.ids().len(), site.count("saved_jobs")), (2, 2));
        site.user.run(&["execution", "cancel", &id]).ok();
        site.user.run(&["job", "delete", "bad"]).ok();
        assert_eq!(site.report("select count(*) from job_executions"), ["0"]);
        let agent = site.user.agent(&[]);
        wait_until("its history is swept", || site.tables_with_history().is_empty());
        agent.stop();
    });
}
