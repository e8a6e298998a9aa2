//! The tokens of an answer.

use bytes::{BufMut, BytesMut};
use sqlfleet_azure::tsql::{Column, Context, Sink};
use sqlfleet_azure::value::{SqlError, SqlType, Value};
use sqlfleet_drivers::tds::encode;
use sqlfleet_drivers::tds::token::*;
use sqlfleet_drivers::tds::types::Field;
use sqlfleet_engine::operations::Call;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::values::{cell, field};

pub const SERVER_NAME: &str = "sqlfleet";
const PART_BYTES: usize = 32 << 10;
/// In UTF-16 units. A token has at most 64 KiB.
const LONGEST_MESSAGE: usize = 30_000;
const FITS: &str = "each value is NULL or of its column's type";

pub struct Reply {
    out: BytesMut,
    parts: mpsc::Sender<BytesMut>,
    pub cancel: CancellationToken,
    fields: Vec<Field>,
    /// The token that ends a statement here.
    ends_statement: u8,
    /// It waits, since it must say whether more follows.
    ended: Option<Done>,
}

struct Done {
    token: u8,
    status: u16,
    command: u16,
    rows: u64,
}

/// What a procedure leaves in one of its arguments.
pub struct Output {
    pub position: usize,
    pub name: String,
    pub sql_type: SqlType,
    pub value: Value,
}

impl Reply {
    pub fn new(parts: mpsc::Sender<BytesMut>, cancel: CancellationToken) -> Self {
        Self { out: BytesMut::new(), parts, cancel, fields: Vec::new(), ends_statement: DONE, ended: None }
    }

    /// Lets the language write here.
    pub fn serve<T>(&mut self, call: &Call<'_>, work: impl FnOnce(&mut Context<'_>) -> T) -> T {
        work(&mut Context { call, cancel: &self.cancel.clone(), sink: self })
    }

    /// It comes before the end of a statement that failed, so that the answer still ends in a failure.
    pub fn change(&mut self, what: u8, new: &[u8], old: &[u8]) {
        if !self.has_failed() {
            self.more();
        }
        change_of_bytes(what, new, old, &mut self.out);
    }

    pub fn start_procedure(&mut self) {
        self.ends_statement = DONE_IN_PROCEDURE;
    }

    /// With its status and outputs, unless it failed.
    pub fn end_procedure(&mut self, returned: Option<(i32, Vec<Output>)>) {
        const OF_PROCEDURE: u8 = 1;
        const NULLABLE: u16 = 1;
        const EXECUTE: u16 = 0xE0;
        let (out, failed) = (self.more(), if returned.is_none() { done::FAILED } else { 0 });
        if let Some((status, outputs)) = returned {
            out.put_u8(RETURN_STATUS);
            out.put_i32_le(status);
            for Output { position, name, sql_type, value } in outputs {
                let field = field(name, sql_type);
                out.put_u8(RETURN_VALUE);
                out.put_u16_le(position as u16);
                encode::short_text(&field.name, out);
                out.put_u8(OF_PROCEDURE);
                out.put_u32_le(0);
                out.put_u16_le(NULLABLE);
                encode::type_info(&field.kind, out);
                encode::value(&field, &cell(&value), out).expect(FITS);
            }
        }
        self.ended = Some(Done { token: DONE_PROCEDURE, status: failed, command: EXECUTE, rows: 0 });
        self.send();
    }

    pub fn has_failed(&self) -> bool {
        self.ended.as_ref().is_some_and(|ended| ended.status & done::FAILED != 0)
    }

    /// Returns the end of the answer.
    pub fn finish(mut self) -> BytesMut {
        let nothing = Done { token: DONE, status: 0, command: 0, rows: 0 };
        let Done { token, status, command, rows } = self.ended.take().unwrap_or(nothing);
        let cut_short = if self.cancel.is_cancelled() { done::FAILED } else { 0 };
        encode::done(token, status | cut_short, command, rows, &mut self.out);
        self.out
    }

    /// Where the next token goes.
    fn more(&mut self) -> &mut BytesMut {
        if let Some(Done { token, status, command, rows }) = self.ended.take() {
            let another_call = if token == DONE_PROCEDURE { done::ANOTHER_CALL } else { 0 };
            encode::done(token, status | done::MORE | another_call, command, rows, &mut self.out);
        }
        &mut self.out
    }

    fn send(&mut self) {
        // If the connection is gone, the request has been cancelled.
        let _ = self.parts.blocking_send(self.out.split());
    }
}

impl Sink for Reply {
    fn columns(&mut self, columns: &[Column]) {
        let fields = Vec::from_iter(columns.iter().map(|column| field(column.name.clone(), column.sql_type)));
        encode::start(&fields, self.more());
        self.fields = fields;
    }

    fn row(&mut self, values: &[Value]) {
        encode::row(&self.fields, &Vec::from_iter(values.iter().map(cell)), &mut self.out).expect(FITS);
        if self.out.len() >= PART_BYTES {
            self.send();
        }
    }

    fn done(&mut self, count: Option<u64>) {
        self.more();
        let (status, rows) = count.map_or((0, 0), |rows| (done::COUNTED, rows));
        self.ended = Some(Done { token: self.ends_statement, status, command: done::SELECT, rows });
        self.send();
    }

    fn message(&mut self, text: &str, line: u32) {
        notice(INFO, &SqlError { number: 0, severity: 0, line, message: text.to_owned() }, self.more());
        self.send();
    }

    fn error(&mut self, error: &SqlError) {
        notice(ERROR, error, self.more());
        self.ended = Some(Done { token: self.ends_statement, status: done::FAILED, command: 0, rows: 0 });
        self.send();
    }

    fn database(&mut self, name: &str) {
        change_of_text(change::DATABASE, name, self.more());
        self.send();
    }
}

/// A whole answer.
pub fn refusal(error: &SqlError) -> BytesMut {
    let mut out = BytesMut::new();
    notice(ERROR, error, &mut out);
    encode::done(DONE, done::FAILED, 0, 0, &mut out);
    out
}

fn notice(token: u8, SqlError { number, severity, line, message }: &SqlError, out: &mut BytesMut) {
    const STATE: u8 = 1;
    with_length(token, out, |out| {
        out.put_i32_le(*number);
        out.put_slice(&[STATE, *severity]);
        encode::text::<2>(message, LONGEST_MESSAGE, out);
        [SERVER_NAME, ""].into_iter().for_each(|name| encode::short_text(name, out));
        out.put_u32_le(*line);
    });
}

pub fn change_of_text(what: u8, new: &str, out: &mut BytesMut) {
    with_length(ENVIRONMENT_CHANGE, out, |out| {
        out.put_u8(what);
        // The old value follows, of which clients read only the form.
        [new, new].into_iter().for_each(|text| encode::short_text(text, out));
    });
}

pub fn change_of_bytes(what: u8, new: &[u8], old: &[u8], out: &mut BytesMut) {
    with_length(ENVIRONMENT_CHANGE, out, |out| {
        out.put_slice(&[&[what, new.len() as u8], new, &[old.len() as u8], old].concat());
    });
}

pub fn with_length(token: u8, out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    let mut body = BytesMut::new();
    write(&mut body);
    out.put_u8(token);
    out.put_u16_le(body.len() as u16);
    out.put_slice(&body);
}
