//! `execution retry`: what it would do, and doing it.

use std::collections::{BTreeSet, HashMap};

use sqlfleet_core::Engine;
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::lifecycle::Lifecycle;
use sqlfleet_core::step::Step;
use sqlfleet_core::target::{Address, Pattern, Unlisted};
use sqlfleet_store::{Execution, Filter, NewAgent, Store, StoreError};

use crate::{Program, Run, Service};

/// What a retry of an execution would do.
pub struct RetryScope {
    pub execution: Execution,
    pub repeat_uncertain: bool,
    /// The key of the only failure group to retry.
    pub group: Option<String>,
    /// The (server, database or pattern) of what would run in the last step that the execution came to.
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
    #[error("no target of that failure group can be retried; the execution's summary has its groups")]
    EmptyGroup,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl RetryScope {
    pub fn has_work(&self) -> bool {
        let (execution, step) = (&self.execution, self.execution.last_step());
        let was_cut_short = step.lifecycle.lets_job_go_on() && execution.steps.len() < execution.step_count;
        let is_whole_job = execution.job.is_some() && self.group.is_none();
        !self.targets.is_empty() || (is_whole_job && (was_cut_short || step.tally.total() + step.up_to_date == 0))
    }

    /// Of the retry itself, which unlike its preview has no way to say that there is nothing to do.
    pub(crate) fn unless_group_is_empty(self) -> Result<Self, RetryError> {
        if self.group.is_some() && !self.has_work() { Err(RetryError::EmptyGroup) } else { Ok(self) }
    }

    fn reopen(&self, store: &Store, owner: Option<&NewAgent>, by: &str) -> Result<Execution, StoreError> {
        store.reopen(owner, &self.execution, self.repeat_uncertain, self.group.as_deref(), by)
    }
}

impl Service {
    pub(crate) fn scope_of_retry(
        &self,
        execution: Execution,
        repeat_uncertain: bool,
        group: Option<String>,
    ) -> Result<RetryScope, RetryError> {
        if execution.lifecycle.is_active() {
            return Err(StoreError::Busy.into());
        }
        let is_ad_hoc = execution.job.is_none();
        let (mut targets, mut uncertain, mut servers, mut elsewhere) = (Vec::new(), 0, HashMap::new(), None);
        for (at, step) in execution.failed_steps().iter().enumerate() {
            let safeguards = self.store.safeguards(step.key)?;
            self.store.for_each_target(step.key, Filter::NotSucceeded, |target| {
                let error = target.outcome.error.as_ref();
                let is_elsewhere = group.is_some() && group != error.map(Failure::group);
                let is_counted = at > 0 && error.is_some_and(|error| error.cause == Cause::NotReached);
                if target.lifecycle == Lifecycle::Skipped || is_elsewhere || is_counted {
                    return;
                }
                if !repeat_uncertain && !step.mode.may_repeat(safeguards.at_stake(target.outcome.effect)) {
                    return uncertain += 1;
                }
                targets.push((target.server.to_owned(), target.name()));
                if let Some(Unlisted::Pattern { address, databases }) = &target.unlisted {
                    servers.entry(address.clone()).or_insert_with(|| databases.clone());
                }
                let Some((place, identity)) = target.place else { return };
                if is_ad_hoc && identity != place.address.identity(self.fleet.machine()) {
                    elsewhere = Some(target.server.to_owned());
                }
                servers.entry(place.address.clone()).or_insert_with(|| Pattern::exactly(place.split(&target.name()).0));
            })?;
        }
        let engines = servers.keys().map(Address::engine).collect();
        let scope = RetryScope { execution, repeat_uncertain, group, targets, uncertain, servers, engines };
        elsewhere.map_or(Ok(scope), |server| Err(RetryError::OtherMachine(server)))
    }

    /// An ad hoc execution's step, and its script with the passwords masked.
    pub(crate) fn ad_hoc_step(&self, execution: &Execution) -> Result<(Step, String), StoreError> {
        let key = execution.last_step().key;
        Ok((self.store.definition(key)?, self.store.script(key)?.text))
    }

    pub(crate) fn reopen_ad_hoc(&self, scope: &RetryScope, program: Program) -> Result<Run, RetryError> {
        if program.masked_script != self.ad_hoc_step(&scope.execution)?.1 {
            return Err(RetryError::OtherScript);
        }
        let reopen = || scope.reopen(&self.store, Some(&self.as_agent()), &self.user());
        Ok(Run::new(self, self.under_new_lease(reopen)?, program)?)
    }

    /// Leaves the execution to an agent. See [`Self::follow`].
    pub(crate) fn reopen_job(&self, scope: &RetryScope, by: &str) -> Result<(), StoreError> {
        scope.reopen(&self.store, None, by).map(drop)
    }
}
