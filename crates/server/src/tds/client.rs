//! What lasts from one request of a connection to the next, and what each request does.

use bytes::BytesMut;
use secrecy::SecretString;
use sqlfleet_azure::tsql::{Returned, Session, Sink};
use sqlfleet_drivers::tds::token::change;
use sqlfleet_drivers::tds::wire::{RESET_ALL_BUT_TRANSACTION, RESET_SESSION};
use sqlfleet_engine::operations::{Call, Caller};
use tokio::sync::OwnedSemaphorePermit;

use super::messages::Message;
use super::prepared::Prepared;
use super::reply::{Output, Reply};
use super::request::{Invocation, Request};
use super::transactions::Step;

/// A session has one transaction at a time, so all can have the same.
const TRANSACTION_DESCRIPTOR: [u8; 8] = 1_u64.to_le_bytes();

pub struct Client {
    pub token: SecretString,
    pub caller: Caller,
    /// That of the login.
    database: String,
    session: Session,
    prepared: Prepared,
    /// Whether the driver has been told of a transaction, and not yet of its end.
    knows_of_transaction: bool,
    _place: OwnedSemaphorePermit,
}

impl Client {
    pub fn new(token: SecretString, caller: Caller, database: String, place: OwnedSemaphorePermit) -> Self {
        let (session, prepared) = (Session::new(&database), Prepared::default());
        Self { token, caller, database, session, prepared, knows_of_transaction: false, _place: place }
    }

    /// Blocks. Returns the end of the answer.
    pub fn answer(&mut self, call: &Call<'_>, message: &Message, mut reply: Reply) -> BytesMut {
        if message.status & (RESET_SESSION | RESET_ALL_BUT_TRANSACTION) != 0 {
            self.reset(message.status & RESET_SESSION == 0, &mut reply);
        }
        match Request::read(message.kind, &message.payload) {
            Err(error) => reply.error(&error),
            Ok(Request::Batch(sql)) => {
                reply.serve(call, |context| self.session.run_batch(context, &sql));
                self.tell_of_transaction(change::COMMITTED, &mut reply);
            }
            Ok(Request::Calls(calls)) => {
                let cancel = reply.cancel.clone();
                let wanted = calls.into_iter().take_while(|_| !cancel.is_cancelled());
                wanted.for_each(|invocation| self.invoke(call, invocation, &mut reply));
            }
            Ok(Request::Transaction(steps)) => {
                for step in steps {
                    self.transact(call, &step, &mut reply);
                    if reply.has_failed() {
                        break;
                    }
                }
            }
        }
        reply.finish()
    }

    /// A pool asks for it before it lends the connection again.
    fn reset(&mut self, keeps_transaction: bool, reply: &mut Reply) {
        self.prepared.clear();
        if !(keeps_transaction && self.knows_of_transaction) {
            self.session = Session::new(&self.database);
            self.tell_of_transaction(change::COMMITTED, reply);
        }
        reply.change(change::WAS_RESET, &[], &[]);
    }

    fn invoke(&mut self, call: &Call<'_>, Invocation { procedure, arguments }: Invocation, reply: &mut Reply) {
        let names = Vec::from_iter(arguments.iter().map(|argument| argument.name.clone().unwrap_or_default()));
        reply.start_procedure();
        let called = reply.serve(call, |context| self.prepared.call(&mut self.session, context, &procedure, arguments));
        let returned = called.inspect_err(|error| reply.error(error)).ok().flatten();
        self.tell_of_transaction(change::COMMITTED, reply);
        let output = |(position, sql_type, value): (usize, _, _)| Output {
            position,
            name: names[position].clone(),
            sql_type,
            value,
        };
        reply.end_procedure(
            returned.map(|Returned { status, outputs }| (status, outputs.into_iter().map(output).collect())),
        );
    }

    fn transact(&mut self, call: &Call<'_>, step: &Step, reply: &mut Reply) {
        reply.serve(call, |context| self.session.run_batch(context, &step.sql));
        // Changes that a rollback could not undo are committed, and the driver hears that.
        let end = if step.rolls_back && !reply.has_failed() { change::ROLLED_BACK } else { change::COMMITTED };
        self.tell_of_transaction(end, reply);
    }

    /// A driver that knows of no transaction reports a rollback without asking for one.
    fn tell_of_transaction(&mut self, end: u8, reply: &mut Reply) {
        let is_open = self.session.is_in_transaction();
        match (std::mem::replace(&mut self.knows_of_transaction, is_open), is_open) {
            (false, true) => reply.change(change::BEGAN, &TRANSACTION_DESCRIPTOR, &[]),
            (true, false) => reply.change(end, &[], &TRANSACTION_DESCRIPTOR),
            _ => {}
        }
    }
}
