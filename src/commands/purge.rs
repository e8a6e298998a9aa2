//! `execution purge` and `execution retention`.

use sqlfleet_engine::Retention;

use crate::context::Context;
use crate::exit::{Error, Exit, Outcome};
use crate::history_cli::PurgeArgs;
use crate::report::{count, say};
use crate::{listing, prompt};

const SECONDS_IN_A_DAY: u64 = 86_400;

pub fn purge(context: &Context, args: &PurgeArgs) -> Outcome {
    let service = context.service()?;
    let executions = service.ended_executions(args.job.as_deref(), args.before)?;
    if !executions.is_empty() && !args.yes && prompt::is_possible() {
        let question = format!("Purge {}, never to be shown or retried again?", count(executions.len(), "execution"));
        prompt::confirm(&question, "nothing was purged")?;
    }
    let purged = service.purge(&executions).map_err(Error::after_start)?;
    say(format_args!("Purged {}.", count(purged, "execution")));
    Ok(Exit::Success)
}

pub fn retention(context: &Context, wanted: Option<Retention>) -> Outcome {
    let service = context.service()?;
    let current = service.retention()?;
    match wanted {
        None => listing::to_stdout(|out| writeln!(out, "{}", describe(current)))?,
        Some(wanted) => {
            service.set_retention(wanted)?;
            say(format_args!("The retention of history is now {}. It was {}.", describe(wanted), describe(current)));
        }
    }
    Ok(Exit::Success)
}

/// In days where it can be, which `humantime` would turn into months of 30.44.
fn describe(retention: Retention) -> String {
    match retention {
        Retention::Forever => "forever".to_owned(),
        Retention::For(time) if time.as_secs() % SECONDS_IN_A_DAY == 0 => {
            format!("{}d", time.as_secs() / SECONDS_IN_A_DAY)
        }
        Retention::For(time) => humantime::format_duration(time).to_string(),
    }
}
