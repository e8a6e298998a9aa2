//! T-SQL's values and errors, as the language, the procedures and TDS hand them to each other.

use jiff::civil::DateTime;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlType {
    Bit,
    Int,
    BigInt,
    Float,
    Text,
    Guid,
    DateTime,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bit(bool),
    Int(i32),
    BigInt(i64),
    Float(f64),
    Text(String),
    Guid(Uuid),
    /// In UTC.
    DateTime(DateTime),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    pub number: i32,
    pub severity: u8,
    /// In the batch, from 1.
    pub line: u32,
    pub message: String,
}
