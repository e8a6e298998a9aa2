//! Finds sessions at the server by the named locks that they hold, and ends them and their statements.

use std::sync::atomic::{AtomicBool, Ordering};

use sqlfleet_core::AgentId;
use sqlfleet_core::failure::Failure;
use sqlfleet_core::script::Kind;
use tokio::time::sleep;

use super::connection::{Connection, Peer};
use super::{Server, text_literal};
use crate::Task;
use crate::mark::{Mark, session_name};
use crate::stop::{GENTLE_TRIES, POLL, insist};

const LOCKS_PER_QUERY: usize = 200;
const NO_SUCH_SESSION: &str = "1094";

/// A lock has one holder, so each session adds its id to the name. MySQL allows 64 characters in all.
pub struct Lock(String);

impl Lock {
    /// Held from the login on, also while the session is idle.
    pub fn of_agent(agent: &AgentId) -> Self {
        Self(session_name(agent, None))
    }

    pub fn of_work(mark: Mark) -> Self {
        Self(format!("sqlfleet {mark}"))
    }

    /// An expression that takes it.
    pub fn take(&self) -> String {
        format!("get_lock({}, 0)", self.name("connection_id()"))
    }

    fn holder(&self, session: &str) -> String {
        format!("is_used_lock({})", self.name(session))
    }

    fn name(&self, session: &str) -> String {
        format!("concat_ws(' ', {}, {session})", text_literal(&self.0))
    }
}

/// One of this agent's sessions, as the control session finds it.
pub struct Handle {
    pub peer: Peer,
    /// Without one, the id is all there is to go by. Some clusters have no named locks.
    pub lock: Option<Lock>,
}

impl Handle {
    pub fn of_task(task: &Task, peer: Peer, has_lock: bool) -> Self {
        let gave_it_up = || task.work.script.text().to_ascii_lowercase().contains("release_all_locks");
        Self { peer, lock: (has_lock && !gave_it_up()).then(|| Lock::of_work(Mark::of(task))) }
    }

    /// Only the session itself can tell whether this took effect.
    async fn end(&self, server: &Server, gentle_tries: usize) {
        insist(|round| async move {
            self.kill(server, if round < gentle_tries { "query" } else { "connection" }).await;
            false
        })
        .await;
    }

    pub async fn kill(&self, server: &Server, what: &str) {
        let Ok(mut control) = server.control(self.peer.address).await else { return };
        let id = self.peer.session_id.to_string();
        // After a restart, or on another server behind the same address, the id is that of someone else's session.
        let is_ours = match &self.lock {
            Some(lock) => {
                control.query(&format!("select {}", lock.holder(&id))).await.is_ok_and(|rows| rows == [[id.as_str()]])
            }
            None => true,
        };
        if is_ours {
            let _ = control.query(&format!("kill {what} {id}")).await;
        }
        control.close().await;
    }
}

/// Once the task is told to stop, keeps telling the server. Returns only if the server never obeys.
pub async fn enforce(server: &Server, task: &Task, peer: &Peer, has_lock: bool, has_fired: &AtomicBool) {
    task.stop.cancelled().await;
    has_fired.store(true, Ordering::Relaxed);
    // A procedure can catch the end of its query, or take a SLEEP() that was cut short for a whole one, and write on.
    let could_write_on = task.work.script.statements().iter().any(|statement| statement.kind == Kind::Procedure);
    let session = Handle::of_task(task, peer.clone(), has_lock);
    session.end(server, if could_write_on { 0 } else { GENTLE_TRIES }).await;
}

/// Ends the other sessions that hold the lock, and waits until they have gone, or until `go_on` fails.
pub async fn end_holders(
    connection: &mut Connection,
    lock: &Lock,
    go_on: impl Fn() -> Result<(), Failure>,
) -> Result<(), Failure> {
    let own = connection.peer.session_id.to_string();
    let mut holders = Vec::new();
    for ids in session_ids(connection).await?.chunks(LOCKS_PER_QUERY) {
        let checks: Vec<String> = ids.iter().map(|id| lock.holder(id)).collect();
        holders.extend(connection.query(&format!("select {}", checks.join(", "))).await?.concat());
    }
    holders.retain(|id| !id.is_empty() && *id != own);
    for id in &holders {
        match connection.query(&format!("kill connection {id}")).await {
            Err(failure) if failure.code.as_deref() != Some(NO_SUCH_SESSION) => return Err(failure),
            _ => {}
        }
    }
    // A session stays listed while it rolls back.
    while !holders.is_empty() && session_ids(connection).await?.iter().any(|id| holders.contains(id)) {
        go_on()?;
        sleep(POLL).await;
    }
    Ok(())
}

/// Not from `information_schema`, where MySQL fails the whole query if any session's statement holds an emoji.
async fn session_ids(connection: &mut Connection) -> Result<Vec<String>, Failure> {
    Ok(connection.query("show processlist").await?.into_iter().filter_map(|row| row.into_iter().next()).collect())
}
