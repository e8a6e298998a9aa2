//! What each instruction does.

use std::time::{Duration, Instant};

use jiff::civil::Time;
use jiff::tz::Offset;
use sqlfleet_engine::operations::Role;

use super::Machine;
use crate::procedures::{CredentialStatement, credential};
use crate::tsql::fault::{Fault, Result};
use crate::tsql::limits;
use crate::tsql::operators::time_of_day;
use crate::tsql::program::{Action, Credential, Label, Switch};
use crate::value::Value;

/// How soon a wait notices a cancel.
const GLANCE: Duration = Duration::from_millis(20);

impl Machine<'_, '_> {
    /// Returns where to jump.
    pub(super) fn act(&mut self, action: &Action) -> Result<Option<Label>> {
        let (mut jump, mut rows) = (None, 0);
        match action {
            // These two are no statements, so they leave `@@ERROR` and `@@ROWCOUNT` alone.
            Action::Jump(label) => return Ok(Some(*label)),
            Action::Return => return Ok(None),
            Action::Test { condition, otherwise, .. } => jump = (!self.holds(condition)?).then_some(*otherwise),
            Action::Assign { variable, value } => {
                let value = self.evaluate(value, &[])?;
                rows = self.assign(*variable, value).map(|()| 1)?;
            }
            Action::Select(query) => rows = self.select(query)?,
            Action::Print(text) => self.evaluate(text, &[]).map(|text| self.say(text.text()))?,
            Action::Raise(arguments) => self.raise(arguments)?,
            Action::Throw(arguments) => return Err(self.thrown(arguments)?),
            Action::Wait { time, is_delay } => self.evaluate(time, &[]).and_then(|time| self.wait(&time, *is_delay))?,
            Action::Call { callee, arguments, status } => {
                self.exec(*callee, arguments, *status)?;
                return Ok(None);
            }
            Action::Use(name) => {
                self.session.options.database.clone_from(name);
                self.context.sink.database(name);
            }
            Action::Set(switches, is_on) => switches.iter().for_each(|switch| self.set(*switch, *is_on)),
            Action::Credential(statement) => self.credential(statement)?,
            Action::MasterKey => self.context.call.require(Role::Admin, "CREATE MASTER KEY", "")?,
            Action::Transaction(step) => self.session.transaction.take(*step)?,
            Action::Cursor(name, step) => self.cursor(name, step)?,
        }
        (self.session.row_count, self.session.error_number) = (rows, 0);
        Ok(jump)
    }

    fn set(&mut self, switch: Switch, is_on: bool) {
        let options = &mut self.session.options;
        match switch {
            Switch::NoCount => options.hides_counts = is_on,
            Switch::AbortOnError => options.aborts_on_error = is_on,
            Switch::ImplicitTransactions => options.has_implicit_transactions = is_on,
            Switch::QuotedIdentifier => options.quotes_text = !is_on,
        }
    }

    fn credential(&mut self, statement: &Credential) -> Result<()> {
        let statement = match statement {
            Credential::Drop(name) => CredentialStatement::Drop { name: name.clone() },
            Credential::Put { name, is_new, identity, secret } => {
                let (name, identity, secret) = (name.clone(), identity.clone(), secret.clone());
                if *is_new {
                    CredentialStatement::Create { name, identity, secret }
                } else {
                    CredentialStatement::Alter { name, identity, secret }
                }
            }
        };
        self.steps += limits::STEPS_OF_A_CALL;
        let messages = credential(self.context.call, statement)?;
        self.changed("DATABASE SCOPED CREDENTIAL", &messages);
        Ok(())
    }

    pub(super) fn changed(&mut self, what: &'static str, messages: &[String]) {
        let warning = self.session.transaction.note(what, self.session.options.has_implicit_transactions);
        messages.iter().chain(&warning).for_each(|message| self.say(message));
    }

    fn wait(&mut self, time: &Value, is_delay: bool) -> Result<()> {
        let time = if let Value::DateTime(time) = time { Some(time.time()) } else { time_of_day(time.text()) };
        let time = time.ok_or_else(|| Fault::new(148, "WAITFOR takes a time such as '00:00:05'"))?;
        let from = if is_delay { Time::midnight() } else { Offset::UTC.to_datetime(self.now).time() };
        let length = Time::midnight().duration_until(time.wrapping_sub(Time::midnight().duration_until(from)));
        let (length, began) = (length.unsigned_abs(), Instant::now());
        while let Some(left) = length.checked_sub(began.elapsed()) {
            self.heed()?;
            std::thread::sleep(left.min(GLANCE));
        }
        self.steps = self.steps.saturating_sub((length.as_secs_f64() * limits::STEPS as f64) as usize);
        Ok(())
    }
}
