//! One attempt on one target, under its timeout.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jiff::Timestamp;
use sqlfleet_core::attempt::Attempt;
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_drivers::rows::Rows;
use sqlfleet_drivers::{Contact, Report, Session, Task};
use tokio_util::sync::CancellationToken;

use crate::run::StepRun;

pub struct Ended {
    pub attempt: Attempt,
    pub took: Duration,
    pub contact: Contact,
    pub rows: Option<Rows>,
}

impl Ended {
    /// An attempt that was spared the trouble, as its server has just refused another.
    pub fn refused(failure: Failure) -> Self {
        let now = Some(Timestamp::now());
        let attempt = Attempt { start_time: now, end_time: now, error: Some(failure), ..Attempt::default() };
        Self { attempt, took: Duration::ZERO, contact: Contact::None, rows: None }
    }
}

/// Stops the work when its time is up, and still waits for its end. Also returns whether that stop was the first.
pub async fn within<T>(time: Duration, stop: &CancellationToken, work: impl Future<Output = T>) -> (T, bool) {
    let mut work = pin!(work);
    if let Ok(value) = tokio::time::timeout(time, &mut work).await {
        return (value, false);
    }
    let was_stopped = stop.is_cancelled();
    stop.cancel();
    (work.await, !was_stopped)
}

pub async fn attempt(run: &StepRun, session: &mut dyn Session, task: Task, time_left: Duration) -> Ended {
    let (started, start_time, stop) = (Instant::now(), Timestamp::now(), task.stop.clone());
    let (report, timed_out) = within(time_left, &stop, AssertUnwindSafe(session.run(task)).catch_unwind()).await;
    let Report { mut failure, effect, contact, transcript, rows } = report.unwrap_or_else(|_| Report {
        failure: Some(Failure::new(Cause::Other, "sqlfleet's driver crashed on this target")),
        effect: run.step.mode.effect_when_lost(),
        contact: Contact::Lost,
        ..Report::default()
    });
    if let Some(failure) = &mut failure
        && timed_out
        && failure.cause == Cause::Canceled
    {
        failure.cause = Cause::Timeout;
        failure.message = format!("the timeout of {:?} ran out: {}", run.step.timeout, failure.message);
    }
    if run.step.output.is_some() && rows.is_none() {
        failure.get_or_insert(Failure::new(Cause::Output, "the script returned no result set to collect"));
    }
    run.counters.saw_result_sets(if failure.is_none() { transcript.result_sets } else { 0 });
    if failure.is_none() {
        sqlfleet_hooks::reach("committed");
    }
    let attempt =
        Attempt { start_time: Some(start_time), end_time: Some(Timestamp::now()), effect, error: failure, transcript };
    Ended { attempt, took: started.elapsed(), contact, rows }
}
