//! Reads the name of a type.

use super::{Kind, Parser};
use crate::tsql::fault::{Fault, Result};
use crate::tsql::types::{MOST_DIGITS, TEXT, Type};

const LONGEST_TEXT: u16 = 8000;

impl Parser<'_> {
    /// `usual_length` is that of `nvarchar` with none given: 1 for a variable, and 30 in a cast.
    pub fn type_name(&mut self, usual_length: u16) -> Result<Type> {
        self.refuse("table", "select from the views again, or use a cursor")?;
        self.refuse("cursor", "write DECLARE name CURSOR FOR SELECT …")?;
        let (line, name) = (self.peek().line, self.name()?.to_lowercase());
        let is_max = self.accept("( max )");
        let sizes =
            if self.sees("(") { self.in_parentheses(|parser| parser.list(Self::small_number))? } else { vec![] };
        let text = |length, is_padded| Type::Text { length: Some(length), is_padded };
        let decimal = |precision, scale| Type::Decimal { precision: precision as u8, scale: scale as u8 };
        Ok(match (name.as_str(), &sizes[..]) {
            ("nvarchar" | "varchar", []) if is_max => TEXT,
            ("nvarchar" | "varchar" | "nchar" | "char", [] | [1..=LONGEST_TEXT]) if !is_max => {
                text(sizes.first().copied().unwrap_or(usual_length), !name.contains("var"))
            }
            ("ntext" | "text", []) => TEXT,
            ("sysname", []) => text(128, false),
            ("uniqueidentifier", []) => Type::Guid,
            ("bit", []) => Type::Bit,
            ("tinyint", []) => Type::TinyInt,
            ("smallint", []) => Type::SmallInt,
            ("int" | "integer", []) => Type::Int,
            ("bigint", []) => Type::BigInt,
            ("decimal" | "numeric" | "dec", []) => decimal(18, 0),
            ("decimal" | "numeric" | "dec", &[precision, ref scale @ ..])
                if (1..=MOST_DIGITS.into()).contains(&precision) && scale.len() <= 1 && scale <= &[precision][..] =>
            {
                decimal(precision, scale.first().copied().unwrap_or(0))
            }
            ("float" | "real", [] | [1..=53]) => Type::Float,
            ("date", []) => Type::Date,
            ("datetime", []) => Type::DateTime,
            ("datetime2" | "datetimeoffset", [] | [0..=7]) => {
                Type::DateTime2(sizes.first().map_or(7, |size| *size as u8))
            }
            _ => {
                let size = if sizes.is_empty() && !is_max { "" } else { " of that size" };
                let known = "bit, int, bigint, decimal, float, nvarchar, uniqueidentifier, date or datetime2";
                return Err(
                    Fault::unsupported(format_args!("the type {name}{size} is not supported; use {known}")).at(line)
                );
            }
        })
    }

    pub fn small_number(&mut self) -> Result<u16> {
        let number = self.peek().text.parse().map_err(|_| self.unexpected("a whole number"))?;
        self.expect_kind(Kind::Number, "a whole number").map(|_| number)
    }
}
