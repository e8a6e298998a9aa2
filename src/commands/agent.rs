//! `agent`: the resident one, and the commands that steer those that run.

use anyhow::{Context as _, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sqlfleet_core::value::Value;
use sqlfleet_engine::{Resident, Service, Shutdown};
use tokio::net::TcpListener;

use crate::agent_cli::{AgentArgs, AgentCommand, LogFormat};
use crate::context::{Context, Response};
use crate::exit::{Error, Exit, Outcome};
use crate::health;
use crate::listing::{self, Listing};
use crate::report::{count, say, some_of};

pub fn run(context: &Context, args: AgentArgs) -> Outcome {
    if args.command.is_none() {
        start_log(args.log_format);
    }
    let service = context.service()?;
    match &args.command {
        None => serve(context, &service, &args)?,
        Some(AgentCommand::List) => list(context, &service)?,
        Some(AgentCommand::Resize { concurrency, agent }) => {
            match (service.resize(agent.as_deref(), *concurrency)?, agent) {
                (0, Some(id)) => {
                    return Err(anyhow!("no agent's id starts with {id:?}; `sqlfleet agent list` shows them").into());
                }
                (changed, Some(_)) => say(format_args!("{} now at {concurrency}.", count(changed, "agent"))),
                (changed, None) => {
                    say(format_args!("{} now at {concurrency}, and so is the default.", count(changed, "agent")))
                }
            }
        }
        Some(AgentCommand::Pause) => {
            service.pause_schedules(true)?;
            say("Schedules are paused, until `sqlfleet agent resume`.");
        }
        Some(AgentCommand::Resume) => {
            let due = service.overdue_jobs()?;
            service.pause_schedules(false)?;
            say("Schedules are running.");
            if !due.is_empty() {
                say(format_args!(
                    "These missed a run, and start at once: {}.",
                    some_of(due.iter().cloned(), due.len())
                ));
            }
        }
    }
    Ok(Exit::Success)
}

fn list(context: &Context, service: &Service) -> Result<(), Error> {
    let agents = service.residents()?;
    let rows = Listing::new(&["id", "started_by", "start_time", "concurrency"], |visit| {
        agents.iter().try_for_each(|Resident { id, started_by, start_time, concurrency }| {
            let start_time = format!("{start_time:.0}");
            visit(&[
                Value::Text(id),
                Value::Text(started_by),
                Value::Text(&start_time),
                Value::Int((*concurrency).into()),
            ])
        })
    });
    listing::print(&rows, context.format)?;
    if service.schedules_are_paused()? {
        say("Schedules are paused, until `sqlfleet agent resume`.");
    }
    Ok(())
}

fn serve(context: &Context, service: &Service, args: &AgentArgs) -> Result<(), Error> {
    service.check_key()?;
    service.load_registry()?;
    for error in service.fleet().unusable_credentials() {
        tracing::warn!(%error, "targets that need this credential will fail on this agent");
    }
    if service.schedules_are_paused()? {
        tracing::warn!("schedules are paused, until `sqlfleet agent resume`");
    }
    allow_many_open_files();
    if let Some(address) = args.listen {
        let listener =
            context.runtime.block_on(TcpListener::bind(address)).with_context(|| format!("--listen {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "listening");
        context.runtime.spawn(health::serve(listener, service.clone()));
    }
    let concurrency = args.concurrency.map_or_else(|| service.default_concurrency(), Ok)?;
    let (shutdown, grace) = (Shutdown::default(), args.grace);
    let (first, second) = (shutdown.clone(), shutdown.clone());
    let stop: Response = Box::new(move || {
        tracing::info!(grace_seconds = grace.as_secs_f32(), "stopping: running scripts may finish, unless told again");
        first.drain();
        tokio::spawn(async move {
            tokio::time::sleep(grace).await;
            first.interrupt();
        });
    });
    context.catch_signals()?;
    let (served, _) =
        context.responding(vec![stop, Box::new(move || second.interrupt())], service.serve(concurrency, &shutdown));
    served.map_err(Error::after_start)?;
    tracing::info!("stopped");
    Ok(())
}

fn start_log(format: LogFormat) {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

/// The usual soft limit of 1,024 is less than JA800 needs on SQLite, or a large `keep_warm`.
pub fn allow_many_open_files() {
    let limit = getrlimit(Resource::Nofile);
    // Where it can't be raised, a target that meets it says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
