//! Opens the last step of an ended execution again, for the targets that didn't succeed.

use sqlfleet_core::effect::Effect;
use sqlfleet_core::lifecycle::Lifecycle;

use crate::backup::rewind;
use crate::capacity::admitting::Admitted;
use crate::capacity::unless_rejected;
use crate::sql::{Transaction, params};
use crate::{
    Execution, JobKey, NewAgent, Result, StepKey, Store, StoreError, closing, history, look, overlap, purging,
};

impl Store {
    /// An ad hoc run needs an `owner`. Fails if the execution is no longer as `seen`.
    pub fn reopen(
        &self,
        owner: Option<&NewAgent>,
        seen: &Execution,
        repeat_uncertain: bool,
        by: &str,
    ) -> Result<Execution> {
        let step = seen.last_step();
        let decided = self.write(|tx| {
            purging::check_is_kept(tx, step.key)?;
            let admitted = match Admitted::again(tx, seen.key, by)? {
                Ok(admitted) => admitted,
                Err(rejected) => return Ok(Err(rejected)),
            };
            let sql = "update executions set lifecycle = $2, end_time = null where execution_key = $1 and end_time = $3
                       returning job_key";
            let job: Option<JobKey> =
                tx.first(sql, params![seen.key, Lifecycle::InProgress, seen.end_time])?.ok_or(StoreError::Busy)?;
            if let Some((_, other)) = job.map_or(Ok(Vec::new()), |job| overlap::others(tx, job, seen.key))?.pop() {
                return Err(StoreError::JobIsActive(other));
            }
            if !repeat_uncertain {
                rewind::check_retry(tx, seen)?;
            }
            owner.map_or(Ok(()), |owner| self.take_lease(tx, owner, None))?;
            let sql = "update step_executions set lifecycle = $2, tally = null, end_time = null where step_key = $1";
            tx.execute(sql, params![step.key, Lifecycle::InProgress])?;
            requeue(tx, step.key, (!repeat_uncertain && !step.mode.may_repeat(Effect::Unknown)).then_some(Effect::None))?;
            let sql = "update target_executions set lifecycle = 'WaitingForRetry' where step_key = $1 and database_name is null";
            let needs_listing = tx.execute(sql, params![step.key])? > 0 || step.tally.total() == 0;
            let sql = "insert into open_steps (step_key, execution_key, job_key, owner, list_time) values ($1, $2, $3, $4, $5)";
            let owner = owner.map(|owner| owner.id.clone());
            tx.execute(sql, params![step.key, seen.key, job, owner, needs_listing.then_some(0_i64)])?;
            look::mark_changed(tx, step.key)?;
            closing::advance(tx, step.key)?;
            admitted.impose_delay(tx, seen.key)?;
            history::load(tx, seen.key).map(Ok)
        });
        unless_rejected(decided?)
    }
}

fn requeue(tx: &mut Transaction<'_>, step: StepKey, only_effect: Option<Effect>) -> Result<()> {
    macro_rules! to_repeat {
        () => {
            " from target_executions where step_key = $1 and database_name is not null
              and lifecycle not in ('Succeeded', 'Skipped') and effect = coalesce($2, effect)"
        };
    }
    let statements = [
        // A target that was canceled while it waited has its last attempt there already.
        concat!(
            "insert into earlier_attempts (step_key, ordinal, attempt, effect, start_time, end_time, error, transcript)
             select step_key, ordinal, attempts, effect, start_time, end_time, error, transcript",
            to_repeat!(),
            " and attempts > 0 on conflict do nothing"
        ),
        concat!(
            "insert into queue (step_key, server_key, due_time, ordinal, database_name, attempts, start_time, effect, predecessor)
             select step_key, server_key, 0, ordinal, database_name, attempts, start_time, effect, predecessor",
            to_repeat!()
        ),
        concat!("delete", to_repeat!()),
    ];
    statements.into_iter().try_for_each(|sql| tx.execute(sql, params![step, only_effect]).map(drop))
}
