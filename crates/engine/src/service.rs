//! What every interface calls. These calls block, so async code makes them off its own threads.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use sqlfleet_core::Engine;
use sqlfleet_core::step::{Mode, Step};
use sqlfleet_core::target::{Address, Pattern};
use sqlfleet_store::{Execution, Filter, NewExecution, StepExecution, Store, StoreError, TargetExecution};

use crate::run::StartingPoint;
use crate::{Fleet, JobDatabase, OpenError, Plan, Program, Run, Summary};

pub struct Service {
    pub(crate) store: Arc<Store>,
    fleet: Arc<Fleet>,
}

/// What a retry of an execution would do.
pub struct RetryScope {
    pub execution: Execution,
    pub step: Step,
    /// With its passwords masked, where `step.source.masked` says so.
    pub script: String,
    pub repeat_uncertain: bool,
    /// The (server, database or pattern) of what would run.
    pub targets: Vec<(String, String)>,
    /// Targets that stay as they are, because their script may have committed.
    pub uncertain: usize,
    /// Each server that would be reached, with one of its databases or patterns.
    pub servers: HashMap<Address, Pattern>,
    /// Those of the targets.
    pub engines: BTreeSet<Engine>,
}

#[derive(Debug, thiserror::Error)]
pub enum RetryError {
    #[error("{0} is on the machine that started the execution; retry it from there")]
    OtherMachine(String),
    #[error("that is not the script that the execution ran; only its passwords may differ")]
    OtherScript,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Service {
    /// Also settles the work of any process that has died.
    pub fn open(job_database: &JobDatabase, lease: Duration) -> Result<Self, OpenError> {
        let store = job_database.open(lease)?;
        store.rescue()?;
        Ok(Self { store: Arc::new(store), fleet: Arc::new(Fleet::new(job_database)) })
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// Records an ad hoc execution and its plan, under this process's lease.
    pub fn start(&self, mut program: Program, plan: &Plan) -> Result<Run, StoreError> {
        if program.step.mode != Mode::ReadOnly {
            program.step.unmet_excludes = plan.idle_names().cloned().collect();
        }
        let new = NewExecution {
            id: uuid::Uuid::new_v4(),
            started_by: format!("{}@{}", whoami::username().unwrap_or_default(), self.fleet.machine()),
            step_name: if program.step.mode == Mode::ReadOnly { "query" } else { "exec" }.to_owned(),
            step: program.step.clone(),
            script: std::mem::take(&mut program.masked_script),
        };
        let execution = self.store.start(self.fleet.agent(), &new, &plan.servers)?;
        let from = if plan.unresolved().next().is_some() { StartingPoint::PartlyListed } else { StartingPoint::Listed };
        Ok(Run::new(self.store.clone(), self.fleet.clone(), &execution, program, from))
    }

    pub fn scope_of_retry(&self, reference: &str, repeat_uncertain: bool) -> Result<RetryScope, RetryError> {
        let execution = self.execution(reference)?;
        if execution.lifecycle.is_active() {
            return Err(StoreError::Busy.into());
        }
        let key = execution.steps[0].key;
        let (step, script) = self.store.definition(key)?;
        let (mut targets, mut uncertain, mut servers, mut elsewhere) = (Vec::new(), 0, HashMap::new(), None);
        self.store.for_each_target(key, Filter::NotSucceeded, |target| {
            if !repeat_uncertain && !step.mode.may_repeat(target.outcome.effect) {
                return uncertain += 1;
            }
            if target.server_identity != target.address.identity(self.fleet.machine()) {
                elsewhere = Some(target.server.to_owned());
            }
            targets.push((target.server.to_owned(), target.name()));
            let databases = || target.pattern.clone().unwrap_or_else(|| Pattern::exactly(&target.name()));
            servers.entry(target.address.clone()).or_insert_with(databases);
        })?;
        let engines = servers.keys().map(Address::engine).collect();
        servers.extend(step.output.iter().map(|output| (output.address.clone(), Pattern::exactly(&output.database))));
        let scope = RetryScope { execution, step, script, repeat_uncertain, targets, uncertain, servers, engines };
        elsewhere.map_or(Ok(scope), |server| Err(RetryError::OtherMachine(server)))
    }

    pub fn reopen(&self, scope: &RetryScope, program: Program) -> Result<Run, RetryError> {
        if program.masked_script != scope.script {
            return Err(RetryError::OtherScript);
        }
        self.store.reopen(self.fleet.agent(), &scope.execution, scope.repeat_uncertain)?;
        Ok(Run::new(self.store.clone(), self.fleet.clone(), &scope.execution, program, StartingPoint::Reopened))
    }

    /// Asks whichever process runs it to stop. Returns whether it was still active.
    pub fn cancel(&self, execution: &Execution) -> Result<bool, StoreError> {
        self.store.request_cancel(execution.key)
    }

    /// By its id, the start of its id, or `last`.
    pub fn execution(&self, reference: &str) -> Result<Execution, StoreError> {
        self.store.rescue()?;
        self.store.find_execution(reference)
    }

    /// The newest first.
    pub fn executions(&self, most: usize) -> Result<Vec<Execution>, StoreError> {
        self.store.executions(most)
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

    pub(crate) fn durability_gap(&self) -> Result<Option<&'static str>, StoreError> {
        self.store.durability_gap()
    }
}
