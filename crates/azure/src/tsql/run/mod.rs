//! Runs programs.

mod calls;
mod cursors;
mod evaluate;
mod newest;
mod raise;
mod select;
mod sql;
mod statements;
mod transaction;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::compile::{Declared, compile};
use super::fault::{Ends, Fault, Result};
use super::operators::convert;
use super::program::{Action, Instruction, Label, Program};
use super::types::Type;
use super::{Context, Session, limits};
use crate::value::Value;
pub use calls::Given;
pub use cursors::Cursor;
pub use transaction::Transaction;

const BYTES_COMPILED_PER_STEP: usize = 4;
const BETWEEN_TOKEN_CHECKS: Duration = Duration::from_secs(1);

/// One request's run, through all the batches that it nests.
pub struct Machine<'a, 'b> {
    session: &'a mut Session,
    context: &'a mut Context<'b>,
    frame: Frame,
    /// When the statement began. `GETUTCDATE()` stands still during one.
    now: Timestamp,
    token_checked: Instant,
    steps: usize,
    /// Of the text that this statement, or this row of it, has computed.
    computed_bytes: usize,
    /// Of the text in all variables.
    held_bytes: usize,
}

/// One batch's run.
#[derive(Default)]
struct Frame {
    /// 0 before the first batch.
    depth: usize,
    types: Vec<Type>,
    values: Vec<Value>,
    /// In the batch that the client sent, where that has an `EXEC` for this one.
    line: u32,
    /// Whether a `CATCH` would get an error now, in this batch or in one around it.
    is_guarded: bool,
    caught: HashMap<Label, Fault>,
    handles: Option<Label>,
}

impl<'a, 'b> Machine<'a, 'b> {
    pub fn new(session: &'a mut Session, context: &'a mut Context<'b>) -> Self {
        let (frame, now, token_checked) = (Frame::default(), Timestamp::now(), Instant::now());
        Self { session, context, frame, now, token_checked, steps: 0, computed_bytes: 0, held_bytes: 0 }
    }

    /// Returns the parameters' last values, and the error that ended it is not reported yet.
    pub fn batch(&mut self, text: &str, parameters: &[Declared], values: Vec<Value>) -> Result<Vec<Value>> {
        if self.frame.depth > limits::DYNAMIC_NESTING {
            return Err(Fault::limit(format_args!("EXEC is nested more than {} deep", limits::DYNAMIC_NESTING)));
        }
        if self.frame.depth > 0 {
            self.steps += text.len() / BYTES_COMPILED_PER_STEP;
            self.check_steps()?;
        }
        let outer_line = self.frame.line;
        let program =
            compile(text, parameters, &mut self.session.options.quotes_text.clone()).map_err(|mut fault| {
                fault.error.line = if outer_line > 0 { outer_line } else { fault.error.line };
                fault
            })?;
        let (types, depth) = (program.variables.clone(), self.frame.depth + 1);
        let inner = Frame { depth, values: vec![Value::Null; types.len()], types, ..Frame::default() };
        let (outer, held_bytes) = (std::mem::replace(&mut self.frame, inner), self.held_bytes);
        let ended = values.into_iter().enumerate().try_for_each(|(slot, value)| self.assign(slot, value));
        let ended = ended.and_then(|()| self.run(&program, &outer));
        self.session.cursors.retain(|_, cursor| cursor.local_to != Some(depth));
        self.held_bytes = held_bytes;
        let mut values = std::mem::replace(&mut self.frame, outer).values;
        values.truncate(parameters.len());
        ended.map(|()| values)
    }

    /// Tells the client of the error that ended its request.
    pub fn finish<T>(&mut self, result: Result<T>) -> Option<T> {
        let fault = match result {
            Ok(value) => return Some(value),
            Err(fault) => fault.at(1),
        };
        if fault.ends != Ends::Silently {
            self.report(&fault);
        }
        // SQL Server would roll back now.
        if self.session.options.aborts_on_error
            && let Err(standing) = self.session.transaction.abort()
        {
            self.report(&standing.at(fault.error.line));
        }
        None
    }

    fn run(&mut self, program: &Program, outer: &Frame) -> Result<()> {
        let (mut position, mut furthest) = (0, 0);
        while let Some(instruction) = program.instructions.get(position) {
            // What has led to a new statement was not endless.
            if position > furthest && outer.depth == 0 {
                (furthest, self.steps) = (position, 0);
            }
            self.frame.line = if outer.line > 0 { outer.line } else { instruction.line };
            self.frame.is_guarded = outer.is_guarded || instruction.guarded_by.is_some();
            self.frame.handles = instruction.handles;
            (self.now, self.computed_bytes, self.steps) = (Timestamp::now(), 0, self.steps + 1);
            let line = self.frame.line;
            let jump = match self.heed().and_then(|()| self.act(&instruction.action)) {
                _ if matches!(instruction.action, Action::Return) => break,
                Ok(jump) => jump,
                Err(fault) => self.recover(fault.at(line), instruction)?,
            };
            let next = jump.map_or(position + 1, |label| program.labels[label]);
            if next <= position {
                self.check_steps().map_err(|fault| fault.at(line))?;
            }
            position = next;
        }
        Ok(())
    }

    /// Returns where to go on, if not at the next instruction.
    fn recover(&mut self, fault: Fault, instruction: &Instruction) -> Result<Option<Label>> {
        let can_be_caught = matches!(fault.ends, Ends::Statement | Ends::Batch);
        if let Some(catch) = instruction.guarded_by.filter(|_| can_be_caught) {
            self.session.error_number = fault.error.number;
            self.steps += limits::STEPS_OF_A_MESSAGE;
            self.frame.caught.insert(catch, fault);
            return Ok(Some(catch));
        }
        let aborts = self.session.options.aborts_on_error && !matches!(instruction.action, Action::Raise(_));
        if fault.ends != Ends::Statement || self.frame.is_guarded {
            return Err(fault);
        }
        if aborts || self.session.stops_at_errors {
            return Err(fault.ending(Ends::Batch));
        }
        self.report(&fault);
        Ok(if let Action::Test { end, .. } = instruction.action { Some(end) } else { None })
    }

    fn report(&mut self, fault: &Fault) {
        (self.session.error_number, self.session.row_count) = (fault.error.number, 0);
        self.steps += limits::STEPS_OF_A_MESSAGE;
        self.context.sink.error(&fault.error);
    }

    fn say(&mut self, message: &str) {
        self.steps += limits::STEPS_OF_A_MESSAGE;
        self.context.sink.message(message, self.frame.line.max(1));
    }

    /// Fails if the run should stop.
    fn heed(&mut self) -> Result<()> {
        if self.context.cancel.is_cancelled() {
            return Err(Fault::silent());
        }
        if self.token_checked.elapsed() >= BETWEEN_TOKEN_CHECKS {
            self.context.call.check_token()?;
            self.token_checked = Instant::now();
        }
        Ok(())
    }

    fn check_steps(&self) -> Result<()> {
        if self.steps > limits::STEPS {
            let why = "this loop seems endless: it has done more than the limit without a pause; add WAITFOR DELAY";
            return Err(Fault::limit(why));
        }
        Ok(())
    }

    /// The value is of the variable's type.
    fn assign(&mut self, slot: usize, value: Value) -> Result<()> {
        let held = self.held_bytes - self.frame.values[slot].text().len() + value.text().len();
        if held > limits::ALL_TEXT_BYTES {
            return Err(too_much_text());
        }
        (self.held_bytes, self.frame.values[slot]) = (held, value);
        Ok(())
    }

    fn convert_and_assign(&mut self, slot: usize, value: Value, from: Type) -> Result<()> {
        self.assign(slot, convert(value, from, self.frame.types[slot])?)
    }
}

fn too_much_text() -> Fault {
    Fault::limit(format_args!("this takes more than {} MiB of text at once", limits::ALL_TEXT_BYTES >> 20))
}
