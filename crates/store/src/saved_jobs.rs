//! Reads saved jobs and their versions.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use sqlfleet_core::capacity::Class;
use sqlfleet_core::definitions::{Definitions, Job, JobOptions, JobStep, StoredScript, Timing, folded};
use sqlfleet_core::schedule::Schedule;
use uuid::Uuid;

use crate::backup::rewind;
use crate::capacity::defining;
use crate::sql::{Row, Transaction, params};
use crate::{JobKey, Result, Store, registry};

macro_rules! select_jobs {
    ($rest:literal) => {
        concat!(
            "select job_key, id, name, description, enabled, version, schedule, schedule_time, next_slot, fired_until,
                    workspace, class, options
             from saved_jobs ",
            $rest
        )
    };
}

/// A job without its steps.
#[derive(Clone, Debug)]
pub struct JobRecord {
    pub key: JobKey,
    pub id: Uuid,
    pub name: String,
    pub workspace: String,
    pub description: String,
    pub enabled: bool,
    pub version: u32,
    pub schedule: Option<Schedule>,
    pub timing: Timing,
    pub class: Class,
    pub options: JobOptions,
    /// The job database's time when this was read.
    pub read_time: Timestamp,
}

/// Every definition, as it stood at one moment.
pub struct Saved {
    pub definitions: Definitions,
    pub records: BTreeMap<String, JobRecord>,
    pub now: Timestamp,
    pub(crate) revision: i64,
    /// For each of a job's current steps.
    pub(crate) script_keys: HashMap<JobKey, Vec<i64>>,
    restore_time: Option<Timestamp>,
}

impl Saved {
    /// What a change to this job, or a new one, starts from. After a restore, an earlier slot may have fired unrecorded.
    pub fn timing(&self, record: Option<&JobRecord>) -> Timing {
        let timing = record.map(|record| record.timing).unwrap_or_default();
        Timing { fired_until: timing.fired_until.max(self.restore_time), ..timing }
    }
}

impl Store {
    pub fn saved(&self) -> Result<Saved> {
        self.read(|tx| {
            // First, so that a change made while the rest is read makes this stale.
            let revision = tx.one("select revision from counters", params![])?;
            let sql = "select j.job_key, s.script_key, s.definition, c.script, c.sealed from saved_jobs j
                join job_steps s on s.job_key = j.job_key and s.version = j.version
                join scripts c on c.script_key = s.script_key
                order by j.job_key, s.step_id";
            let (mut steps, mut script_keys) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
            for (job, script_key, step) in tx.all(sql, params![], |row| Ok((row.get()?, row.get()?, step(row)?)))? {
                steps.entry(job).or_default().push(step);
                script_keys.entry(job).or_default().push(script_key);
            }
            let records = BTreeMap::from_iter(records(tx)?.into_iter().map(|record| (record.name.clone(), record)));
            let jobs = records.values().map(|record| {
                let JobRecord { key, name, description, enabled, schedule, workspace, class, options, .. } =
                    record.clone();
                let steps = steps.remove(&key).unwrap_or_default();
                (name, Job { description, enabled, schedule, workspace, class, options, steps })
            });
            let definitions = Definitions {
                registry: registry::registry(tx)?,
                capacities: defining::capacities(tx)?,
                workspaces: defining::workspaces(tx)?,
                jobs: jobs.collect(),
            };
            Ok(Saved { definitions, records, now: tx.now, revision, script_keys, restore_time: rewind::time(tx)? })
        })
    }

    /// By name, from after a folded one.
    pub fn job_records(&self, after: &str, most: usize) -> Result<Vec<JobRecord>> {
        let sql = select_jobs!("where folded_name > $1 order by folded_name limit $2");
        self.read(|tx| {
            let now = tx.now;
            tx.all(sql, params![after, most], |row| record(row, now))
        })
    }

    pub fn job_record(&self, name: &str) -> Result<Option<JobRecord>> {
        self.read(|tx| record_named(tx, name))
    }

    /// Each with the names of its steps, the oldest first.
    pub fn job_versions(&self, job: JobKey) -> Result<Vec<(u32, Vec<String>)>> {
        let sql = "select version, name from job_steps where job_key = $1 order by version, step_id";
        let steps: Vec<(u32, String)> =
            self.read(|tx| tx.all(sql, params![job], |row| Ok((row.get()?, row.get()?))))?;
        let version = |steps: &[(u32, String)]| (steps[0].0, steps.iter().map(|(_, name)| name.clone()).collect());
        Ok(steps.chunk_by(|a, b| a.0 == b.0).map(version).collect())
    }

    /// None if the job has no such version.
    pub fn steps_of_version(&self, job: JobKey, version: u32) -> Result<Vec<(JobStep, StoredScript)>> {
        let sql = "select s.definition, c.script, c.sealed from job_steps s
            join scripts c on c.script_key = s.script_key
            where s.job_key = $1 and s.version = $2 order by s.step_id";
        self.read(|tx| tx.all(sql, params![job, version], step))
    }
}

pub(crate) fn records(tx: &mut Transaction<'_>) -> Result<Vec<JobRecord>> {
    let now = tx.now;
    tx.all(select_jobs!("order by folded_name"), params![], |row| record(row, now))
}

pub(crate) fn record_named(tx: &mut Transaction<'_>, name: &str) -> Result<Option<JobRecord>> {
    let now = tx.now;
    Ok(tx.all(select_jobs!("where folded_name = $1"), params![folded(name)], |row| record(row, now))?.pop())
}

/// The job's options, and the jobs that come after it.
pub(crate) fn with_followers(tx: &mut Transaction<'_>, job: JobKey) -> Result<(JobOptions, Vec<JobRecord>)> {
    let sql = select_jobs!("where job_key = $1 or after_job = (select name from saved_jobs where job_key = $1)");
    let now = tx.now;
    let mut jobs = tx.all(sql, params![job], |row| record(row, now))?;
    let own = jobs.extract_if(.., |other| other.key == job).next();
    Ok((own.map(|own| own.options).unwrap_or_default(), jobs))
}

/// The enabled jobs whose slot has come, but for those that a capacity holds back until some time up to `horizon`.
pub(crate) fn due(tx: &mut Transaction<'_>, horizon: Timestamp, most: usize) -> Result<Vec<JobRecord>> {
    let sql = select_jobs!(
        "where enabled = 1 and next_slot is not null and next_slot <= $1
         and (held_until is null or held_until <= $1 or held_until > $2) order by next_slot limit $3"
    );
    let now = tx.now;
    tx.all(sql, params![now, horizon, most], |row| record(row, now))
}

fn record(row: &mut Row<'_>, read_time: Timestamp) -> Result<JobRecord> {
    Ok(JobRecord {
        key: row.get()?,
        id: row.get()?,
        name: row.get()?,
        description: row.get()?,
        enabled: row.get()?,
        version: row.get()?,
        schedule: row.optional_json()?,
        timing: Timing { schedule_time: row.get()?, next_slot: row.get()?, fired_until: row.get()? },
        workspace: row.get()?,
        class: row.get()?,
        options: row.optional_json()?.unwrap_or_default(),
        read_time,
    })
}

fn step(row: &mut Row<'_>) -> Result<(JobStep, StoredScript)> {
    Ok((row.json()?, StoredScript { text: row.get()?, sealed: row.get()? }))
}
