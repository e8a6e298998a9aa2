//! Publishes each target's rows to the step's output table, once.
//!
//! A target whose script has succeeded stays claimed until its rows are committed, together with a receipt. Whoever
//! tries again after a lost answer or a crash finds the receipt, and writes nothing.

mod publish;
mod table;
mod writer;

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use futures_util::future::try_join_all;
use sqlfleet_core::Engine;
use sqlfleet_core::failure::Failure;
use sqlfleet_core::step::Destination;
use sqlfleet_drivers::joined;
use sqlfleet_drivers::rows::Rows;
use sqlfleet_store::{Claim, StoreError};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout_at};

use crate::Service;
use crate::attempt::Ended;
use crate::run::StepRun;
use writer::Writer;

/// Small results wait this long for company, so that they don't cost a commit each. No target waits for them.
const GATHER_FOR: Duration = Duration::from_millis(40);
/// SQL Server takes at most 1,000 rows in the one `INSERT` of the receipts.
const MOST_TARGETS: usize = 500;
const ENOUGH_ROWS: u64 = 50_000;
const MOST_WRITERS: usize = 4;

/// One target's rows, on their way.
pub struct Parcel {
    /// The key of its receipt.
    pub id: uuid::Uuid,
    pub claim: Claim,
    pub server: Arc<str>,
    pub rows: Rows,
    /// Its attempt gets an error if the rows can't be published.
    pub ended: Ended,
}

/// It holds at most one small entry per target, as the rows are in the spool.
pub type Inbox = mpsc::UnboundedSender<Parcel>;

pub struct Collector {
    service: Service,
    run: Arc<StepRun>,
    destination: Destination,
    max_connections: usize,
    parcels: Mutex<mpsc::UnboundedReceiver<Parcel>>,
}

impl Collector {
    /// The inbox of a step with an output. Where it has none that is open, there is also a new collector to run.
    pub fn inbox_for(service: &Service, run: &Arc<StepRun>) -> (Option<Inbox>, Option<Self>) {
        let Some(destination) = run.step.output.clone() else { return (None, None) };
        let mut known = run.inbox.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(inbox) = known.as_ref().and_then(mpsc::WeakUnboundedSender::upgrade) {
            return (Some(inbox), None);
        }
        let (inbox, parcels) = mpsc::unbounded_channel();
        *known = Some(inbox.downgrade());
        let max_connections = service.fleet.limits(&destination.address, run.step.max_connections).max_connections;
        let (service, run, parcels) = (service.clone(), run.clone(), Mutex::new(parcels));
        (Some(inbox), Some(Self { service, run, destination, max_connections, parcels }))
    }

    /// Returns when the inbox has been dropped and every parcel is recorded.
    pub async fn run(self) -> Result<(), StoreError> {
        let collector = Arc::new(self);
        if !collector.destination.exists {
            collector.create_table_for_all().await?;
        }
        let writers = match collector.destination.address.engine() {
            Engine::Sqlite => 1,
            _ => (collector.max_connections / 4).clamp(1, MOST_WRITERS),
        };
        let write = |number| tokio::spawn(Writer::new(collector.clone(), number == 0).run());
        let writers = Vec::from_iter((0..writers).map(write));
        try_join_all(writers.into_iter().map(async |writer| joined(writer.await))).await.map(drop)
    }

    /// The types of a new table must hold every target's values, so nothing is published until all have run.
    async fn create_table_for_all(self: &Arc<Self>) -> Result<(), StoreError> {
        let (mut receiver, mut all) = (self.parcels.lock().await, Vec::new());
        while receiver.recv_many(&mut all, usize::MAX).await > 0 {}
        let mut writer = Writer::new(self.clone(), false);
        writer.create_table(&mut all).await?;
        writer.release().await?;
        let (inbox, again) = mpsc::unbounded_channel();
        all.into_iter().for_each(|parcel| drop(inbox.send(parcel)));
        *receiver = again;
        Ok(())
    }

    /// The parcels for one transaction. It is empty if none came within `patience`, and `None` if none will.
    async fn next_batch(&self, patience: Option<Duration>) -> Option<Vec<Parcel>> {
        let first = async {
            let mut receiver = self.parcels.lock().await;
            Some((receiver.recv().await?, receiver))
        };
        let Ok(first) = tokio::time::timeout(patience.unwrap_or(Duration::MAX), first).await else {
            return Some(Vec::new());
        };
        let (first, mut receiver) = first?;
        let (mut rows, mut batch, deadline) = (first.rows.count, vec![first], Instant::now() + GATHER_FOR);
        while batch.len() < MOST_TARGETS
            && rows < ENOUGH_ROWS
            && let Ok(Some(parcel)) = timeout_at(deadline, receiver.recv()).await
        {
            rows += parcel.rows.count;
            batch.push(parcel);
        }
        Some(batch)
    }
}

impl Parcel {
    fn is_pending(&self) -> bool {
        self.ended.attempt.error.is_none()
    }

    /// The line of a failure in SQL of our own would point into the user's script.
    fn fail(&mut self, failure: &Failure) {
        let message = format!("the rows were not published: {}", failure.message);
        self.ended.attempt.error.get_or_insert(Failure { message, line: None, ..failure.clone() });
    }
}
