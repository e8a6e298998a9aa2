//! Starts the jobs that come after another, in the transaction that ends its step or its execution.

use uuid::Uuid;

use crate::capacity::admitting::{self, Applicant};
use crate::sql::{Transaction, params};
use crate::starting::{self, Start};
use crate::{ExecutionKey, JobRecord, Result, StepKey, firing};

/// For a step that has ended, and was not canceled. Its failed targets don't undo what the others found.
pub(crate) fn after_step(
    tx: &mut Transaction<'_>,
    followers: &[JobRecord],
    execution: ExecutionKey,
    step: StepKey,
) -> Result<()> {
    for job in followers {
        let Some(name) = job.options.after.as_ref().and_then(|after| after.rows_from.as_deref()) else { continue };
        // A stored transcript starts with its `rows_returned`.
        let sql = "select ordinal from step_executions s join target_executions t using (step_key)
                   where step_key = $1 and lower(s.name) = lower($2) and t.lifecycle = 'Succeeded'
                   and transcript not like '[0,%' limit 1";
        if tx.first::<i64>(sql, params![step, name])?.is_some() {
            start(tx, job, execution)?;
        }
    }
    Ok(())
}

pub(crate) fn after_success(tx: &mut Transaction<'_>, followers: &[JobRecord], execution: ExecutionKey) -> Result<()> {
    let waits_for_rows = |job: &JobRecord| job.options.after.as_ref().is_some_and(|after| after.rows_from.is_some());
    followers.iter().filter(|job| !waits_for_rows(job)).try_for_each(|job| start(tx, job, execution))
}

fn start(tx: &mut Transaction<'_>, job: &JobRecord, cause: ExecutionKey) -> Result<()> {
    let cause: Uuid = tx.one("select id from executions where execution_key = $1", params![cause])?;
    // So a step that is retried, and ends a second time, starts nothing twice.
    let id = Uuid::new_v5(&cause, job.id.as_bytes());
    if !job.enabled || !starting::has_steps(tx, job.key, job.version)? || starting::has_id(tx, id)? {
        return Ok(());
    }
    if firing::is_paused(tx)? {
        tracing::warn!(job = job.name, after = %cause, "not started, as schedules are paused");
        return Ok(());
    }
    let by = format!("execution {cause}");
    let Ok(admitted) = admitting::admit(tx, &Applicant::of_job(id, &by, job))? else { return Ok(()) };
    starting::start_job(tx, &Start { id, job: job.key, version: job.version, slot: None, by: &by, admitted }).map(drop)
}
