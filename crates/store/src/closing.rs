//! Ends a step once every target is accounted for, and then opens the next or ends the execution.

use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::lifecycle::Lifecycle;

use crate::alerts::endings;
use crate::sql::{Json, Transaction, params};
use crate::{ExecutionKey, JobKey, Result, StepKey, Store, Tally, Topic, history, look, starting};

impl Store {
    /// Cancels the targets that wait, and asks the agents to stop the others. Returns whether it was still active.
    pub fn request_cancel(&self, execution: ExecutionKey) -> Result<bool> {
        self.write(|tx| cancel(tx, execution))
    }

    pub fn cancel_all_of(&self, job: JobKey) -> Result<()> {
        self.write(|tx| {
            let sql = "select execution_key from open_steps where job_key = $1 and canceled = 0";
            tx.all(sql, params![job], |row| row.get())?.into_iter().try_for_each(|key| cancel(tx, key).map(drop))
        })
    }
}

fn cancel(tx: &mut Transaction<'_>, execution: ExecutionKey) -> Result<bool> {
    let sql = "update open_steps set canceled = 1 where execution_key = $1 returning step_key";
    let Some(step) = tx.first(sql, params![execution])? else { return Ok(false) };
    look::mark_changed(tx, step)?;
    advance(tx, step).map(|()| true)
}

/// Call after anything that may have been the last that an open step waited for.
pub(crate) fn advance(tx: &mut Transaction<'_>, step: StepKey) -> Result<()> {
    let sql = "select execution_key, canceled, case when list_time is null then 0 else 1 end from open_steps where step_key = $1";
    let open: Option<(ExecutionKey, bool, bool)> =
        tx.all(sql, params![step], |row| Ok((row.get()?, row.get()?, row.get()?)))?.pop();
    let Some((execution, canceled, awaits_listing)) = open else { return Ok(()) };
    if canceled {
        give_up(tx, step, "the execution was canceled")?;
    }
    let queued: Option<i64> = tx.first("select ordinal from queue where step_key = $1 limit 1", params![step])?;
    if queued.is_some() || (awaits_listing && !canceled) {
        return Ok(());
    }
    if !close_step(tx, step, canceled)?.lets_job_go_on() {
        return end_execution(tx, execution, canceled, false);
    }
    match (starting::next_step_id(tx, execution)?, canceled) {
        (Some(step_id), false) => starting::open_step(tx, execution, step_id),
        (next, _) => end_execution(tx, execution, canceled, next.is_some()),
    }
}

/// Ends the targets that nobody has claimed, and lists nothing more.
pub(crate) fn give_up(tx: &mut Transaction<'_>, step: StepKey, why: &str) -> Result<()> {
    let waiting = Failure::new(Cause::NotStarted, format!("{why} before this target's turn"));
    let backing_off = Failure::new(Cause::NotStarted, format!("{why} while this target waited for a retry"))
        .with_hint("`execution show --format json` has the errors of its earlier attempts");
    tx.execute(
        "insert into target_executions
             (step_key, ordinal, server_key, database_name, lifecycle, effect, attempts, start_time, end_time, error, predecessor)
         select step_key, ordinal, server_key, database_name, $2, effect, attempts, start_time, $3,
                case when attempts = 0 then $4 else $5 end, predecessor
         from queue where step_key = $1 and agent is null",
        params![step, waiting.cause.lifecycle(), tx.now, Json(&waiting), Json(&backing_off)],
    )?;
    tx.execute("delete from queue where step_key = $1 and agent is null", params![step])?;
    let sql = "update open_steps set list_time = null, lister = null where step_key = $1 and list_time is not null";
    if tx.execute(sql, params![step])? > 0 {
        let sql =
            "update target_executions set lifecycle = 'Canceled' where step_key = $1 and lifecycle = 'WaitingForRetry'";
        tx.execute(sql, params![step])?;
    }
    Ok(())
}

fn close_step(tx: &mut Transaction<'_>, step: StepKey, canceled: bool) -> Result<Lifecycle> {
    let tally = history::tally(tx, step)?;
    let endings = if canceled && tally.total() == 0 { vec![Lifecycle::Canceled] } else { tally.lifecycles() };
    let lifecycle = Lifecycle::of_parent(&endings, canceled);
    let sql = "update step_executions set lifecycle = $2, tally = $3, end_time = $4 where step_key = $1";
    tx.execute(sql, params![step, lifecycle, Json(tally), tx.now])?;
    tx.execute("delete from open_steps where step_key = $1", params![step])?;
    Ok(lifecycle)
}

fn end_execution(tx: &mut Transaction<'_>, execution: ExecutionKey, canceled: bool, was_cut_short: bool) -> Result<()> {
    let sql = "select lifecycle from step_executions where execution_key = $1";
    let mut endings = tx.all(sql, params![execution], |row| row.get())?;
    endings.extend(was_cut_short.then_some(Lifecycle::Canceled));
    let lifecycle = Lifecycle::of_parent(&endings, canceled);
    let sql = "update executions set lifecycle = $2, end_time = $3 where execution_key = $1 returning job_key";
    if let Some(job) = tx.one(sql, params![execution, lifecycle, tx.now])? {
        endings::record(tx, job, execution, lifecycle)?;
    }
    // Any other may be retried, and then needs them.
    if lifecycle.lets_job_go_on() {
        tx.execute("delete from expansions where execution_key = $1", params![execution])?;
    }
    if tracing::enabled!(tracing::Level::INFO) {
        let history::Execution { id, job, steps, .. } = history::load(tx, execution)?;
        let count = |of: fn(&Tally) -> usize| steps.iter().map(|step| of(&step.tally)).sum::<usize>();
        let (targets, succeeded) = (count(Tally::total), count(|tally| tally.succeeded));
        tracing::info!(execution = %id, job, %lifecycle, targets, succeeded, "execution ended");
    }
    tx.ring(Topic::Ended);
    Ok(())
}
