//! `query` and `exec`.

use std::cell::LazyCell;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail};
use sqlfleet_core::retry::RetryPolicy;
use sqlfleet_core::step::{Destination, Mode, Step};
use sqlfleet_core::target::Selector;
use sqlfleet_engine::{Filter, Plan, Program, Run, Service};

use super::{show, targets};
use crate::cli::{ExecArgs, QueryArgs, RunArgs};
use crate::context::Context;
use crate::exit::{Error, Exit, Outcome};
use crate::output_file::OutputFile;
use crate::report::{self, count, say, some_of};
use crate::whole_file::Existing;
use crate::{listing, progress, prompt};

pub fn query(context: &Context, args: &QueryArgs) -> Outcome {
    let file = OutputFile::prepare(args.output_file.as_deref(), context.format, Existing::Replace)?;
    let into = args.into.as_deref().zip(args.table.clone()).map(|(url, table)| context.destination(url, table));
    run(context, &args.run, Mode::ReadOnly, true, Outlets { file, table: into.transpose().context("--into")? })
}

pub fn exec(context: &Context, args: &ExecArgs) -> Outcome {
    run(context, &args.run, args.mode, args.yes, Outlets::default())
}

/// Where rows go instead of standard output.
#[derive(Default)]
struct Outlets {
    file: Option<OutputFile>,
    table: Option<(Destination, Selector)>,
}

fn run(context: &Context, args: &RunArgs, mode: Mode, confirmed: bool, Outlets { file, table }: Outlets) -> Outcome {
    let (output, output_selector) = table.unzip();
    let script = args.script.read()?.context("give the SQL with -c, or a file of it with -f")?;
    let variables = args.script.variables()?;
    warn_of_unused(variables.keys(), &script.text);
    let service = context.service()?;
    let selection = context.selection(Some(&service), &args.targets.targets, &args.targets.exclude)?;
    let defaults = Step::new(mode);
    let step = Step {
        mode,
        allow_use: args.allow_use,
        source: script.source,
        variables,
        target_groups: selection.groups.clone(),
        excludes: selection.excludes.clone(),
        timeout: args.timeout.unwrap_or(defaults.timeout),
        retry: args.retries.map_or(defaults.retry, RetryPolicy::with_retries),
        max_connections: args.max_connections,
        concurrency: args.concurrency.unwrap_or(defaults.concurrency),
        output,
        ..defaults
    };
    let engines = selection.selectors.iter().map(|selector| selector.address.engine());
    let mut program = Program::new(step, script.text.into(), engines).context(script.name.clone())?;
    targets::find_passwords(context, service.fleet(), output_selector.as_slice())?;
    let plan = targets::expand(context, service.fleet(), &selection)?;
    plan.servers.iter().try_for_each(|server| program.check_for(server.place.address.engine())).context(script.name)?;
    if mode != Mode::ReadOnly {
        refuse_mistyped_excludes(&plan)?;
    }
    if mode != Mode::ReadOnly || program.step().output.is_some() {
        context.runtime.block_on(service.fleet().check_for_twins(&plan))?;
    }
    targets::warn_of_idle_excludes(&plan);
    if mode != Mode::ReadOnly && !confirmed && prompt::is_possible() {
        confirm(&plan, &format!("{} ({mode})", program.step().source.file.as_deref().unwrap_or("the script")))?;
    }
    prepare_output(context, &service, &mut program)?;
    complete(context, &service, &service.start(program, plan)?, file)
}

fn warn_of_unused<'a>(variables: impl Iterator<Item = &'a String>, script: &str) {
    let lower_case = LazyCell::new(|| script.to_ascii_lowercase());
    for name in variables.filter(|name| !lower_case.contains(&format!("$({name})"))) {
        say(format_args!("warning: the script has no $({name}) for --var {name}"));
    }
}

/// There is no point in asking the fleet for rows that have nowhere to go.
pub fn prepare_output(context: &Context, service: &Service, program: &mut Program) -> Result<(), Error> {
    let Some(destination) = program.step().output.clone() else { return Ok(()) };
    let Err(failure) = context.runtime.block_on(program.prepare_output(service.fleet())) else { return Ok(()) };
    let hint = failure.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
    let error = anyhow!("--into {}/{}: {}{hint}", destination.address.name(), destination.database, failure.message);
    Err(if failure.cause.is_transient() { Error::after_start(error) } else { error.into() })
}

/// The database that the user meant to spare would be changed.
fn refuse_mistyped_excludes(plan: &Plan) -> Result<()> {
    match plan.idle_names().next().filter(|_| plan.is_fully_listed()) {
        Some(exclude) => bail!(
            "--exclude {exclude} matches none of the targets, so nothing ran; check its spelling with `sqlfleet targets`, \
             and give each name its own --exclude"
        ),
        None => Ok(()),
    }
}

fn confirm(plan: &Plan, what: &str) -> Result<()> {
    let mut targets = Vec::new();
    for server in &plan.servers {
        targets.extend(server.databases.iter().map(|database| (server.place.name.as_str(), database.as_str())));
    }
    let excluded: Vec<_> = plan.left_out.iter().filter(|left_out| left_out.is_excluded).collect();
    let names = some_of(excluded.iter().map(|left_out| left_out.database.clone()), excluded.len());
    let mut notes = Vec::from_iter((!excluded.is_empty()).then(|| format!("excluded: {names}")));
    for unresolved in &plan.unresolved {
        let outlook = if unresolved.failure.cause.is_transient() { "runs too if a retry can list it" } else { "fails" };
        notes.push(format!("{} {outlook}: {}", unresolved.what, unresolved.failure));
    }
    let may_run =
        !targets.is_empty() || plan.unresolved.iter().any(|unresolved| unresolved.failure.cause.is_transient());
    if may_run { prompt::to_run(what, targets, &notes) } else { Ok(()) }
}

/// Runs an execution to its end, and prints what came of it.
pub fn complete(context: &Context, service: &Service, run: &Run, file: Option<OutputFile>) -> Outcome {
    let started = Instant::now();
    let to_cancel = run.clone();
    let (ended, interrupted) = context.cancelable(move || to_cancel.cancel(), async {
        tokio::select! {
            ended = tokio::spawn(run.clone().complete()) => ended,
            never = progress::of_run(run) => match never {},
        }
    });
    let unrecorded = || format!("the run was stopped; `sqlfleet execution show {}` tells what is known", run.id());
    let (execution, merged) =
        ended.map_err(Error::after_start)?.with_context(unrecorded).map_err(Error::after_start)?;
    let (step, took) = (execution.last_step(), started.elapsed().as_secs_f64());
    let interrupted = interrupted && !execution.lifecycle.is_success();
    let has_rows = step.mode == Mode::ReadOnly && run.output().is_none();
    let rows = match run.output() {
        Some(output) => format!("{} into {}, ", count(run.counts().rows_published, "row"), output.table),
        None if has_rows => format!("{}, ", count(merged.row_count() as usize, "row")),
        None => String::new(),
    };
    let printed = match (file, context.format) {
        (Some(file), _) => file.save(&execution, &merged, interrupted),
        (None, Some(_)) if !has_rows => show::print_targets(context, service, &execution, Filter::All),
        (None, None) if merged.answer_count() == 0 => Ok(()),
        (None, _) if interrupted => Ok(()),
        (None, format) => listing::print(&merged, format),
    };
    if step.mode == Mode::ReadOnly {
        report::rows(&run.counts(), &merged);
    }
    report::execution(service, &execution, &format!("{rows}{took:.2} s, ")).map_err(Error::after_start)?;
    service.prune_after(&execution);
    printed?;
    Ok(if interrupted { Exit::Interrupted } else { Exit::success_if(execution.lifecycle.is_success()) })
}
