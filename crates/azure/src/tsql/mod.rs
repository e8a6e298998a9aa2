//! The T-SQL that users write around Elastic Jobs' procedures and views.

mod bind;
mod callee;
mod compile;
mod fault;
mod limits;
mod operators;
mod parse;
mod program;
mod run;
pub mod script;
mod tree;
mod types;

use std::collections::HashMap;

use sqlfleet_engine::operations::Call;
use tokio_util::sync::CancellationToken;

use crate::value::{SqlError, SqlType, Value};
use callee::Callee;
use parse::{Kind, Parser};
use run::{Cursor, Given, Machine, Transaction};
use types::Type;

pub struct Column {
    pub name: String,
    pub sql_type: SqlType,
}

/// Where a batch's results go, as they come. It may block.
pub trait Sink {
    /// Starts a result set.
    fn columns(&mut self, columns: &[Column]);
    /// Each value is NULL or of its column's type.
    fn row(&mut self, values: &[Value]);
    /// Ends a result set. There is no count under `SET NOCOUNT ON`.
    fn done(&mut self, count: Option<u64>);
    fn message(&mut self, text: &str, line: u32);
    fn error(&mut self, error: &SqlError);
    /// After `USE`.
    fn database(&mut self, name: &str);
}

/// An argument of a remote procedure call.
pub struct Argument {
    /// With its `@`, unless it is positional.
    pub name: Option<String>,
    /// `None` for `DEFAULT`.
    pub value: Option<Value>,
    pub is_output: bool,
}

pub struct Returned {
    pub status: i32,
    /// For each argument that asked for it: its position, type and value.
    pub outputs: Vec<(usize, SqlType, Value)>,
}

/// What lasts from batch to batch.
#[derive(Default)]
pub struct Session {
    options: Options,
    /// Whether any error that is not caught ends its batch.
    stops_at_errors: bool,
    transaction: Transaction,
    cursors: HashMap<String, Cursor>,
    row_count: u64,
    error_number: i32,
    fetch_status: i32,
}

/// What `USE` and `SET` change.
#[derive(Clone, Default)]
struct Options {
    database: String,
    hides_counts: bool,
    aborts_on_error: bool,
    has_implicit_transactions: bool,
    quotes_text: bool,
}

/// One request's surroundings.
pub struct Context<'a> {
    pub call: &'a Call<'a>,
    pub sink: &'a mut dyn Sink,
    pub cancel: &'a CancellationToken,
}

impl Session {
    /// `database` is what `DB_NAME()` gives.
    pub fn new(database: &str) -> Self {
        Self { options: Options { database: database.to_owned(), ..Options::default() }, ..Self::default() }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.count > 0
    }

    /// Blocks, within reach of a runtime. Errors go to the sink.
    pub fn run_batch(&mut self, context: &mut Context<'_>, batch: &str) {
        let mut machine = Machine::new(self, context);
        let ended = machine.batch(batch, &[], Vec::new());
        machine.finish(ended);
    }

    /// Blocks. Runs a procedure by its name as a client writes it, `sp_executesql` too. `None` after an error.
    pub fn call(&mut self, context: &mut Context<'_>, name: &str, arguments: Vec<Argument>) -> Option<Returned> {
        let given = |Argument { name, value, is_output }| Given {
            name,
            of_type: value.as_ref().map_or(Type::Null, Type::of),
            value,
            is_output,
        };
        let arguments = Vec::from_iter(arguments.into_iter().map(given));
        let callee = Parser::new(name).and_then(|mut parser| {
            let parts = parser.dotted_name()?;
            parser.expect_kind(Kind::End, "a procedure's name").and_then(|_| Callee::named(&parts))
        });
        let mut machine = Machine::new(self, context);
        let outputs = callee.and_then(|callee| machine.invoke(callee, &arguments));
        let outputs =
            machine.finish(outputs)?.into_iter().map(|(position, own, value)| (position, own.for_clients(), value));
        Some(Returned { status: self.error_number, outputs: outputs.collect() })
    }
}
