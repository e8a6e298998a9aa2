//! `execution list` and `execution cancel`.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use jiff::Timestamp;
use sqlfleet_core::value::Value;
use sqlfleet_engine::{Execution, Tally};

use super::show;
use crate::context::Context;
use crate::exit::{Error, Exit, Outcome};
use crate::listing::{self, Listing, optional};
use crate::report::{say, short_id};

const CANCEL_POLL: Duration = Duration::from_millis(50);
const CANCEL_PATIENCE: Duration = Duration::from_secs(60);

pub fn list(context: &Context, job: Option<&str>, limit: u32) -> Outcome {
    let executions = context.service()?.executions(job, limit as usize)?;
    let for_people = context.format.is_none_or(|format| format == sqlfleet_engine::output::Format::Table);
    let columns = ["id", "create_time", "lifecycle", "seconds", "targets", "succeeded", "mode", "job", "script"];
    let rows = Listing::new(&columns, |visit| {
        executions.iter().try_for_each(|execution: &Execution| {
            let step = execution.last_step();
            let sum =
                |of: fn(&Tally) -> usize| execution.steps.iter().map(|step| of(&step.tally)).sum::<usize>() as i64;
            let id = if for_people { short_id(execution) } else { execution.id.to_string() };
            let seconds = show::seconds(execution.start_time, execution.end_time.or(Some(Timestamp::now())));
            visit(&[
                Value::Text(&id),
                Value::Text(&format!("{:.0}", execution.create_time)),
                Value::Text(execution.lifecycle.into()),
                seconds.map_or(Value::Null, Value::Float),
                Value::Int(sum(Tally::total)),
                Value::Int(sum(|tally| tally.succeeded)),
                Value::Text(step.mode.into()),
                optional(execution.job.as_deref(), context.format),
                Value::Text(&step.preview),
            ])
        })
    });
    listing::print(&rows, context.format)?;
    Ok(Exit::Success)
}

/// Waits until whoever runs the execution has stopped it at the servers.
pub fn cancel(context: &Context, reference: &str) -> Outcome {
    let service = context.service()?;
    let mut execution = service.execution(reference)?;
    if !service.cancel(&execution)? {
        say(format_args!("Execution {} had already ended.", short_id(&execution)));
    }
    let deadline = Instant::now() + CANCEL_PATIENCE;
    while execution.lifecycle.is_active() {
        if Instant::now() > deadline {
            let who = execution
                .job
                .as_ref()
                .map_or(format!("the process of {}", execution.started_by), |_| "an agent".to_owned());
            return Err(Error::after_start(anyhow!(
                "the cancel is recorded, but {who} has not obeyed; is it suspended?"
            )));
        }
        std::thread::sleep(CANCEL_POLL);
        execution = service.execution(&execution.id.to_string()).map_err(Error::after_start)?;
    }
    show::summarise(&service, &execution)?;
    Ok(Exit::Success)
}
