//! Runs an ended execution's failed targets again.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlfleet_core::step::{Mode, Source, Step};
use sqlfleet_core::target::{Address, Endpoint, Pattern};
use sqlfleet_store::Execution;

use super::{Call, Method, Operation, Problem, Role, Route};
use crate::{Program, Run};

/// Say what a retry would run.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewRetry {
    pub id: String,
    #[serde(default)]
    pub repeat_uncertain: bool,
    pub group: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RetryPreview {
    pub execution: Execution,
    pub has_work: bool,
    /// The server, and the database or pattern, of what would run in the last step that the execution came to.
    pub targets: Vec<(String, String)>,
    /// How many targets stay as they are, because their script may have committed.
    pub uncertain: usize,
    /// Whether it is a query whose rows go to its caller.
    pub returns_rows: bool,
    /// Where an ad hoc run's script came from.
    pub source: Option<Source>,
    #[serde(skip)]
    pub servers: Vec<(Address, Pattern)>,
}

impl Operation for PreviewRetry {
    type Answer = RetryPreview;
    const ROUTE: Route = Route::new(Method::Get, "/v1/executions/{id}/retry", Role::Operator);

    fn run(self, call: &Call<'_>) -> Result<RetryPreview, Problem> {
        let scope = call.service.scope_of_retry(call.steered(&self.id)?, self.repeat_uncertain, self.group)?;
        let step = scope
            .execution
            .job
            .is_none()
            .then(|| call.service.store.definition(scope.execution.last_step().key))
            .transpose()?;
        let output = step.as_ref().and_then(|step| step.output.clone());
        Ok(RetryPreview {
            has_work: scope.has_work(),
            returns_rows: output.is_none() && step.as_ref().is_some_and(|step| step.mode == Mode::ReadOnly),
            source: step.map(|step| step.source),
            servers: scope
                .servers
                .into_iter()
                .chain(output.map(|to| (to.address, Pattern::exactly(&to.database))))
                .collect(),
            execution: scope.execution,
            targets: scope.targets,
            uncertain: scope.uncertain,
        })
    }
}

/// Reopen an execution: run the targets that did not succeed, and then a job's remaining steps.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub id: String,
    /// Also repeat an `as-is` script where some of it committed, or may have.
    #[serde(default)]
    pub repeat_uncertain: bool,
    /// Only the targets of the failure group with this `key`. The step then still fails if it has others.
    pub group: Option<String>,
    /// An ad hoc script that holds passwords, which history does not keep.
    pub sql: Option<String>,
    /// The same for its variables.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
}

impl Operation for Retry {
    type Answer = Execution;
    const ROUTE: Route = Route::new(Method::Post, "/v1/executions/{id}/retry", Role::Operator).large();

    fn run(self, call: &Call<'_>) -> Result<Execution, Problem> {
        let execution = call.steered(&self.id)?;
        let id = execution.id.to_string();
        if execution.job.is_none() {
            let hosted = call.hosted.expect("a command runs its own script");
            let turn = hosted.turn()?;
            hosted.complete(call.reopen_ad_hoc(execution, self)?, call.caller, turn);
        } else if self.sql.is_some() || !self.variables.is_empty() {
            return Err(Problem::invalid(
                "a job's execution is retried with its own version's script; remove -c, -f and --var",
            ));
        } else {
            // The retry runs in the workspace that the job has now.
            execution.job.iter().try_for_each(|job| call.job(job).map(drop))?;
            let scope = call.service.scope_of_retry(execution, self.repeat_uncertain, self.group)?;
            call.service.reopen_job(&scope.unless_group_is_empty()?, &call.caller.name)?;
        }
        Ok(call.execution(&id)?)
    }

    fn audited(&self) -> Option<String> {
        let group = self.group.as_ref().map(|group| format!(", group {group}")).unwrap_or_default();
        Some(format!("{}{}{group}", self.id, if self.repeat_uncertain { " --repeat-uncertain" } else { "" }))
    }

    fn outcome(execution: &Execution) -> String {
        format!("execution {}", execution.id)
    }
}

impl Call<'_> {
    /// For a command, which completes the run itself.
    pub fn retry_here(&self, request: Retry) -> Result<Run, Problem> {
        let outcome = |run: &Run| format!("execution {}", run.id());
        self.audit::<Retry, _>(request.audited(), outcome, || self.reopen_ad_hoc(self.steered(&request.id)?, request))
    }

    fn reopen_ad_hoc(&self, execution: Execution, request: Retry) -> Result<Run, Problem> {
        let service = self.own_service();
        let (step, stored) = service.ad_hoc_step(&execution)?;
        let scope = service
            .scope_of_retry(execution, request.repeat_uncertain, request.group.clone())?
            .unless_group_is_empty()?;
        let is_saved = |address: &Address| matches!(address, Address::Network(Endpoint { credential: Some(_), .. }));
        let uses_saved = !step.target_groups.is_empty() || step.output.iter().any(|output| is_saved(&output.address));
        if uses_saved { service.load_registry() } else { service.load_servers() }?;
        // An admin's run may go where this caller's could not.
        if !self.caller.is_admin() && scope.execution.started_by != self.caller.name {
            return Err(Problem::needs(Role::Admin, "retrying another's ad hoc run"));
        }
        self.check_reach(&service, &step.target_groups, false)?;
        let mut program = with_passwords(step, stored, request, &scope.engines)?;
        self.prepare_output(&service, &mut program)?;
        Ok(service.reopen_ad_hoc(&scope, program)?)
    }
}

fn with_passwords(
    mut step: Step,
    stored: String,
    Retry { sql, variables, .. }: Retry,
    engines: &std::collections::BTreeSet<sqlfleet_core::Engine>,
) -> Result<Program, Problem> {
    let mut given = BTreeMap::from_iter(variables.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)));
    for (name, value) in step.variables.iter_mut().filter(|(_, value)| value.is_none()) {
        let missing = format!("$({name}) is a password, which history does not keep; add --var {name}=VALUE");
        *value = Some(given.remove(name).ok_or_else(|| Problem::invalid(missing))?);
    }
    if let Some(name) = given.keys().next() {
        return Err(Problem::invalid(format_args!("a retry keeps the execution's own variables; remove --var {name}")));
    }
    let masked =
        || Problem::invalid("the script holds a password, which history does not keep; give it again with -c or -f");
    let script = sql.or((!step.source.masked).then_some(stored)).ok_or_else(masked)?;
    Program::new(step, script.into(), engines.iter().copied()).map_err(Problem::invalid)
}
