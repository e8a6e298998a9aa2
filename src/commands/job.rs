//! `job list`, `show`, `enable`, `disable` and `delete`.

use sqlfleet_core::value::Value;
use sqlfleet_engine::fleet_file::{Document, steps_document};
use sqlfleet_engine::saved_jobs::{JobDetails, JobRecord, JobVersion};

use super::apply::{print_document, say_it_starts};
use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::fleet_cli::JobCommand;
use crate::listing::{self, Listing, optional};
use crate::report::say;

const RUNS_SHOWN: usize = 5;

pub fn run(context: &Context, command: JobCommand) -> Outcome {
    match command {
        JobCommand::List => list(context),
        JobCommand::Show { job, version } => show(context, &job.name, version),
        JobCommand::Start { job, wait, version } => super::start::start(context, &job.name, version, wait),
        JobCommand::Enable(job) => enable(context, &job.name),
        JobCommand::Disable(job) => disable(context, &job.name),
        JobCommand::Delete(job) => delete(context, &job.name),
    }
}

fn list(context: &Context) -> Outcome {
    let jobs = context.service()?.jobs()?;
    let rows = Listing::new(&["name", "enabled", "version", "schedule", "next_run", "description"], |visit| {
        jobs.iter().try_for_each(|job| {
            visit(&[
                Value::Text(&job.name),
                Value::Bool(job.enabled),
                Value::Int(job.version.into()),
                optional(job.schedule.as_ref().map(ToString::to_string).as_deref(), context.format),
                optional(runs(job).next().filter(|_| job.enabled).as_deref(), context.format),
                Value::Text(&job.description),
            ])
        })
    });
    listing::print(&rows, context.format)?;
    Ok(Exit::Success)
}

fn show(context: &Context, name: &str, version: Option<u32>) -> Outcome {
    let JobDetails { record: job, versions, version, steps } = context.service()?.job_details(name, version)?;
    let summary = |JobVersion { version, step_names }| {
        let names = Document::List(step_names.into_iter().map(Document::of).collect());
        Document::map([("version", Some(Document::of(version))), ("steps", Some(names))])
    };
    let next_runs = runs(&job).take(if job.enabled { RUNS_SHOWN } else { 0 }).map(Document::of);
    let entries = [
        ("name", Document::of(job.name.as_str())),
        ("id", Document::of(job.id.to_string())),
        ("description", Document::of(job.description.as_str())),
        ("enabled", Document::of(job.enabled)),
        ("workspace", Document::of(job.workspace.as_str())),
        ("class", Document::of(job.class.to_string())),
        ("schedule", Document::of(job.schedule.as_ref().map(ToString::to_string))),
        ("next_runs", Document::List(next_runs.collect())),
        ("versions", Document::List(versions.into_iter().map(summary).collect())),
        ("version", Document::of(version)),
        ("steps", steps_document(&steps)),
    ];
    let exit = print_document(&Document::map(entries.map(|(key, value)| (key, Some(value)))), context.format)?;
    match (is_due(&job), job.enabled) {
        (true, true) => say("It is due now, and waits for an agent, or for its capacity to admit it."),
        (true, false) => say("It has missed a run, so enabling it starts it at once."),
        (false, _) => {}
    }
    Ok(exit)
}

fn enable(context: &Context, name: &str) -> Outcome {
    let job = context.service()?.set_job_enabled(name, true)?;
    say(format_args!("Job {} {} enabled.", job.name, if job.enabled { "was already" } else { "is" }));
    match runs(&job).next() {
        Some(_) if is_due(&job) => say_it_starts(&job.name, false),
        Some(next) => say(format_args!("Its next run is at {next}.")),
        None => say("It has no run scheduled."),
    }
    Ok(Exit::Success)
}

fn disable(context: &Context, name: &str) -> Outcome {
    let job = context.service()?.set_job_enabled(name, false)?;
    say(format_args!("Job {} {} disabled.", job.name, if job.enabled { "is" } else { "was already" }));
    Ok(Exit::Success)
}

fn delete(context: &Context, name: &str) -> Outcome {
    let job = context.service()?.delete_job(name)?;
    say(format_args!("Job {} is deleted, with its history.", job.name));
    Ok(Exit::Success)
}

/// In the schedule's zone, whether or not the job is enabled.
fn runs(job: &JobRecord) -> impl Iterator<Item = String> {
    let runs = job.timing.runs(job.schedule.as_ref(), job.read_time);
    runs.filter_map(|run| Some(job.schedule.as_ref()?.time_zone.show(run)))
}

fn is_due(job: &JobRecord) -> bool {
    job.timing.is_due(job.schedule.as_ref(), job.read_time)
}
