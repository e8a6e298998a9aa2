//! `execution show`. Targets stream from the job database, so a large fleet needs no large memory.

use std::io::{self, BufWriter, Write};

use jiff::Timestamp;
use serde::ser::{Error as _, SerializeSeq};
use serde::{Serialize, Serializer};
use sqlfleet_core::value::{TARGET_COLUMNS, Value};
use sqlfleet_engine::output::{Format, Visit};
use sqlfleet_engine::{Execution, Filter, Service, StepExecution, TargetExecution};

use crate::context::Context;
use crate::exit::{Error, Exit, Outcome};
use crate::listing::{self, Listing, optional};
use crate::report;

const COLUMNS: [&str; 11] = {
    let [server, database] = TARGET_COLUMNS;
    [
        "step",
        server,
        database,
        "lifecycle",
        "effect",
        "attempts",
        "seconds",
        "rows_returned",
        "rows_affected",
        "error",
        "last_message",
    ]
};

pub fn show(context: &Context, reference: &str, only_failed: bool) -> Outcome {
    let service = context.service()?;
    let execution = service.execution(reference)?;
    print_targets(context, &service, &execution, if only_failed { Filter::NotSucceeded } else { Filter::All })?;
    summarise(&service, &execution)?;
    Ok(Exit::Success)
}

pub fn summarise(service: &Service, execution: &Execution) -> Result<(), Error> {
    let about = format!("{}, started {:.0} by {}, ", execution.lifecycle, execution.create_time, execution.started_by);
    Ok(report::execution(service, execution, &about)?)
}

pub fn print_targets(context: &Context, service: &Service, execution: &Execution, filter: Filter) -> Result<(), Error> {
    let steps: Vec<Targets<'_>> = execution.steps.iter().map(|step| Targets { service, step, filter }).collect();
    match context.format {
        Some(Format::Json) => write_json(|out| {
            let steps = steps.iter().map(|targets| StepDocument { step: targets.step, targets }).collect();
            serde_json::to_writer_pretty(&mut *out, &Document { execution, steps })?;
            writeln!(out)
        }),
        Some(Format::Jsonl) => write_json(|out| {
            steps.iter().try_for_each(|targets| {
                targets.try_for_each(io::Error::other, |target| {
                    serde_json::to_writer(&mut *out, &Line { step: &targets.step.name, target })
                        .map(|()| writeln!(out))?
                })
            })
        }),
        format => {
            // An ad hoc run has no steps to tell apart.
            let first = usize::from(execution.job.is_none());
            let rows = Listing::new(&COLUMNS[first..], |visit| {
                steps.iter().try_for_each(|targets| {
                    targets.try_for_each(io::Error::other, |target| {
                        row(targets.step, &target, format, &mut |values| visit(&values[first..]))
                    })
                })
            });
            listing::print(&rows, format)
        }
    }
}

pub fn seconds(start: Option<Timestamp>, end: Option<Timestamp>) -> Option<f64> {
    Some(end?.duration_since(start?).as_millis() as f64 / 1000.0)
}

fn row(step: &StepExecution, target: &TargetExecution<'_>, format: Option<Format>, visit: Visit<'_>) -> io::Result<()> {
    let outcome = &target.outcome;
    // A target that waits for a retry has only its earlier attempt's error.
    let earlier = target.earlier_attempts.last().filter(|_| target.lifecycle.is_active());
    let error = earlier.unwrap_or(outcome).error.as_ref().map(ToString::to_string);
    visit(&[
        Value::Text(&step.name),
        Value::Text(target.server),
        Value::Text(&target.name()),
        Value::Text(target.lifecycle.into()),
        Value::Text(outcome.effect.into()),
        Value::Int(target.attempts.into()),
        seconds(outcome.start_time, outcome.end_time).map_or(optional(None, format), Value::Float),
        Value::Int(outcome.transcript.rows_returned as i64),
        Value::Int(outcome.transcript.rows_affected as i64),
        optional(error.as_deref(), format),
        optional(outcome.transcript.messages.back().map(String::as_str), format),
    ])
}

fn write_json(write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>) -> Result<(), Error> {
    listing::to_stdout(|out| {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        write(&mut out).and_then(|()| out.flush())
    })
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    execution: &'a Execution,
    steps: Vec<StepDocument<'a>>,
}

#[derive(Serialize)]
struct StepDocument<'a> {
    #[serde(flatten)]
    step: &'a StepExecution,
    targets: &'a Targets<'a>,
}

#[derive(Serialize)]
struct Line<'a> {
    step: &'a str,
    #[serde(flatten)]
    target: TargetExecution<'a>,
}

struct Targets<'a> {
    service: &'a Service,
    step: &'a StepExecution,
    filter: Filter,
}

impl Targets<'_> {
    fn try_for_each<E>(
        &self,
        store_error: impl FnOnce(sqlfleet_engine::StoreError) -> E,
        mut visit: impl FnMut(TargetExecution<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut result = Ok(());
        let read = self.service.for_each_target(self.step, self.filter, |target| {
            if result.is_ok() {
                result = visit(target);
            }
        });
        read.map_err(store_error).and(result)
    }
}

impl Serialize for Targets<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut sequence = serializer.serialize_seq(None)?;
        self.try_for_each(S::Error::custom, |target| sequence.serialize_element(&target))?;
        sequence.end()
    }
}
