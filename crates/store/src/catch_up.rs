//! The record of where a catch-up job's scripts have run. It is by job and script, so it outlives history and versions.
//!
//! A step's targets go into it when the step ends, and earlier if another execution of the job is about to plan.

use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};
use sqlfleet_core::definitions::{Registry, StoredScript};
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::Place;

use crate::sql::{Bulk, Json, Transaction, params, row};
use crate::{ExecutionKey, JobKey, Result, ServerKey, StepKey, Store, overlap, steps};

/// What a user says of one target.
pub struct Mark<'a> {
    pub server: &'a str,
    pub identity: String,
    pub database: &'a str,
    pub is_done: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub is_done: bool,
    step: Option<StepKey>,
}

/// Of one script. A server is known by its name and by its address, so that changing either repeats nothing.
#[derive(Default)]
pub(crate) struct Record {
    script: String,
    /// By database, with the server's name and identity.
    entries: HashMap<String, Vec<(String, String, Entry)>>,
}

impl Store {
    /// Returns whether the target was in the record.
    pub fn mark_target(&self, job: JobKey, script: &StoredScript, mark: &Mark<'_>) -> Result<bool> {
        let (script, Mark { server, identity, database, is_done }) = (hash(script), mark);
        self.write(|tx| {
            let target = params![job, script, *server, *database, *identity];
            let sql = "delete from reached_targets
                       where job_key = $1 and script = $2 and database_name = $4 and (server_name = $3 or identity = $5)";
            let was_known = tx.execute(sql, target)? > 0;
            let sql = "insert into reached_targets (job_key, script, server_name, database_name, identity, is_done)
                       values ($1, $2, $3, $4, $5, 1)";
            if *is_done {
                tx.execute(sql, target)?;
            }
            Ok(was_known)
        })
    }
}

fn hash(script: &StoredScript) -> String {
    hex::encode(Sha256::digest(script.essence()))
}

impl Record {
    fn read(tx: &mut Transaction<'_>, job: JobKey, step: StepKey) -> Result<Self> {
        let mut record = Self { script: hash(&steps::script(tx, step)?), entries: HashMap::new() };
        let sql = "select database_name, server_name, identity, is_done, step_key from reached_targets
                   where job_key = $1 and script = $2";
        for (database, entry) in tx.all(sql, params![job, record.script], |row| {
            Ok((row.get()?, (row.get()?, row.get()?, Entry { is_done: row.get()?, step: row.get()? })))
        })? {
            record.entries.entry(database).or_default().push(entry);
        }
        Ok(record)
    }

    pub fn find(&self, place: &Place, database: &str) -> Option<Entry> {
        let (entries, own) = (self.entries.get(database)?, place.address.identity(""));
        let of_server = entries.iter().filter(|(name, identity, _)| *name == place.name || *identity == own);
        of_server.map(|(.., entry)| *entry).max_by_key(|entry| entry.is_done)
    }
}

impl Entry {
    pub fn reason_to_skip(self) -> Failure {
        if self.is_done {
            return Failure::new(Cause::NotRepeated, "it has had the script since");
        }
        Failure::new(Cause::NotRepeated, "the script failed there in another execution, and some of it may have stayed")
            .with_hint("check the target; then retry that execution, or settle it with `sqlfleet job mark`")
    }
}

fn places(tx: &mut Transaction<'_>, step: StepKey) -> Result<HashMap<ServerKey, Place>> {
    let sql = "select server_key, place from step_servers where step_key = $1 and place is not null";
    Ok(tx.all(sql, params![step], |row| Ok((row.get()?, row.json()?)))?.into_iter().collect())
}

/// Adds the step's ended targets on which the script succeeded, or left something.
pub(crate) fn remember(tx: &mut Transaction<'_>, job: JobKey, step: StepKey) -> Result<()> {
    let sql =
        "select server_key, database_name, case when lifecycle = 'Succeeded' then 1 else 0 end from target_executions
               where step_key = $1 and (lifecycle = 'Succeeded' or effect <> 'none')";
    let reached: Vec<(ServerKey, String, bool)> =
        tx.all(sql, params![step], |row| Ok((row.get()?, row.get()?, row.get()?)))?;
    if reached.is_empty() {
        return Ok(());
    }
    let (record, places) = (Record::read(tx, job, step)?, places(tx, step)?);
    let mut old = Bulk::new("reached_targets", ["job_key", "script", "server_name", "database_name"]);
    let mut new = Bulk::new(
        "reached_targets",
        ["job_key", "script", "server_name", "database_name", "identity", "is_done", "step_key"],
    );
    for (server, database, is_done) in &reached {
        let (place, script, database) = (&places[server], record.script.as_str(), database.as_str());
        let known = record.find(place, database);
        if known.is_none_or(|known| *is_done && !known.is_done) {
            known.iter().for_each(|_| old.push(row![job, script, place.name.as_str(), database]));
            new.push(row![job, script, place.name.as_str(), database, place.address.identity(""), *is_done, step]);
        }
    }
    old.delete(tx)?;
    new.insert(tx)
}

/// The record of the step's script, with what the job's other active executions have done so far.
pub(crate) fn up_to_now(
    tx: &mut Transaction<'_>,
    job: JobKey,
    execution: ExecutionKey,
    step: StepKey,
) -> Result<Record> {
    overlap::others(tx, job, execution)?.into_iter().try_for_each(|(other, _)| remember(tx, job, other))?;
    Record::read(tx, job, step)
}

/// For a job that becomes a catch-up job: what history still knows of it.
pub(crate) fn remember_history(tx: &mut Transaction<'_>, job: JobKey) -> Result<()> {
    let sql = "select step_key from executions join step_executions using (execution_key) where job_key = $1";
    tx.all(sql, params![job], |row| row.get())?.into_iter().try_for_each(|step| remember(tx, job, step))
}

/// Copies the record to each server's new name or address, so that the other may change later too. The old rows stay,
/// as the old address may come back under another name.
pub(crate) fn follow_servers(tx: &mut Transaction<'_>, before: &Registry, after: &Registry) -> Result<()> {
    let mut moved = Vec::from_iter(after.servers.iter().map(|(name, server)| (name, server.address.identity(""))));
    moved.retain(|(name, identity)| before.servers.get(*name).is_none_or(|old| old.address.identity("") != *identity));
    if moved.is_empty() {
        return Ok(());
    }
    let sql = "select distinct server_name, identity from reached_targets";
    let known = tx.all(sql, params![], |row| Ok((row.get::<String>()?, row.get::<String>()?)))?;
    let (names, identities): (HashSet<_>, HashSet<_>) = known.into_iter().unzip();
    moved.retain(|(name, identity)| names.contains(*name) || identities.contains(identity));
    let sql = "insert into reached_targets (job_key, script, server_name, database_name, identity, is_done, step_key)
               select job_key, script, cast($1 as text), database_name, cast($2 as text), max(is_done), max(step_key)
               from reached_targets where server_name = $1 or identity = $2 group by job_key, script, database_name
               on conflict do nothing";
    moved.into_iter().try_for_each(|(name, identity)| tx.execute(sql, params![*name, identity]).map(drop))
}

/// Takes from a retry's queue the targets that another execution has reached since, or that a user has marked as done.
pub(crate) fn skip_overtaken(tx: &mut Transaction<'_>, job: JobKey, step: StepKey) -> Result<()> {
    let (record, places) = (Record::read(tx, job, step)?, places(tx, step)?);
    let sql = "select server_key, ordinal, database_name from queue where step_key = $1";
    let queued: Vec<(ServerKey, i64, String)> = if record.entries.is_empty() {
        Vec::new()
    } else {
        tx.all(sql, params![step], |row| Ok((row.get()?, row.get()?, row.get()?)))?
    };
    for (server, ordinal, database) in queued {
        let Some(entry) = record.find(&places[&server], &database).filter(|entry| entry.step != Some(step)) else {
            continue;
        };
        let values = params![step, server, ordinal, tx.now, Json(entry.reason_to_skip())];
        tx.execute(
            "insert into target_executions
                 (step_key, ordinal, server_key, database_name, lifecycle, effect, attempts, start_time, end_time, error)
             select step_key, ordinal, server_key, database_name, 'Skipped', effect, attempts, start_time, $4, $5
             from queue where step_key = $1 and server_key = $2 and due_time = 0 and ordinal = $3",
            values,
        )?;
        let sql = "delete from queue where step_key = $1 and server_key = $2 and due_time = 0 and ordinal = $3";
        tx.execute(sql, &values[..3])?;
    }
    Ok(())
}
