//! What a capacity admits, delays and rejects.

use serde_json::json;
use sqlfleet_testkit::wait_until;

use super::site::Site;
use crate::agents::step;
use crate::jobs::{WAIT_WHILE_HELD, held, hold, wait_until_held};

#[test]
fn one_capacity_goes_through_each_stage_and_back_while_other_work_goes_on() {
    let mut site = Site::new(1);
    let holding = hold(&site.tenants, 0);
    let running = site.user.start(&["job", "start", "long", "--wait"]);
    wait_until_held(&site.tenants, 1);
    while site.figure("percent_10m") < 125.0 {
        site.spend("real-time", 1.0);
    }
    assert_eq!(site.stage(), "interactive-delay");
    site.user.run_job("real-time").ok();
    assert!(site.user.last()["delayed_until"].is_null());
    site.user.run(&["job", "start", "interactive"]).ok().says("Waiting 20 s, until 2031-05-01T09:");
    site.user.run(&["execution", "cancel", "last"]).ok();

    site.spend("real-time", 25.0);
    assert_eq!(site.stage(), "interactive-rejection");
    site.query().exits(3).says("CapacityLimitExceeded").says("interactive-rejection").says("Try again at 2031-");
    site.user.run_job("real-time").exits(3);

    site.overload();
    site.user.run_job("background").exits(3).says("background-rejection");
    site.user.run_job("streaming").ok();
    site.user.run_job("elsewhere").ok();
    assert_eq!(site.capacity(&["show", "large"])["stage"], "none");
    drop(holding);
    running.finish().ok();
    assert_eq!(site.tenants.marks(), ["1"]);

    let rejections = site.rows(&["rejections", "small"]);
    let jobs = Vec::from_iter(rejections.iter().map(|row| row["job"].as_str()));
    assert_eq!(jobs, [Some("background"), Some("real-time"), None]);
    let status = site.status();
    assert_eq!(rejections[0]["retry_time"], status["stage_ends"][0]["time"]);
    assert_eq!(status["consumers"][0]["job"], "background");
    let shown = site.user.run(&["capacity", "show", "small"]).ok().out;
    assert!(["interactive-delay ends at", "job background in team", "100% │"].iter().all(|it| shown.contains(it)));
    for (at, milder) in ["interactive-rejection", "interactive-delay", "none"].into_iter().enumerate() {
        let end = &status["stage_ends"][at];
        site.go_to(&end["time"], -30);
        assert_eq!(site.stage(), end["stage"].as_str().unwrap());
        site.go_to(&end["time"], 0);
        assert_eq!(site.stage(), milder);
        site.user.run_job("background").ok();
    }
    site.query().ok();
}

#[test]
fn a_delayed_run_touches_nothing_until_its_time_and_can_be_canceled() {
    let mut site = Site::new(1);
    site.overload();
    site.go_to(&site.status()["stage_ends"][1]["time"], 0);
    let exec = site.user.start(&["exec", "tenants", "-c", "insert into marks values (1)", "--workspace", "TEAM"]);
    wait_until("it is admitted", || site.user.last()["job"].is_null());
    site.user.run_job("elsewhere").ok();
    exec.signal("INT");
    exec.finish().exits(130).says("Waiting 20 s").says("workspace team");
    assert_eq!(site.tenants.marks(), [""]);

    let _agent = site.user.agent(&[]);
    let id = site.user.start_job("interactive");
    site.user.run_job("elsewhere").ok();
    let waiting = site.user.execution(&id);
    assert_eq!([&waiting["lifecycle"], &waiting["workspace"]], ["Created", "team"]);
    site.go_to(&waiting["delayed_until"], 0);
    assert_eq!(site.user.ended(&id)["lifecycle"], "Succeeded");
}

#[test]
fn a_pause_rejects_every_class_and_a_retry_before_any_server_is_listed() {
    let site = Site::new(1);
    site.user.run(&["exec", "tenants", "-c", "select 1/0", "--workspace", "team"]).exits(1);
    let failed = site.user.last();
    site.user.run(&["capacity", "pause", "small"]).ok().says("paused");
    site.user.run(&["execution", "retry", "last"]).exits(3).says("capacity resume small");
    site.user.run_job("streaming").exits(3).says("paused");
    site.user.run(&["query", "no-such-file.db", "-c", "select 1", "--workspace", "team"]).exits(3);
    assert_eq!(site.user.last(), failed);
    assert_eq!(site.rows(&["rejections"])[2]["id"], failed["id"]);
    site.user.run(&["capacity", "resume", "small"]).ok();
    site.query().ok();
    site.user.run(&["query", "tenants", "-c", "select 1", "--workspace", "teem"]).exits(2).says("no workspace");
}

#[test]
fn surge_protection_rejects_only_background_work_until_it_recovers() {
    let mut site = Site::new(1);
    site.fleet["capacities"]["small"]["surge_protection"] = json!({"reject_at": "2%", "recover_below": "1%"});
    site.spend("background", 10.0);
    site.user.run_job("background").exits(3).says("surge protection");
    site.query().ok();
    site.go_to(&site.status()["surge_ends"], 0);
    site.user.run_job("background").ok();
}

#[test]
fn a_cap_rejects_one_workspace_for_a_day_wherever_it_moves() {
    let mut site = Site::new(1);
    site.fleet["capacities"]["twin"] = json!({"size": 0.001});
    site.fleet["workspaces"] = json!({"team": {"capacity": "small", "cap": "1%"}, "others": {"capacity": "small"}});
    site.spend("background", 5.0);
    site.query().exits(3).says("more than its 1%");
    site.user.run_job("elsewhere").ok();
    site.fleet["workspaces"]["team"]["capacity"] = json!("twin");
    site.apply();
    site.user.run_job("background").exits(3).says("capacity twin");
    site.go_to(&site.rows(&["rejections"])[0]["retry_time"], 0);
    site.query().ok();
}

#[test]
fn a_rejected_slot_is_logged_once_and_fires_once_on_recovery() {
    let mut site = Site::new(1);
    site.fleet["jobs"]["long"]["schedule"] = json!({"cron": "30 * * * *"});
    site.overload();
    let agent = site.user.agent(&[]);
    for time in ["2031-05-01T09:30Z", "2031-05-01T10:30Z", "2031-05-01T15:45Z"] {
        site.user.set_clock(time);
        site.user.run_job("elsewhere").ok();
    }
    let rejections = site.rows(&["rejections"]);
    assert_eq!((rejections.len(), agent.said("rejected").len(), site.user.executions_of("long").len()), (1, 1, 0));
    assert_eq!([&rejections[0]["job"], &rejections[0]["started_by"]], ["long", "schedule"]);
    site.user.run(&["capacity", "resize", "small", "F2"]).ok().says("stage is none");
    site.tenants.wait_for_mark(0);
    site.user.run_job("elsewhere").ok();
    assert_eq!(site.user.executions_of("long").len(), 1);
}

#[test]
fn streaming_work_shrinks_with_its_capacity_and_recovers_with_it() {
    let mut site = Site::new(4);
    site.fleet["jobs"]["streaming"]["steps"] = json!([step("wait", WAIT_WHILE_HELD, json!({}))]);
    site.overload();
    let holding = Vec::from_iter((0..4).map(|tenant| hold(&site.tenants, tenant)));
    let running = site.user.start(&["job", "start", "streaming", "--wait"]);
    wait_until_held(&site.tenants, 1);
    site.user.run_job("elsewhere").ok();
    assert_eq!(held(&site.tenants), 1);
    site.user.run(&["capacity", "forgive", "small", "--all"]).ok();
    wait_until_held(&site.tenants, 4);
    drop(holding);
    running.finish().ok();
}
