//! The T-SQL that users write around Elastic Jobs' procedures and views.

use sqlfleet_engine::operations::Call;
use tokio_util::sync::CancellationToken;

use crate::value::{SqlError, SqlType, Value};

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
pub struct Session {}

/// One request's surroundings.
pub struct Context<'a> {
    pub call: &'a Call<'a>,
    pub sink: &'a mut dyn Sink,
    pub cancel: &'a CancellationToken,
}

impl Session {
    /// `database` is what `DB_NAME()` gives.
    pub fn new(_database: &str) -> Self {
        todo!()
    }

    /// Blocks, within reach of a runtime. Errors go to the sink.
    pub fn run_batch(&mut self, _context: &mut Context<'_>, _batch: &str) {
        todo!()
    }

    /// Blocks. Runs a procedure by its name as a client writes it, `sp_executesql` too. `None` after an error.
    pub fn call(&mut self, _context: &mut Context<'_>, _name: &str, _arguments: Vec<Argument>) -> Option<Returned> {
        todo!()
    }
}
