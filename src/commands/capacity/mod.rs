//! `capacity`, and what other commands say of a capacity.

mod lists;
mod show;

use sqlfleet_core::capacity::{INTERACTIVE_DELAY, Size, Stage};
use sqlfleet_engine::Execution;
use sqlfleet_engine::capacities::CapacityStatus;
use sqlfleet_engine::operations::{ForgiveCapacity, Forgiven, PauseCapacity, ResizeCapacity, ResumeCapacity};

use crate::cli::capacity::CapacityCommand;
use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::report::say;

pub fn run(context: &Context, command: CapacityCommand) -> Outcome {
    match command {
        CapacityCommand::List => lists::capacities(context),
        CapacityCommand::Show { name } => show::show(context, name),
        CapacityCommand::History { name, last, at: None } => lists::history(context, name, last),
        CapacityCommand::History { name, at: Some(time), .. } => lists::timepoint(context, name, time),
        CapacityCommand::Rejections { name, limit } => lists::rejections(context, name, limit),
        CapacityCommand::Events { name, limit } => lists::events(context, name, limit),
        CapacityCommand::Pause { name } => say_state(&context.backend()?.perform(PauseCapacity { name })?),
        CapacityCommand::Resume { name } => say_state(&context.backend()?.perform(ResumeCapacity { name })?),
        CapacityCommand::Resize { name, size } => resize(context, name, size),
        CapacityCommand::Forgive { name, all } => forgive(context, name, all),
        CapacityCommand::Simulate(args) => super::simulate::simulate(context, &args),
    }
}

fn resize(context: &Context, name: String, size: Size) -> Outcome {
    let exit = say_state(&context.backend()?.perform(ResizeCapacity { name, size })?);
    say("Change its size in your fleet file too, or the next `sqlfleet apply` sets it back.");
    exit
}

fn forgive(context: &Context, name: String, all: bool) -> Outcome {
    let Forgiven { cu_seconds, status } = context.backend()?.perform(ForgiveCapacity { name, all })?;
    say(format_args!("Forgave {cu_seconds:.3} CU-seconds."));
    if status.stage != Stage::None {
        say("The usage that is still to come throttles it by itself; --all forgives that too.");
    }
    say_state(&status)
}

fn say_state(status: &CapacityStatus) -> Outcome {
    say(show::headline(status));
    Ok(Exit::Success)
}

pub fn say_if_delayed(execution: &Execution) {
    let Some(until) = execution.delayed_until else { return };
    say(format_args!(
        "Waiting {} s, until {until:.0}: the capacity of workspace {} is in {}, as its next 10 minutes are spent. \
         `sqlfleet capacity list` shows it.",
        INTERACTIVE_DELAY.as_secs(),
        execution.workspace,
        Stage::InteractiveDelay,
    ));
}
