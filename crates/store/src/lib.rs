//! The job database, on SQLite or PostgreSQL.
//!
//! Each operation is written once and is one transaction. Writers take turns on both engines, so an operation may
//! read and then write with no further locking. Calls block.

mod applying;
mod closing;
mod error;
mod exchange;
mod history;
mod key_check;
mod leases;
mod migrations;
mod planning;
mod registry;
mod retiring;
mod saved_jobs;
mod settings;
mod sql;
mod targets;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub use error::StoreError;
pub use exchange::{Ask, Claim, Exchange, Grant, Outcome, Reply};
pub use history::{Execution, StepExecution, Tally};
pub use migrations::FORMAT_VERSION;
pub use planning::{NewExecution, PlannedServer, QueuedServer, Unresolved};
pub use saved_jobs::{JobRecord, JobVersion, Saved};
pub use sql::postgres::PostgresLocation;
use sql::{Dialect, Transaction};
pub use targets::{Filter, TargetExecution};

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExecutionKey(i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StepKey(i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobKey(i64);

/// One server, with one login, in one step's plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ServerKey(i64);

impl ServerKey {
    /// Names the permit of one of a step's writers to its output. No target has such a key.
    pub fn of_output(step: StepKey, writer: usize) -> Self {
        Self(-(step.0 << 8 | writer as i64))
    }
}

/// What one process wakes the others for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// There is something new to run or to stop, or a definition or a setting has changed.
    Work,
    /// Sessions at some server are free, or idle ones are needed.
    Room,
    /// An execution has ended.
    Ended,
}

pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PostgresLocation>),
}

pub struct Store {
    dialect: Mutex<Box<dyn Dialect>>,
    lease: Duration,
}

impl Store {
    /// Makes the job database on first use, and brings an older one up to date.
    pub fn open(location: &Location, lease: Duration) -> Result<Self> {
        let dialect: Box<dyn Dialect> = match location {
            Location::Sqlite(path) => Box::new(sql::sqlite::Sqlite::open(path)?),
            Location::Postgres(location) => Box::new(sql::postgres::Postgres::open(location, lease)?),
        };
        let store = Self { dialect: Mutex::new(dialect), lease };
        store.migrate()?;
        Ok(store)
    }

    /// Why an acknowledged write could be lost, if it could.
    pub fn durability_gap(&self) -> Result<Option<&'static str>> {
        self.read(|tx| tx.dialect.durability_gap())
    }

    fn read<T>(&self, operation: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        self.transact(false, operation)
    }

    fn write<T>(&self, operation: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        self.transact(true, operation)
    }

    fn transact<T>(&self, writes: bool, operation: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let mut dialect = self.dialect.lock().unwrap_or_else(PoisonError::into_inner);
        let result = dialect.begin(writes).and_then(|now| {
            let now = now + jiff::SignedDuration::from_micros(sqlfleet_hooks::clock_offset());
            let value = operation(&mut Transaction { dialect: dialect.as_mut(), now, rung: Vec::new() })?;
            dialect.batch("commit").map(|()| value)
        });
        if result.is_err() {
            // The first error is the one to report; this fails only when no transaction is left.
            let _ = dialect.batch("rollback");
        }
        result
    }
}
