//! Runs users' queries on the views, on read-only connections that nothing else uses.
//!
//! The rows go to a spool, so that a slow client holds neither a connection nor a snapshot.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sqlfleet_core::definitions::folded;

use super::postgres_reader::PostgresReader;
use super::sqlite_reader::SqliteReader;
use super::{Datum, Flavor, Spool, View};
use crate::{Location, Store, StoreError};

const MOST_AT_ONCE: usize = 8;
const MOST_IDLE: usize = 2;
const MOST_SPOOLED_BYTES: u64 = 1 << 30;
/// How soon a wait notices that it should stop.
pub(super) const GLANCE: Duration = Duration::from_millis(20);

/// Whether to give up.
pub type Stop = Arc<dyn Fn() -> bool + Send + Sync>;
/// `None` fails the query.
pub type Compute = Arc<dyn Fn(Vec<Datum>) -> Option<Datum> + Send + Sync>;

pub struct ViewQuery {
    /// One `select` of `width` columns, each a `bigint`, `double precision` or `text`, with `$n` for parameters.
    pub sql: String,
    pub width: usize,
    /// All that it reads, each by its [`View::alias`].
    pub views: Vec<&'static View>,
    /// None is NULL.
    pub parameters: Vec<Datum>,
    /// On SQLite it is the function `compute(…)`. There `comparable(text)` is [`comparable`].
    pub compute: Compute,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the query was stopped")]
    Stopped,
    #[error("the result is larger than {} GiB; add a filter or TOP, or select fewer columns", MOST_SPOOLED_BYTES >> 30)]
    TooLarge,
    #[error("the rows could not be kept in the temporary folder: {0}")]
    Spool(#[from] std::io::Error),
    /// It is past one of the engine's own limits.
    #[error("the job database can't run this query: {0}")]
    Refused(String),
    /// The query's own fault, with its SQLSTATE.
    #[error("{1}")]
    Value(String, String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The form in which texts are equal that differ only in case and trailing spaces.
pub fn comparable(text: &str) -> String {
    folded(text.trim_end_matches(' '))
}

pub(super) type Take<'a> = &'a mut dyn FnMut(&[Datum]) -> Result<(), ReadError>;

pub(super) trait Reader: Send {
    fn read(&mut self, query: &ViewQuery, stop: &Stop, take: Take<'_>) -> Result<(), ReadError>;
}

pub(crate) struct Readers {
    location: Location,
    pool: Mutex<Pool>,
    freed: Condvar,
}

#[derive(Default)]
struct Pool {
    idle: Vec<Box<dyn Reader>>,
    busy: usize,
}

/// A place among the queries that run at once.
struct Turn<'a>(&'a Readers);

impl Store {
    pub fn flavor(&self) -> Flavor {
        if let Location::Sqlite(_) = self.view_readers.location { Flavor::Sqlite } else { Flavor::Postgres }
    }

    /// With `workspaces`, the views hold only their jobs and executions.
    pub fn read_views(&self, mut query: ViewQuery, workspaces: &[String], stop: &Stop) -> Result<Spool, ReadError> {
        let numbers = (query.parameters.len() + 1..).take(workspaces.len());
        let list = Vec::from_iter(numbers.map(|number| format!("lower(${number})"))).join(", ");
        query.parameters.extend(workspaces.iter().cloned().map(Datum::Text));
        let list = (!workspaces.is_empty()).then_some(list.as_str());
        let definitions = Vec::from_iter(query.views.iter().map(|view| view.definition(self.flavor(), list)));
        if !definitions.is_empty() {
            query.sql = format!("with {}\n{}", definitions.join(",\n"), query.sql);
        }
        tracing::debug!(sql = query.sql, "reading the views");
        self.view_readers.read(&query, stop).map_err(|error| if stop() { ReadError::Stopped } else { error })
    }
}

impl Readers {
    pub fn new(location: Location) -> Self {
        Self { location, pool: Mutex::default(), freed: Condvar::new() }
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self, query: &ViewQuery, stop: &Stop) -> Result<Spool, ReadError> {
        let _turn = self.turn(stop)?;
        let idle = self.pool().idle.pop();
        match idle.map(|reader| self.read_on(reader, query, stop)) {
            // The server may have closed it while it was idle.
            None | Some(Err(ReadError::Store(StoreError::Unavailable(_)))) => {}
            Some(result) => return result,
        }
        let reader: Box<dyn Reader> = match &self.location {
            _ if stop() => return Err(ReadError::Stopped),
            Location::Sqlite(path) => Box::new(SqliteReader::open(path)?),
            Location::Postgres(location) => Box::new(PostgresReader::open(location)?),
        };
        self.read_on(reader, query, stop)
    }

    fn turn(&self, stop: &Stop) -> Result<Turn<'_>, ReadError> {
        let mut pool = self.pool();
        while pool.busy == MOST_AT_ONCE {
            if stop() {
                return Err(ReadError::Stopped);
            }
            pool = self.freed.wait_timeout(pool, GLANCE).unwrap_or_else(PoisonError::into_inner).0;
        }
        pool.busy += 1;
        Ok(Turn(self))
    }

    fn read_on(&self, mut reader: Box<dyn Reader>, query: &ViewQuery, stop: &Stop) -> Result<Spool, ReadError> {
        let mut spool = Spool::new(query.width);
        reader.read(query, stop, &mut |row| {
            spool.push(row)?;
            if spool.bytes() > MOST_SPOOLED_BYTES { Err(ReadError::TooLarge) } else { Ok(()) }
        })?;
        let mut pool = self.pool();
        // A cancel that came too late for this query could meet the next.
        if pool.idle.len() < MOST_IDLE && !stop() {
            pool.idle.push(reader);
        }
        Ok(spool)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.pool().busy -= 1;
        self.0.freed.notify_one();
    }
}
