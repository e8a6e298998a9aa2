//! Encryption, tokens and what they allow.

use mssql_tds::core::EncryptionSetting::*;
use serde_json::json;
use sqlfleet_testkit::Postgres;

use super::{Tds, assert_fails, job_names};
use crate::agents::job;
use crate::harness::{Tenants, User};

#[test]
fn with_a_certificate_every_connection_is_encrypted() {
    let owner = User::new();
    let tds = Tds::start(&owner);
    let token = tds.api.token("reader");
    for mode in [PreferOff, On, Required, Strict] {
        let mut client = tds.log_in_with(&token, mode).unwrap();
        assert!(client.0.is_encrypted(), "{mode:?}");
        assert_eq!(client.sql("select db_name()").unwrap(), ["jobdb"]);
    }
    for setting in ["encryption = request", "encryption = require\nca file = cert.pem"] {
        assert_eq!(tds.freetds(&token, setting, "select N'é', 2").ok().out, "é|2\n");
    }
    assert_eq!(tds.freetds(&token, "encryption = off", "select 1").exits(1).out, "");
}

#[test]
fn without_one_only_this_machine_is_served() {
    let owner = User::new();
    for more in [&[][..], &["--behind-proxy"]] {
        let options = [&["agent", "--listen", "127.0.0.1:0", "--tds-listen", "0.0.0.0:0"], more].concat();
        owner.run(&options).exits(2).says("give --tls-cert");
    }
    let tds = Tds::without_tls(&owner);
    let token = tds.api.token("reader");
    assert_eq!(tds.freetds(&token, "encryption = off", "select 1").ok().out, "1\n");
    assert_eq!(tds.freetds(&token, "tds version = 7.3", "select 1").ok().out, "1\n");
    tds.freetds(&token, "tds version = 7.2", "select 1").exits(1).says("before 7.3");
    assert_fails(tds.log_in_with(&token, Required), "ncryption");
}

#[test]
fn a_token_holds_only_while_it_is_valid() {
    let mut owner = User::new();
    owner.set_clock("2030-01-01T00:00:00Z");
    let brief = owner.run(&["token", "create", "brief", "--role", "reader", "--expires", "1h"]).ok().out;
    let tds = Tds::start(&owner);
    assert_fails(tds.log_in("hunter2"), "must be a token");
    tds.freetds("", "", "select 1").exits(1).says("with a token as the password");

    let token = tds.api.token("editor");
    let [mut idle, mut busy, mut expiring] = [&token, &token, brief.trim()].map(|token| tds.log_in(token).unwrap());
    std::thread::scope(|scope| {
        let batch = "exec jobs.sp_add_job 'before'; waitfor delay '00:10'; exec jobs.sp_add_job 'after'";
        let running = scope.spawn(|| busy.sql(batch));
        tds.wait_for_job("before");
        owner.run(&["token", "revoke", "editor"]).ok();
        assert_fails(running.join().unwrap(), "was revoked");
    });
    assert_fails(job_names(&mut idle), "was revoked");
    assert_fails(tds.log_in(&token), "must be a token");

    assert_eq!(job_names(&mut expiring).unwrap(), ["before"]);
    let _agent = tds.api.agent;
    owner.set_clock("2030-01-01T02:00:00Z");
    assert_fails(job_names(&mut expiring), "has expired");
}

#[test]
fn a_reader_selects_from_the_views_and_does_nothing_else() {
    let (owner, tenants) = (User::new(), Tenants::new(Postgres::shared(), 1));
    owner.apply(&tenants.fleet(json!({"j": job("select 1", json!({}))})));
    let tds = Tds::start(&owner);
    owner.run_job("j").ok();
    let (token, id, before) = (tds.api.token("reader"), owner.last()["id"].clone(), owner.run(&["export"]).ok().out);
    let mut reader = tds.log_in(&token).unwrap();
    let views = "jobs job_versions jobsteps jobstep_versions job_executions target_groups target_group_members";
    for view in views.split(' ') {
        let sql = format!("select * from jobs.{view}");
        let rows = if view == "job_executions" { 3 } else { 1 };
        assert_eq!(reader.sql(&sql).unwrap().len(), rows, "{view}");
        assert_eq!(tds.freetds(&token, "", &sql).ok().out.lines().count(), rows, "{view}");
    }
    let changes = [
        "exec jobs.sp_add_job 'k'",
        "exec jobs.sp_update_job 'j', @description = 'd'",
        "exec jobs.sp_delete_job 'j'",
        "exec jobs.sp_add_jobstep 'j', @step_name = 's', @command = 'select 2', @target_group_name = 'tenants'",
        "exec jobs.sp_update_jobstep 'j', @command = 'select 2'",
        "exec jobs.sp_delete_jobstep 'j', 1",
        "exec jobs.sp_start_job 'j'",
        &format!("exec jobs.sp_stop_job '{}'", id.as_str().unwrap()),
        "exec jobs.sp_add_target_group 'g'",
        "exec jobs.sp_delete_target_group 'tenants'",
        "exec jobs.sp_add_target_group_member 'tenants', @target_type = 'SqlServer', @server_name = 'main'",
        "declare @t uniqueidentifier = newid(); exec jobs.sp_delete_target_group_member 'tenants', @t",
        "exec jobs.sp_purge_jobhistory 'j'",
        "exec sp_executesql N'exec jobs.sp_start_job ''j'''",
        "create database scoped credential c with identity = 'u', secret = 's'",
        "alter database scoped credential fleet with identity = 'u', secret = 's'",
        "drop database scoped credential fleet",
    ];
    changes.into_iter().for_each(|sql| assert_fails(reader.sql(sql), "takes a token with the role"));
    for sql in ["select * from tokens", "select * from jobs.tokens", "delete from jobs.jobs", "select 1 as n into t"] {
        assert_fails(reader.sql(sql), "Sql Error");
    }
    assert_eq!(owner.run(&["export"]).ok().out, before);
    assert_eq!(owner.executions_of("j").len(), 1);
}

#[test]
fn a_token_sees_and_uses_only_its_workspaces() {
    let (owner, tenants) = (User::new(), Tenants::new(Postgres::shared(), 1));
    let mut fleet = tenants.fleet(json!({"ours": job("select 1", json!({})), "theirs": job("select 1", json!({}))}));
    (fleet["workspaces"], fleet["jobs"]["ours"]["workspace"]) = (json!({"billing": {}}), json!("billing"));
    owner.apply(&fleet);
    let token = owner.run(&["token", "create", "ana", "--role", "operator", "--workspace", "billing"]).ok().out;
    let tds = Tds::start(&owner);
    let mut client = tds.log_in(token.trim()).unwrap();
    assert_eq!(job_names(&mut client).unwrap(), ["ours"]);
    client.sql("exec jobs.sp_start_job 'ours'").unwrap();
    assert_fails(client.sql("exec jobs.sp_start_job 'theirs'"), "theirs");
    assert_eq!(["ours", "theirs"].map(|job| owner.executions_of(job).len()), [1, 0]);
    assert!(owner.run(&["audit", "--format", "csv"]).ok().out.contains("token ana"));
}
