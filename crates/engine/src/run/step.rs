//! One step while it runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use sqlfleet_core::Engine;
use sqlfleet_core::attempt::Attempt;
use sqlfleet_core::masking::Secrets;
use sqlfleet_core::script::Literal;
use sqlfleet_core::step::{Mode, Step};
use sqlfleet_core::transcript::shorten;
use sqlfleet_drivers::Work;
use sqlfleet_drivers::rows::Rows;
use sqlfleet_store::{Execution, ExecutionKey, StepKey};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::counters::Counters;
use crate::Program;
use crate::merge::{Answer, Merged};

/// What the attempts of one step share.
pub(crate) struct StepRun {
    pub id: Uuid,
    pub execution: ExecutionKey,
    pub key: StepKey,
    pub step: Step,
    pub work: BTreeMap<Engine, Arc<Work>>,
    pub output_exists: bool,
    secrets: Secrets,
    pub stop: CancellationToken,
    pub counters: Counters,
    answers: Mutex<Vec<Answer>>,
}

impl StepRun {
    pub fn new(execution: &Execution, program: Program) -> Self {
        let Program { step, secrets, mut variables, scripts, output_exists, .. } = program;
        let created = execution.create_time.strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
        variables.set("job_execution_id", Literal::Text(execution.id.to_string()));
        variables.set("job_execution_create_time", Literal::Text(created));
        variables.set("step_id", Literal::Number(1.to_string()));
        variables.set("step_name", Literal::Text(execution.steps[0].name.clone()));
        let read_only = step.mode == Mode::ReadOnly;
        let spool = read_only.then(Arc::default);
        let receipts = (step.mode == Mode::ExactlyOnce).then(|| sqlfleet_drivers::receipts::Receipts {
            job_database: Uuid::nil(),
            execution: execution.id,
            create_time: execution.create_time.as_second(),
            forget_before: execution.create_time.as_second() - 45 * 86400,
        });
        let work = |(engine, script)| {
            (
                engine,
                Arc::new(Work {
                    script,
                    variables: variables.clone(),
                    read_only,
                    repeatable: step.mode != Mode::AsIs,
                    spool: spool.clone(),
                    receipts,
                }),
            )
        };
        Self {
            id: execution.id,
            execution: execution.key,
            key: execution.steps[0].key,
            work: scripts.into_iter().map(work).collect(),
            step,
            output_exists,
            secrets,
            stop: CancellationToken::new(),
            counters: Counters::default(),
            answers: Mutex::default(),
        }
    }

    pub fn make_fit_for_history(&self, attempt: &mut Attempt) {
        let of_error =
            attempt.error.iter_mut().flat_map(|failure| failure.hint.iter_mut().chain([&mut failure.message]));
        for text in of_error.chain(&mut attempt.transcript.messages) {
            // In this order, since a password that is cut in two would not be found.
            self.secrets.scrub(text);
            shorten(text);
        }
    }

    pub fn take_rows(&self) -> Merged {
        Merged::new(std::mem::take(&mut self.answers.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn keep(&self, server: &Arc<str>, database: &str, rows: Option<Rows>) {
        if let Some(rows) = rows {
            let answer = Answer { server: server.clone(), database: database.to_owned(), rows };
            self.answers.lock().unwrap_or_else(PoisonError::into_inner).push(answer);
        }
    }
}
