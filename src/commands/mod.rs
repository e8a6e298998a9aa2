mod agent;
mod apply;
mod backup;
mod demo;
mod doctor;
mod endpoint;
mod execution;
mod job;
mod purge;
mod retry;
mod run;
mod show;
mod simulate;
mod start;
mod targets;

use crate::capacity_cli::CapacityCommand;
use crate::cli::{Cli, Command, ExecutionCommand};
use crate::context::Context;
use crate::exit::Outcome;

pub fn run(Cli { command, global }: Cli) -> Outcome {
    let context = Context::new(global)?;
    if !matches!(&command, Command::Agent(args) if args.command.is_none()) {
        crate::notices::show();
    }
    let outcome = match command {
        Command::Demo { folder } => demo::demo(&context, &folder),
        Command::Query(args) => run::query(&context, &args),
        Command::Exec(args) => run::exec(&context, &args),
        Command::Targets(args) => targets::targets(&context, &args),
        Command::Doctor { targets } => doctor::doctor(&context, &targets),
        Command::Apply(args) => apply::apply(&context, &args),
        Command::Backup { file } => backup::backup(&context, &file),
        Command::Restore { file, nothing_ran_since } => backup::restore(&context, &file, nothing_ran_since),
        Command::Export => apply::export(&context),
        Command::Schema => apply::schema(),
        Command::Endpoint(command) => endpoint::run(&context, command),
        Command::Agent(args) => agent::run(&context, args),
        Command::Job(command) => job::run(&context, command),
        Command::Execution(ExecutionCommand::List { job, limit }) => execution::list(&context, job.as_deref(), limit),
        Command::Capacity(CapacityCommand::Simulate(args)) => simulate::simulate(&context, &args),
        Command::Execution(ExecutionCommand::Show { execution, failed }) => show::show(&context, &execution.id, failed),
        Command::Execution(ExecutionCommand::Cancel(execution)) => execution::cancel(&context, &execution.id),
        Command::Execution(ExecutionCommand::Retry(args)) => retry::retry(&context, &args),
        Command::Execution(ExecutionCommand::Purge(args)) => purge::purge(&context, &args),
        Command::Execution(ExecutionCommand::Retention(args)) => purge::retention(&context, args.retention),
    };
    // A call to a job database that has stopped answering must not keep the process alive.
    context.runtime.shutdown_background();
    outcome
}
