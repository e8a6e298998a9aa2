//! Prepared statements. Each is kept as text, and runs through `sp_executesql`.

use std::collections::BTreeMap;

use sqlfleet_azure::tsql::{Argument, Context, Returned, Session};
use sqlfleet_azure::value::{SqlError, SqlType, Value};

use super::error;
use super::limits::{PREPARED_BYTES, PREPARED_STATEMENTS};

const BAD_ARGUMENT: i32 = 214;
const NO_SUCH_HANDLE: i32 = 8179;

#[derive(Default)]
pub struct Prepared {
    statements: BTreeMap<i32, Statement>,
    bytes: usize,
    last_handle: i32,
}

struct Statement {
    parameters: String,
    sql: String,
}

impl Prepared {
    /// As [`Session::call`], which gets the procedures that aren't about prepared statements.
    pub fn call(
        &mut self,
        session: &mut Session,
        context: &mut Context<'_>,
        procedure: &str,
        arguments: Vec<Argument>,
    ) -> Result<Option<Returned>, SqlError> {
        let lower = procedure.to_ascii_lowercase();
        let name = lower.strip_prefix("sys.").unwrap_or(&lower);
        let nothing = || Returned { status: 0, outputs: Vec::new() };
        Ok(match name {
            "sp_execute" => self.get(handle(&arguments)?)?.run(session, context, arguments, 1),
            "sp_unprepare" => {
                self.remove(handle(&arguments)?);
                Some(nothing())
            }
            "sp_prepare" | "sp_prepexec" => {
                let statement = Statement { parameters: text(&arguments, 1)?, sql: text(&arguments, 2)? };
                // A handle that comes in is one that the client is done with.
                handle(&arguments).into_iter().for_each(|old| self.remove(old));
                if statement.bytes() > PREPARED_BYTES {
                    let most = PREPARED_BYTES >> 20;
                    return Err(error(BAD_ARGUMENT, format_args!("a prepared statement may have {most} MiB at most")));
                }
                let returned =
                    if name == "sp_prepare" { Some(nothing()) } else { statement.run(session, context, arguments, 3) };
                returned.map(|mut returned| {
                    returned.outputs.insert(0, (0, SqlType::Int, Value::Int(self.add(statement))));
                    returned
                })
            }
            _ => session.call(context, procedure, arguments),
        })
    }

    /// The old handles are not given out again.
    pub fn clear(&mut self) {
        *self = Self { last_handle: self.last_handle, ..Self::default() };
    }

    /// The oldest make room, since some drivers never release theirs.
    fn add(&mut self, statement: Statement) -> i32 {
        self.bytes += statement.bytes();
        while (self.bytes > PREPARED_BYTES || self.statements.len() >= PREPARED_STATEMENTS)
            && let Some(oldest) = self.statements.keys().next()
        {
            self.remove(*oldest);
        }
        self.last_handle = self.last_handle.wrapping_add(1);
        self.statements.insert(self.last_handle, statement);
        self.last_handle
    }

    fn remove(&mut self, handle: i32) {
        self.bytes -= self.statements.remove(&handle).map_or(0, |statement| statement.bytes());
    }

    fn get(&self, handle: i32) -> Result<&Statement, SqlError> {
        let gone =
            || error(NO_SUCH_HANDLE, format_args!("no prepared statement has the handle {handle}; prepare it again"));
        self.statements.get(&handle).ok_or_else(gone)
    }
}

impl Statement {
    fn bytes(&self) -> usize {
        self.parameters.len() + self.sql.len()
    }

    /// The arguments from `first` on are its own.
    fn run(
        &self,
        session: &mut Session,
        context: &mut Context<'_>,
        arguments: Vec<Argument>,
        first: usize,
    ) -> Option<Returned> {
        let texts = [&self.sql, &self.parameters];
        let texts = texts.map(|text| Argument { name: None, value: Some(Value::Text(text.clone())), is_output: false });
        let own_start = texts.len();
        let mut returned = session.call(
            context,
            "sp_executesql",
            texts.into_iter().chain(arguments.into_iter().skip(first)).collect(),
        )?;
        returned.outputs.iter_mut().for_each(|(position, ..)| *position = *position + first - own_start);
        Some(returned)
    }
}

fn handle(arguments: &[Argument]) -> Result<i32, SqlError> {
    match arguments.first().and_then(|argument| argument.value.as_ref()) {
        Some(Value::Int(handle)) => Ok(*handle),
        _ => Err(error(BAD_ARGUMENT, "the first argument must be a prepared statement's handle, as an int")),
    }
}

fn text(arguments: &[Argument], position: usize) -> Result<String, SqlError> {
    match arguments.get(position).map(|argument| &argument.value) {
        Some(Some(Value::Text(text))) => Ok(text.clone()),
        Some(Some(Value::Null) | None) => Ok(String::new()),
        _ => Err(error(BAD_ARGUMENT, format_args!("argument {} must be text", position + 1))),
    }
}
