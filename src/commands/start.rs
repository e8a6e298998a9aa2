//! `job start`, and the waiting that it shares with `execution retry`.

use std::time::Instant;

use anyhow::Context as _;
use sqlfleet_engine::{CancellationToken, Execution, Filter, Service};

use super::show;
use crate::context::Context;
use crate::exit::{Error, Exit, Outcome};
use crate::report::{self, say};
use crate::{listing, progress};

pub fn start(context: &Context, name: &str, version: Option<u32>, wait: bool) -> Outcome {
    let service = context.service()?;
    context.catch_signals()?;
    let execution = service.start_job(name, version)?;
    if wait {
        return wait_for(context, &service, &execution);
    }
    listing::to_stdout(|out| writeln!(out, "{}", execution.id))?;
    if service.residents().map_err(Error::after_start)?.is_empty() {
        say(
            "No agent is running, so the execution waits for `sqlfleet agent`. With --wait, this command does the work.",
        );
    }
    Ok(Exit::Success)
}

pub fn wait_for(context: &Context, service: &Service, execution: &Execution) -> Outcome {
    let (started, cancel) = (Instant::now(), CancellationToken::new());
    let to_cancel = cancel.clone();
    let wait = async {
        tokio::select! {
            ended = service.follow(execution.key, &cancel) => ended,
            never = progress::of_job(service, execution.id.to_string()) => match never {},
        }
    };
    let (ended, interrupted) = context.cancelable(move || to_cancel.cancel(), wait);
    let unseen = || format!("its end was not seen; `sqlfleet execution show {}` tells what is known", execution.id);
    let execution = ended.with_context(unseen).map_err(Error::after_start)?;
    let printed = context.format.map(|_| show::print_targets(context, service, &execution, Filter::All));
    let about = format!("{}, {:.2} s, ", execution.lifecycle, started.elapsed().as_secs_f64());
    report::execution(service, &execution, &about).map_err(Error::after_start)?;
    service.prune_after(&execution);
    printed.transpose()?;
    let succeeded = execution.lifecycle.is_success();
    Ok(if interrupted && !succeeded { Exit::Interrupted } else { Exit::success_if(succeeded) })
}
