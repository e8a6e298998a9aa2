//! What is in a value whose type the binder has settled, and how it travels to the job database and back.

use std::cmp::Ordering;

use jiff::civil::DateTime;
use sqlfleet_engine::views::{Datum, comparable};

use super::dates::{from_micros, micros};
use crate::tsql::fault::{Fault, Result};
use crate::tsql::types::Type;
use crate::value::Value;

impl Value {
    pub(in crate::tsql) fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub(in crate::tsql) fn whole(&self) -> i64 {
        match *self {
            Self::Bit(bit) => bit.into(),
            Self::Int(number) => number.into(),
            Self::BigInt(number) => number,
            _ => 0,
        }
    }

    pub(in crate::tsql) fn float(&self) -> f64 {
        if let Self::Float(number) = *self { number } else { self.whole() as f64 }
    }

    pub(in crate::tsql) fn time(&self) -> DateTime {
        if let Self::DateTime(time) = *self { time } else { DateTime::ZERO }
    }
}

/// Of two values of one type. `None` if either is NULL.
pub fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Null, _) | (_, Value::Null) => None,
        (Value::Text(left), Value::Text(right)) => Some(comparable(left).cmp(&comparable(right))),
        (Value::Guid(left), Value::Guid(right)) => Some(left.cmp(right)),
        (Value::DateTime(left), Value::DateTime(right)) => Some(left.cmp(right)),
        (Value::Float(left), _) => left.partial_cmp(&right.float()),
        _ => Some(left.whole().cmp(&right.whole())),
    }
}

pub fn whole_of_type(number: i64, of_type: Type) -> Result<Value> {
    let value = match of_type {
        Type::Bit | Type::Condition => Some(Value::Bit(number != 0)),
        Type::TinyInt => u8::try_from(number).ok().map(i32::from).map(Value::Int),
        Type::SmallInt => i16::try_from(number).ok().map(i32::from).map(Value::Int),
        Type::BigInt => Some(Value::BigInt(number)),
        _ => i32::try_from(number).ok().map(Value::Int),
    };
    value.ok_or_else(|| Fault::overflow(of_type))
}

pub fn to_datum(value: Value) -> Datum {
    match value {
        Value::Null => Datum::Null,
        Value::Bit(_) | Value::Int(_) | Value::BigInt(_) => Datum::Int(value.whole()),
        Value::Float(number) => Datum::Float(number),
        Value::Text(text) => Datum::Text(text),
        Value::Guid(id) => Datum::Text(id.to_string()),
        Value::DateTime(time) => Datum::Int(micros(time)),
    }
}

pub fn from_datum(datum: Datum, of_type: Type) -> Result<Value> {
    match datum {
        Datum::Null => Ok(Value::Null),
        Datum::Float(number) => Ok(Value::Float(number)),
        Datum::Int(number) if of_type.is_time() => from_micros(number).map(Value::DateTime),
        Datum::Int(number) => whole_of_type(number, of_type),
        Datum::Text(text) if of_type == Type::Guid => super::convert::guid(&text),
        Datum::Text(text) => Ok(Value::Text(text)),
    }
}
