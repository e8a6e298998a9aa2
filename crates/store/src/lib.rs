//! The job database, on SQLite or PostgreSQL.
//!
//! Each operation is written once and is one transaction. Writers take turns on both engines, so an operation may
//! read and then write with no further locking. Calls block.

mod agents;
mod applying;
mod capacity;
mod closing;
mod error;
mod exchange;
mod firing;
mod history;
mod key_check;
mod look;
mod migrations;
mod outcomes;
mod overlap;
mod permits;
mod planning;
mod registry;
mod reopening;
mod rescue;
mod retiring;
mod saved_jobs;
mod settings;
mod sql;
mod starting;
mod steps;
mod targets;
mod transactions;

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

pub use agents::{NewAgent, Resident};
pub use capacity::{
    CapacityAction, CapacityEvent, CapacityLimitExceeded, CapacityStatus, Charge, Consumer, Contribution, PastCharge,
    Payer, StageEnd, TimepointRecord, WorkspaceStatus,
};
pub use error::StoreError;
pub use exchange::{Ask, Exchange, Grant, LaneAsk, LaneGrant};
pub use history::{Execution, StepExecution, Tally};
pub use look::{ChangedStep, Listing, Look, News};
pub use migrations::FORMAT_VERSION;
pub use outcomes::{Claim, ClaimKey, Outcome};
pub use permits::Permit;
pub use planning::{Planned, PlannedServer, Unresolved};
pub use saved_jobs::{JobRecord, JobVersion, Saved};
use sql::Dialect;
pub use sql::postgres_connection::{PostgresHost, PostgresLocation};
pub use starting::NewExecution;
pub use steps::{JobIdentity, QueuedServer, SavedStep, StepContext};
pub use targets::{Filter, TargetExecution};
use transactions::Listener;
pub use transactions::Topic;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExecutionKey(i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StepKey(i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobKey(i64);

/// One place in one step's plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ServerKey(i64);

impl std::fmt::Display for StepKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PostgresLocation>),
}

pub struct Store {
    dialect: Mutex<Box<dyn Dialect>>,
    lease: Duration,
    leases_expire: bool,
    patience: Mutex<Duration>,
    listener: OnceLock<Listener>,
}

impl Store {
    /// Makes the job database on first use, and brings an older one up to date.
    pub fn open(location: &Location, lease: Duration) -> Result<Self> {
        let dialect: Box<dyn Dialect> = match location {
            Location::Sqlite(path) => Box::new(sql::sqlite::Sqlite::open(path)?),
            Location::Postgres(location) => Box::new(sql::postgres::Postgres::open(location, lease)?),
        };
        let store = Self {
            leases_expire: dialect.leases_expire(),
            dialect: Mutex::new(dialect),
            lease,
            patience: Mutex::default(),
            listener: OnceLock::new(),
        };
        store.migrate()?;
        Ok(store)
    }

    /// Why an acknowledged write could be lost, if it could.
    pub fn durability_gap(&self) -> Result<Option<&'static str>> {
        self.read(|tx| tx.dialect.durability_gap())
    }
}
