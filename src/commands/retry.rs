//! `execution retry`.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail};
use sqlfleet_core::step::{Mode, Step};
use sqlfleet_core::target::Pattern;
use sqlfleet_engine::{Program, RetryScope};

use super::{run, start};
use crate::cli::{RetryArgs, ScriptArgs};
use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output_file::OutputFile;
use crate::report::{count, say, short_id};
use crate::whole_file::Existing;
use crate::{prompt, script_file};

pub fn retry(context: &Context, args: &RetryArgs) -> Outcome {
    let service = context.service()?;
    let scope = service.scope_of_retry(&args.execution.id, args.repeat_uncertain)?;
    let ad_hoc = scope.execution.job.is_none().then(|| service.ad_hoc_step(&scope.execution)).transpose()?;
    let has_rows = ad_hoc.as_ref().is_some_and(|(step, _)| step.mode == Mode::ReadOnly && step.output.is_none());
    if args.output_file.is_some() && !has_rows {
        return Err(anyhow!("execution {} has no rows for a file; remove -o", short_id(&scope.execution)).into());
    }
    let existing = Existing::Refuse("a retry returns only the retried targets' rows");
    let file = OutputFile::prepare(args.output_file.as_deref(), context.format, existing)?;
    if scope.uncertain > 0 {
        say(format_args!(
            "Leaving out {} where some of the script committed, or may have. Check there first; --repeat-uncertain then \
             runs the whole script again.",
            count(scope.uncertain, "target")
        ));
    }
    if !scope.has_work() {
        say(format_args!("Execution {} has nothing to retry.", short_id(&scope.execution)));
        return Ok(Exit::success_if(scope.execution.lifecycle.is_success()));
    }
    let Some((step, script)) = ad_hoc else {
        if args.script.read()?.is_some() || !args.script.variables.is_empty() {
            return Err(
                anyhow!("a job's execution is retried with its own version's script; remove -c, -f and --var").into()
            );
        }
        context.catch_signals()?;
        confirm(&scope, args)?;
        return start::wait_for(context, &service, &service.reopen_job(&scope)?);
    };
    if step.target_groups.is_empty() { service.load_servers() } else { service.load_registry() }?;
    let output = step.output.as_ref().map(|output| (output.address.clone(), Pattern::exactly(&output.database)));
    let mut program = restore_passwords(&scope, step, script, &args.script)?;
    let servers = scope.servers.iter().chain(output.as_ref().map(|(address, database)| (address, database)));
    prompt::for_passwords(context, service.fleet(), servers)?;
    context.catch_signals()?;
    confirm(&scope, args)?;
    run::prepare_output(context, &service, &mut program)?;
    run::complete(context, &service, &service.reopen_ad_hoc(&scope, program)?, file)
}

fn confirm(scope: &RetryScope, args: &RetryArgs) -> Result<()> {
    let RetryScope { execution, targets, .. } = scope;
    let later_steps = execution.step_count - execution.steps.len();
    if (execution.last_step().mode == Mode::ReadOnly && later_steps == 0) || args.yes || !prompt::is_possible() {
        return Ok(());
    }
    let notes =
        Vec::from_iter((later_steps > 0).then(|| format!("and then the job's {}", count(later_steps, "later step"))));
    let targets = targets.iter().map(|(server, database)| (server.as_str(), database.as_str()));
    prompt::to_run(&format!("the script of execution {} again", short_id(execution)), targets, &notes)
}

fn restore_passwords(scope: &RetryScope, mut step: Step, stored: String, args: &ScriptArgs) -> Result<Program> {
    let mut given = args.variables()?;
    for (name, value) in step.variables.iter_mut().filter(|(_, value)| value.is_none()) {
        *value = given
            .remove(name)
            .with_context(|| format!("$({name}) is a password, which history does not keep; add --var {name}=VALUE"))?;
    }
    if let Some(name) = given.keys().next() {
        bail!("a retry keeps the execution's own variables; remove --var {name}");
    }
    let script = match (args.read()?, &step.source.file) {
        (Some(script), _) => script.text,
        (None, _) if !step.source.masked => stored,
        (None, Some(file)) => script_file::read(Path::new(file), step.source.encoding.as_deref())?.text,
        (None, None) => bail!("the script holds a password, which history does not keep; give it again with -c or -f"),
    };
    Ok(Program::new(step, script.into(), scope.engines.iter().copied())?)
}
