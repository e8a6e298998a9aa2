//! Why the targets of an active step have not started.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlfleet_core::target::Place;

use crate::permits::OF_STEP;
use crate::sql::{Transaction, params};
use crate::{ExecutionKey, Result, StepKey, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WaitReason {
    /// It was canceled, and its running scripts are being ended.
    Canceling,
    CapacityDelay,
    /// Its servers are being listed, or will be again.
    Listing,
    /// Before a retry.
    BackOff,
    MaxParallelism,
    /// A dead agent's sessions count at the server until another has ended them.
    DeadAgent,
    /// The server's `max_connections`.
    ServerLimit,
    /// No limit in the job database holds them. The agents are busy, or are probing a server that refuses sessions.
    Turn,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Wait {
    pub reason: WaitReason,
    /// The limit that is reached.
    pub limit: Option<usize>,
    /// None for what concerns the whole step.
    pub servers: Vec<String>,
    pub targets: usize,
    /// When the first of them is due.
    pub until: Option<Timestamp>,
}

/// A limit that is used up.
struct Full {
    limit: usize,
    has_dead_agent: bool,
}

/// Unclaimed targets at one place.
struct Queued {
    identity: String,
    place: Place,
    targets: usize,
    /// `None` if they are due.
    until: Option<Timestamp>,
}

impl Store {
    /// None once the execution has ended.
    pub fn waits(&self, execution: ExecutionKey) -> Result<Vec<Wait>> {
        self.read(|tx| {
            let sql = "select step_key, canceled, list_time, delayed_until
                       from open_steps join executions using (execution_key) where execution_key = $1";
            let open: Option<(StepKey, bool, Option<Timestamp>, Option<Timestamp>)> =
                tx.all(sql, params![execution], |row| Ok((row.get()?, row.get()?, row.get()?, row.get()?)))?.pop();
            let Some((step, is_canceled, list_time, delayed_until)) = open else { return Ok(Vec::new()) };
            let now = tx.now;
            let whole = |reason, until| Wait { reason, limit: None, servers: Vec::new(), targets: 0, until };
            if is_canceled {
                return Ok(vec![whole(WaitReason::Canceling, None)]);
            }
            if delayed_until > Some(now) {
                return Ok(vec![whole(WaitReason::CapacityDelay, delayed_until)]);
            }
            let listing = list_time.map(|time| whole(WaitReason::Listing, Some(time).filter(|time| *time > now)));
            Ok(listing.into_iter().chain(of_queue(tx, step)?).collect())
        })
    }
}

fn of_queue(tx: &mut Transaction<'_>, step: StepKey) -> Result<Vec<Wait>> {
    let (full, mut waits) = (full_limits(tx)?, BTreeMap::new());
    for Queued { identity, place, targets, until } in queued(tx, step)? {
        let of_pool = format!("{OF_STEP}{step} {identity} {}", place.pool.unwrap_or_default());
        let (reason, limit) = match (until, full.get(&of_pool), full.get(&identity)) {
            (Some(_), ..) => (WaitReason::BackOff, None),
            (_, Some(pool), _) => (WaitReason::MaxParallelism, Some(pool.limit)),
            (_, _, Some(server)) if server.has_dead_agent => (WaitReason::DeadAgent, None),
            (_, _, Some(server)) => (WaitReason::ServerLimit, Some(server.limit)),
            _ => (WaitReason::Turn, None),
        };
        let wait =
            waits.entry((reason, limit)).or_insert(Wait { reason, limit, servers: Vec::new(), targets: 0, until });
        (wait.targets, wait.until) = (wait.targets + targets, wait.until.min(until));
        wait.servers.extend((wait.servers.last() != Some(&place.name)).then_some(place.name));
    }
    Ok(waits.into_values().collect())
}

fn queued(tx: &mut Transaction<'_>, step: StepKey) -> Result<Vec<Queued>> {
    let sql = "select identity, place, targets, case when due_time > $2 then due_time end
               from (select server_key, count(*) as targets, min(due_time) as due_time from queue
                     where step_key = $1 and agent is null group by server_key, due_time > $2) as queued
               join step_servers using (server_key) where step_key = $1 order by name";
    tx.all(sql, params![step, tx.now], |row| {
        Ok(Queued { identity: row.get()?, place: row.json()?, targets: row.get()?, until: row.get()? })
    })
}

fn full_limits(tx: &mut Transaction<'_>) -> Result<HashMap<String, Full>> {
    let sql = "select identity, min(most), max(orphaned) from permits group by identity having sum(held) >= min(most)";
    let full =
        tx.all(sql, params![], |row| Ok((row.get()?, Full { limit: row.get()?, has_dead_agent: row.get()? })))?;
    Ok(full.into_iter().collect())
}
