//! `alert`.

use sqlfleet_core::value::Value;
use sqlfleet_engine::operations::{ListAlerts, MessageRecord, TestAlert};

use crate::cli::alert::AlertCommand;
use crate::context::Context;
use crate::exit::{Error, Exit, Outcome};
use crate::listing::{self, Listing, optional};
use crate::report::say;

pub fn run(context: &Context, command: AlertCommand) -> Outcome {
    let backend = context.backend()?;
    match command {
        AlertCommand::List { limit } => {
            let first = ListAlerts { limit: Some(limit.clamp(1, 500)), cursor: None };
            list(context, &backend.items(first).take(limit as usize).collect::<Result<Vec<_>, _>>()?)?;
        }
        AlertCommand::Test { name } => {
            backend.perform(TestAlert { name: name.clone() })?;
            say(format_args!("The receiver of alert {name} took a test message."));
        }
    }
    Ok(Exit::Success)
}

fn list(context: &Context, messages: &[MessageRecord]) -> Result<(), Error> {
    let columns = ["time", "alert", "event", "state", "attempts", "suppressed", "title", "error", "id"];
    let rows = Listing::new(&columns, |visit| {
        messages.iter().try_for_each(|message| {
            visit(&[
                Value::Text(&format!("{:.0}", message.time)),
                Value::Text(&message.alert),
                Value::Text(&message.event),
                Value::Text(&message.state.to_string()),
                Value::Int(message.attempts.into()),
                Value::Int(message.suppressed.into()),
                Value::Text(&message.title),
                optional(message.error.as_deref(), context.format),
                Value::Text(&message.id.to_string()),
            ])
        })
    });
    listing::print(&rows, context.format)
}
