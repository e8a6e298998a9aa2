//! What a client asks for.

use sqlfleet_azure::tsql::Argument;
use sqlfleet_azure::value::SqlError;
use sqlfleet_drivers::tds::reader::{Reader, Unread};
use sqlfleet_drivers::tds::types::Type;
use sqlfleet_drivers::tds::wire::Kind;

use super::limits::CALLS_AND_ARGUMENTS;
use super::transactions::Step;
use super::values::{self, unicode};
use super::{MALFORMED, error};

pub const UNSUPPORTED: i32 = 40_517;
const BAD_ARGUMENT: i32 = 8023;
/// In place of the length of a procedure's name.
const NUMBERED: u16 = 0xFFFF;
/// In place of the length of an argument's name.
const NEXT_CALL: u8 = 0xFF;
const IS_OUTPUT: u8 = 0x01;
const IS_DEFAULT: u8 = 0x02;

pub enum Request {
    Batch(String),
    Calls(Vec<Invocation>),
    Transaction(Vec<Step>),
}

pub struct Invocation {
    pub procedure: String,
    pub arguments: Vec<Argument>,
}

pub struct Unfit(SqlError);

impl Request {
    /// All of it is read before any of it runs.
    pub fn read(kind: Kind, payload: &[u8]) -> Result<Self, SqlError> {
        let read = |reader: &mut Reader<'_>| {
            // They give the transaction and a trace's id, after a length that counts itself.
            let headers = reader.u32()?.checked_sub(4).ok_or(Unread::Malformed)?;
            reader.take(headers as usize)?;
            Ok(match kind {
                Kind::Procedure => Self::Calls(calls(reader)?),
                Kind::Transaction => Self::Transaction(Step::read(reader)?),
                _ => Self::Batch(unicode(reader.0).ok_or_else(|| error(MALFORMED, "the batch is not valid UTF-16"))?),
            })
        };
        read(&mut Reader(payload)).map_err(|Unfit(error)| error)
    }
}

fn calls(reader: &mut Reader<'_>) -> Result<Vec<Invocation>, Unfit> {
    let (mut calls, mut room) = (Vec::new(), 0..CALLS_AND_ARGUMENTS);
    let too_many = || error(8003, format_args!("a request may have {CALLS_AND_ARGUMENTS} calls and arguments at most"));
    while calls.is_empty() || !reader.0.is_empty() {
        room.next().ok_or_else(too_many)?;
        let (procedure, _options, mut arguments) = (procedure(reader)?, reader.u16()?, Vec::new());
        while reader.0.first().is_some_and(|next| *next != NEXT_CALL) {
            room.next().ok_or_else(too_many)?;
            arguments.push(argument(reader, arguments.len() + 1)?);
        }
        reader.0.split_off_first();
        calls.push(Invocation { procedure, arguments });
    }
    Ok(calls)
}

fn procedure(reader: &mut Reader<'_>) -> Result<String, Unfit> {
    let length = reader.u16()?;
    if length != NUMBERED {
        return Ok(unicode(reader.take(2 * usize::from(length))?).ok_or(Unread::Malformed)?);
    }
    let name = match reader.u16()? {
        1..=9 => Err(error(UNSUPPORTED, "server cursors are not supported; use a forward-only, read-only one"))?,
        10 => "sp_executesql",
        11 => "sp_prepare",
        12 => "sp_execute",
        13 => "sp_prepexec",
        14 => "sp_prepexecrpc",
        15 => "sp_unprepare",
        _ => Err(Unread::Malformed)?,
    };
    Ok(name.to_owned())
}

fn argument(reader: &mut Reader<'_>, number: usize) -> Result<Argument, Unfit> {
    let (name, flags) = (reader.text::<1>()?, reader.u8()?);
    let unfit = |why: &str| error(BAD_ARGUMENT, format_args!("argument {number} {}{why}", in_parentheses(&name)));
    if flags & !(IS_OUTPUT | IS_DEFAULT) != 0 {
        Err(unfit("is encrypted, or has an unknown flag"))?;
    }
    let (kind, bytes) = Type::read_parameter(reader).map_err(|unread| match unread {
        Unread::Short => unread.into(),
        Unread::Malformed => Unfit(unfit("is a table, or of another type that nothing here takes")),
    })?;
    let value =
        (flags & IS_DEFAULT == 0).then(|| values::argument(&kind, bytes.as_deref())).transpose().map_err(unfit)?;
    Ok(Argument { name: Some(name).filter(|name| !name.is_empty()), value, is_output: flags & IS_OUTPUT != 0 })
}

fn in_parentheses(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!("({name}) ") }
}

impl From<Unread> for Unfit {
    fn from(_: Unread) -> Self {
        Self(error(MALFORMED, "the request does not follow TDS; nothing of it ran"))
    }
}

impl From<SqlError> for Unfit {
    fn from(error: SqlError) -> Self {
        Self(error)
    }
}
