//! What every interface calls. Calls that aren't async block, so async code makes them off its own threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlfleet_core::definitions::StoredScript;
use sqlfleet_core::step::Mode;
use sqlfleet_drivers::blocking;
use sqlfleet_store::{
    Execution, ExecutionKey, Filter, NewExecution, Planned, Resident, StepExecution, Store, StoreError, TargetExecution,
};
use tokio_util::sync::CancellationToken;

use crate::resident::Pulse;
use crate::signals::Signals;
use crate::worker::schedule_retries;
use crate::{Fleet, JobDatabase, Keyring, OpenError, Plan, Program, Run, Summary};

#[derive(Clone)]
pub struct Service {
    pub(crate) store: Arc<Store>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) pulse: Arc<Pulse>,
}

impl Service {
    /// Also settles the work of any process that has died.
    pub fn open(job_database: &JobDatabase, lease: Duration) -> Result<Self, OpenError> {
        let store = Arc::new(job_database.open(lease)?);
        store.rescue()?;
        let fleet = Fleet::new(job_database).with_keyring(Keyring::new(store.clone()));
        Ok(Self { store, fleet: Arc::new(fleet), signals: Arc::default(), pulse: Arc::default() })
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// Lets the fleet know the saved credentials, servers and target groups.
    pub fn load_registry(&self) -> Result<(), StoreError> {
        self.store.registry().map(|registry| self.fleet.adopt(registry))
    }

    /// Enough for an ad hoc run without target groups, which shares the limits of the saved servers.
    pub fn load_servers(&self) -> Result<(), StoreError> {
        self.store.servers().map(|servers| self.fleet.adopt(servers))
    }

    /// Records an ad hoc execution and its plan, under this process's lease.
    pub fn start(&self, mut program: Program, plan: Plan) -> Result<Run, StoreError> {
        if program.step.mode != Mode::ReadOnly {
            program.step.unmet_excludes = plan.idle_names().cloned().collect();
        }
        let new = NewExecution {
            id: uuid::Uuid::new_v4(),
            step_name: if program.step.mode == Mode::ReadOnly { "query" } else { "exec" }.to_owned(),
            step: program.step.clone(),
            script: StoredScript { text: std::mem::take(&mut program.masked_script), sealed: None },
        };
        let mut plan = Planned { expansions: Vec::new(), ..plan.into() };
        schedule_retries(&mut plan.unresolved, &new.step, 0);
        let execution = self.under_new_lease(|| self.store.start(&self.fleet.as_agent(), &new, &plan))?;
        Run::new(self, &execution, program)
    }

    /// Leaves the execution to an agent. See [`Self::follow`].
    pub fn start_job(&self, name: &str, version: Option<u32>) -> Result<Execution, StoreError> {
        self.store.start_job(name, version, &self.fleet.as_agent().started_by)
    }

    /// Asks whichever processes run it to stop. Returns whether it was still active.
    pub fn cancel(&self, execution: &Execution) -> Result<bool, StoreError> {
        self.store.request_cancel(execution.key)
    }

    /// By its id, the start of its id, or `last`.
    pub fn execution(&self, reference: &str) -> Result<Execution, StoreError> {
        self.store.rescue()?;
        self.store.find_execution(reference)
    }

    /// The newest first: all, or one job's.
    pub fn executions(&self, job: Option<&str>, most: usize) -> Result<Vec<Execution>, StoreError> {
        self.store.executions(job, most)
    }

    pub fn for_each_target(
        &self,
        step: &StepExecution,
        filter: Filter,
        visit: impl FnMut(TargetExecution<'_>),
    ) -> Result<(), StoreError> {
        self.store.for_each_target(step.key, filter, visit)
    }

    pub fn summary(&self, step: &StepExecution) -> Result<Summary, StoreError> {
        Summary::read(&self.store, step)
    }

    pub fn residents(&self) -> Result<Vec<Resident>, StoreError> {
        self.store.residents()
    }

    pub fn default_concurrency(&self) -> Result<u32, StoreError> {
        self.store.default_concurrency()
    }

    /// Changes the resident agents whose id starts with `only`, or all of them and the default. Returns how many.
    pub fn resize(&self, only: Option<&str>, concurrency: u32) -> Result<usize, StoreError> {
        self.store.resize(only, concurrency)
    }

    pub fn pause_schedules(&self, paused: bool) -> Result<(), StoreError> {
        self.store.pause_schedules(paused)
    }

    pub fn schedules_are_paused(&self) -> Result<bool, StoreError> {
        self.store.schedules_are_paused()
    }

    /// The enabled jobs whose slot has come.
    pub fn overdue_jobs(&self) -> Result<Vec<String>, StoreError> {
        self.store.overdue_jobs()
    }

    pub(crate) fn durability_gap(&self) -> Result<Option<&'static str>, StoreError> {
        self.store.durability_gap()
    }

    /// Makes a blocking call from async code.
    pub(crate) async fn call<T: Send + 'static>(&self, call: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let service = self.clone();
        blocking(move || call(&service)).await
    }

    pub(crate) fn as_new_agent(&self) -> Self {
        Self { fleet: Arc::new(self.fleet.as_new_agent()), ..self.clone() }
    }

    pub(crate) fn listen(&self) -> Result<(), StoreError> {
        let signals = self.signals.clone();
        self.store.listen(move |topic| signals.raise(topic))
    }

    /// For the write by which an ad hoc run gets its lease.
    pub(crate) fn under_new_lease<T>(&self, take: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.listen()?;
        let asked = Instant::now();
        let value = take()?;
        self.renewed(asked);
        self.store.set_patience(self.store.lease());
        Ok(value)
    }

    /// A write that was begun at this time has renewed the lease.
    pub(crate) fn renewed(&self, asked: Instant) {
        self.pulse.exchanged(asked);
        self.store.safe_without_renewal().into_iter().for_each(|safe| self.fleet.lease.extend_to(asked + safe));
    }

    /// Does `work`, and meanwhile tells the job database if the token is cancelled.
    pub(crate) async fn canceling_on<T>(
        &self,
        token: &CancellationToken,
        execution: ExecutionKey,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let mut work = std::pin::pin!(work);
        let cancel = async {
            token.cancelled().await;
            self.call(move |service| service.store.request_cancel(execution)).await
        };
        tokio::select! {
            result = &mut work => result,
            // If this fails, so does the work.
            _ = cancel => work.await,
        }
    }
}
