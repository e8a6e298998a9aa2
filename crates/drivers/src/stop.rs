//! How long and how often a server is told to end something.

use std::time::Duration;

use sqlfleet_core::failure::{Cause, Failure};
use tokio::time::{sleep, timeout};

const BETWEEN_TRIES: Duration = Duration::from_millis(400);
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
const SESSIONS_END_WITHIN: Duration = Duration::from_secs(5);
/// For a commit that was on its way when the connection broke.
const LAST_COMMIT: Duration = Duration::from_millis(250);
/// Between two looks at a session that is ending.
pub const POLL: Duration = Duration::from_millis(20);
/// How many tries end only the statement, before one ends its session.
pub const GENTLE_TRIES: usize = 4;

/// Repeats a try at ending a statement, as one that arrives just before the statement is ignored, and a procedure can
/// catch one. Returns true once a try says that the session has gone, and false if the server never obeys.
pub async fn insist<F: Future<Output = bool>>(mut try_to_end: impl FnMut(usize) -> F) -> bool {
    let tries = async {
        for round in 0.. {
            if try_to_end(round).await {
                return;
            }
            sleep(BETWEEN_TRIES).await;
        }
    };
    timeout(GIVE_UP_AFTER, tries).await.is_ok()
}

/// A connection can break without its server noticing, and the statement would then run on beside the limit. So its
/// session is ended before the seat is used again, as far as the server can be reached.
pub async fn after_loss<F: Future>(result: &Result<(), Failure>, end_session: impl FnOnce() -> F) {
    if result.as_ref().is_err_and(|failure| failure.cause == Cause::ConnectionLost) {
        sleep(LAST_COMMIT).await;
        // Boxed, so that an attempt that loses nothing doesn't carry room for a login.
        let _ = timeout(SESSIONS_END_WITHIN, Box::pin(end_session())).await;
    }
}

/// Bounds the wait for another agent's sessions to go.
pub async fn in_time(ending: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    timeout(SESSIONS_END_WITHIN, ending).await.unwrap_or_else(|_| {
        Err(Failure::new(Cause::Locked, "a lost agent's sessions are still at the server")
            .with_hint("they may be rolling back, or belong to a user whose sessions this one may not end"))
    })
}
