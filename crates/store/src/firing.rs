//! Starts the jobs whose slot has come. One transaction does that and advances the schedule, so no leader is needed.

use jiff::Timestamp;
use sqlfleet_core::schedule::Schedule;
use uuid::Uuid;

use crate::sql::{Transaction, params};
use crate::starting::{self, Start};
use crate::{JobKey, Result, Store, Topic, settings};

/// So that other writers get their turn when thousands are due together.
const MOST_AT_ONCE: usize = 200;
const PAUSED: &str = "schedules_paused";

impl Store {
    /// While they are paused no schedule fires. Missed slots fire once when they are resumed.
    pub fn pause_schedules(&self, paused: bool) -> Result<()> {
        self.write(|tx| pause(tx, paused))
    }

    pub fn schedules_are_paused(&self) -> Result<bool> {
        self.read(is_paused)
    }

    /// The enabled jobs whose slot has come.
    pub fn overdue_jobs(&self) -> Result<Vec<String>> {
        let sql = "select name from saved_jobs where enabled = 1 and next_slot is not null and next_slot <= $1 order by next_slot";
        self.read(|tx| tx.all(sql, params![tx.now], |row| row.get()))
    }
}

pub(crate) fn pause(tx: &mut Transaction<'_>, paused: bool) -> Result<()> {
    tx.ring(Topic::Work);
    settings::set(tx, PAUSED, &paused)
}

fn is_paused(tx: &mut Transaction<'_>) -> Result<bool> {
    Ok(settings::get(tx, PAUSED)?.unwrap_or(false))
}

pub(crate) fn next_slot(tx: &mut Transaction<'_>) -> Result<Option<Timestamp>> {
    let sql = "select next_slot from saved_jobs where enabled = 1 and next_slot is not null order by next_slot limit 1";
    if is_paused(tx)? { Ok(None) } else { tx.first(sql, params![]) }
}

pub(crate) fn fire(tx: &mut Transaction<'_>) -> Result<()> {
    if is_paused(tx)? {
        return Ok(());
    }
    let sql = "select job_key, version, schedule, schedule_time, next_slot from saved_jobs
               where enabled = 1 and next_slot is not null and next_slot <= $1 order by next_slot limit $2";
    let due: Vec<(JobKey, u32, Schedule, Timestamp, Timestamp)> =
        tx.all(sql, params![tx.now, MOST_AT_ONCE], |row| {
            Ok((row.get()?, row.get()?, row.json()?, row.get()?, row.get()?))
        })?;
    for (job, version, schedule, saved, slot) in due {
        if schedule.fires(saved, slot, tx.now) {
            starting::start_job(tx, &Start { id: Uuid::new_v4(), job, version, slot: Some(slot), by: "schedule" })?;
        }
        move_on(tx, job, &schedule, saved)?;
    }
    Ok(())
}

/// Returns the names of the jobs that had any. A disabled job counts too.
pub(crate) fn skip_due_slots(tx: &mut Transaction<'_>) -> Result<Vec<String>> {
    let sql =
        "select job_key, name, schedule, schedule_time from saved_jobs where next_slot <= $1 order by folded_name";
    let due: Vec<(JobKey, String, Schedule, Timestamp)> =
        tx.all(sql, params![tx.now], |row| Ok((row.get()?, row.get()?, row.json()?, row.get()?)))?;
    due.into_iter().map(|(job, name, schedule, saved)| move_on(tx, job, &schedule, saved).map(|()| name)).collect()
}

fn move_on(tx: &mut Transaction<'_>, job: JobKey, schedule: &Schedule, saved: Timestamp) -> Result<()> {
    let sql = "update saved_jobs set next_slot = $2, fired_until = $3 where job_key = $1";
    tx.execute(sql, params![job, schedule.slot_after(saved, tx.now), tx.now]).map(drop)
}
