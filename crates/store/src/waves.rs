//! Keeps a step's [`Course`], and does to the queue what that decides.

use jiff::Timestamp;
use sqlfleet_core::rollout::{Course, Losses, Move};

use crate::sql::{Json, Transaction, params};
use crate::{ExecutionKey, Result, StepKey, closing, look};

/// The due time of a target whose wave has not come.
pub(crate) const WITHHELD: Timestamp = Timestamp::constant(250_000_000_000, 0);

pub(crate) fn save(tx: &mut Transaction<'_>, step: StepKey, course: &Course) -> Result<()> {
    tx.execute("update open_steps set course = $2 where step_key = $1", params![step, Json(course)]).map(drop)
}

/// A retry goes through the waves afresh, with the targets that it has queued.
pub(crate) fn begin_again(tx: &mut Transaction<'_>, step: StepKey, mut course: Course) -> Result<()> {
    let queued = tx.execute("update queue set due_time = $2 where step_key = $1", params![step, WITHHELD])?;
    course.withhold(queued as usize);
    save(tx, step, &course)
}

/// A loss in any step of a flow counts in the waves of its first.
pub(crate) fn count_losses(tx: &mut Transaction<'_>, step: StepKey, Losses { failed, skipped }: Losses) -> Result<()> {
    let sql = "update open_steps set failed = failed + $2, skipped = skipped + $3
               where course is not null and execution_key = (select execution_key from open_steps where step_key = $1)";
    tx.execute(sql, params![step, failed, skipped]).map(drop)
}

pub(crate) fn steer(
    tx: &mut Transaction<'_>,
    execution: ExecutionKey,
    step: StepKey,
    mut course: Course,
    losses: Losses,
) -> Result<()> {
    let sql =
        "select ordinal from open_steps join queue using (step_key) where execution_key = $1 and due_time < $2 limit 1";
    let wave_is_over = tx.first::<i64>(sql, params![execution, WITHHELD])?.is_none();
    match course.next(losses, wave_is_over, tx.now) {
        Move::Stay => Ok(()),
        Move::Stop(why) => closing::give_up(tx, step, &why),
        Move::Release(targets, due) => {
            tx.execute(
                "update queue set due_time = $3 where step_key = $1 and due_time = $2 and ordinal <= (select max(ordinal)
                 from (select ordinal from queue where step_key = $1 and due_time = $2 order by ordinal limit $4) as wave)",
                params![step, WITHHELD, due.unwrap_or(Timestamp::UNIX_EPOCH), targets],
            )?;
            save(tx, step, &course)?;
            look::mark_changed(tx, step)
        }
    }
}
