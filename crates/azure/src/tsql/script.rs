//! Runs a whole file of batches, for `sqlfleet tsql` and its route. All of it is compiled before any of it runs.

use serde::{Deserialize, Serialize};
use sqlfleet_core::script::{ClientBatch, client_batches};
use sqlfleet_engine::operations::Call;
use tokio_util::sync::CancellationToken;

use super::compile::compile;
use super::{Column, Context, Session, Sink, limits};
use crate::value::{SqlError, Value};

const DATABASE: &str = "jobs";

/// What a script's run tells, in order. Lines are those of the file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Columns(Vec<String>),
    Row(Vec<serde_json::Value>),
    EndOfRows {},
    Message(String),
    Error { number: i32, line: u32, message: String },
    End(Ending),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Succeeded,
    Failed,
    /// Nothing ran.
    Refused,
    Canceled,
}

struct Events<'a> {
    tell: &'a mut dyn FnMut(Event),
    lines_before: u32,
    has_failed: bool,
}

/// Blocks, within reach of a runtime. Unless it `keeps_going`, it stops at the first error that no `CATCH` gets.
pub fn run(call: &Call<'_>, text: &str, keeps_going: bool, cancel: &CancellationToken, tell: &mut dyn FnMut(Event)) {
    let mut events = Events { tell, lines_before: 0, has_failed: false };
    let batches = check(text, &mut events);
    if events.has_failed {
        return (events.tell)(Event::End(Ending::Refused));
    }
    let mut session = Session { stops_at_errors: !keeps_going, ..Session::new(DATABASE) };
    for batch in batches.iter().flat_map(|batch| std::iter::repeat_n(batch, batch.times as usize)) {
        if cancel.is_cancelled() || (events.has_failed && !keeps_going) {
            break;
        }
        events.lines_before = batch.line - 1;
        session.run_batch(&mut Context { call, sink: &mut events, cancel }, &batch.text);
    }
    if let Err(standing) = session.transaction.abort() {
        events.lines_before = 0;
        let message = format!("a transaction is left open, and {}", standing.error.message);
        events.error(&SqlError { line: text.lines().count() as u32, message, ..standing.error });
    }
    (events.tell)(Event::End(match events.has_failed {
        _ if cancel.is_cancelled() => Ending::Canceled,
        true => Ending::Failed,
        false => Ending::Succeeded,
    }));
}

/// Tells of the first error in each batch.
fn check(text: &str, events: &mut Events<'_>) -> Vec<ClientBatch> {
    let refusal = |line, message| SqlError { number: 102, severity: 15, line, message };
    let batches = client_batches(text).unwrap_or_else(|error| {
        events.error(&refusal(error.line.unwrap_or(1), error.problem.to_string()));
        Vec::new()
    });
    let mut quotes_text = false;
    for batch in &batches {
        events.lines_before = batch.line - 1;
        if batch.times > limits::REPEATS {
            events.error(&refusal(1, format!("GO repeats a batch at most {} times", limits::REPEATS)));
        } else if let Err(fault) = compile(&batch.text, &[], &mut quotes_text) {
            events.error(&fault.error);
        }
    }
    batches
}

impl Sink for Events<'_> {
    fn columns(&mut self, columns: &[Column]) {
        (self.tell)(Event::Columns(columns.iter().map(|column| column.name.clone()).collect()));
    }

    fn row(&mut self, values: &[Value]) {
        let plain = |value: &Value| match value {
            Value::Null => serde_json::Value::Null,
            Value::Bit(_) | Value::Int(_) | Value::BigInt(_) => value.whole().into(),
            Value::Float(number) => (*number).into(),
            Value::Text(text) => text.as_str().into(),
            Value::Guid(id) => id.to_string().into(),
            Value::DateTime(time) => time.to_string().replacen('T', " ", 1).into(),
        };
        (self.tell)(Event::Row(values.iter().map(plain).collect()));
    }

    fn done(&mut self, _count: Option<u64>) {
        (self.tell)(Event::EndOfRows {});
    }

    fn message(&mut self, text: &str, _line: u32) {
        (self.tell)(Event::Message(text.to_owned()));
    }

    fn error(&mut self, SqlError { number, line, message, .. }: &SqlError) {
        self.has_failed = true;
        (self.tell)(Event::Error { number: *number, line: self.lines_before + line, message: message.clone() });
    }

    fn database(&mut self, _name: &str) {}
}
