//! `CAST` and `CONVERT`, which also do the conversions that nobody spells out.

use jiff::SignedDuration;
use uuid::Uuid;

use super::arithmetic::{narrowed_in_postgres, round};
use super::date_format::DateFormat;
use super::date_text::{self, FirstInDate};
use super::dates::{self, DAY, DAY_ZERO};
use super::plain::whole_of_type;
use crate::tsql::fault::{Ends, Fault, Result, echoed};
use crate::tsql::types::{MOST_DIGITS, Type};
use crate::value::Value;

const GUID_LENGTH: usize = 36;
const FLOAT_DIGITS: usize = 6;
const BLANK_AS_ZERO: &str = "regexp_replace({0}, '^ *$', '0')";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cast {
    pub from: Type,
    pub to: Type,
    pub style: Option<u16>,
    /// A failure gives NULL.
    pub only_tries: bool,
}

/// As an assignment does.
pub fn convert(value: Value, from: Type, to: Type) -> Result<Value> {
    let cast = Cast::implicit(from, to);
    if value == Value::Null || from == to { Ok(value) } else { cast.check().and_then(|()| cast.apply(&value)) }
}

pub fn guid(text: &str) -> Result<Value> {
    let bare = text.trim_end().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text.trim_end());
    let id = Uuid::try_parse(bare).ok().filter(|_| bare.len() == GUID_LENGTH);
    id.map(Value::Guid)
        .ok_or_else(|| Fault::new(8169, format_args!("{} is no uniqueidentifier", echoed(text))).ending(Ends::Batch))
}

impl Cast {
    pub fn implicit(from: Type, to: Type) -> Self {
        Self { from, to, style: None, only_tries: false }
    }

    pub fn check(&self) -> Result<()> {
        let Self { from, to, style, .. } = *self;
        match style {
            Some(_) if from.is_time() && to.is_text() => DateFormat::of_style(style, from).map(drop),
            Some(_) if from.is_text() && to.is_time() => DateFormat::of_style(style, to).map(drop),
            Some(1..) if from == Type::Float && to.is_text() => Err(Fault::unsupported("a float takes no style here")),
            _ => from.check_converts_to(to),
        }
    }

    /// Whether the job database holds both types alike. Such a cast is left out, so that an index can be used.
    pub fn changes_nothing(&self) -> bool {
        match (self.from, self.to) {
            (Type::Text { .. }, Type::Text { length: None, .. }) => true,
            (Type::Decimal { .. }, Type::Float) => true,
            (Type::Decimal { scale: from, .. }, Type::Decimal { precision: MOST_DIGITS, scale }) => from <= scale,
            (from, Type::DateTime2(6..)) => from.is_time(),
            (from, to) => from.is_whole() && to.is_whole() && from <= to,
        }
    }

    pub fn apply(&self, value: &Value) -> Result<Value> {
        let result = match self.to {
            Type::Text { length, is_padded } => self.to_text(value, length.map(usize::from), is_padded),
            Type::Guid if self.from.is_text() => guid(value.text()),
            Type::Guid => Ok(value.clone()),
            to if to.is_time() => self.to_time(value),
            _ => self.to_number(value),
        };
        if self.only_tries { Ok(result.unwrap_or(Value::Null)) } else { result }
    }

    fn to_text(self, value: &Value, length: Option<usize>, is_padded: bool) -> Result<Value> {
        let text = match value {
            Value::Text(text) => text.clone(),
            Value::Guid(id) => id.to_string().to_uppercase(),
            Value::DateTime(time) => DateFormat::of_style(self.style, self.from)?.apply(*time),
            Value::Float(number) if self.from == Type::Float => float_text(*number)?,
            Value::Float(number) => format!("{number:.*}", self.from.scale().into()),
            _ => value.whole().to_string(),
        };
        let Some(length) = length else { return Ok(Value::Text(text)) };
        if text.len() > length && self.must_fit() {
            return Err(Fault::overflow(self.to));
        }
        Ok(Value::Text(format!("{text:width$.length$}", width = if is_padded { length } else { 0 })))
    }

    /// Other text is cut to the length.
    fn must_fit(self) -> bool {
        self.from.is_number() || self.from == Type::Guid
    }

    fn to_time(self, value: &Value) -> Result<Value> {
        let time = match value {
            Value::DateTime(time) => *time,
            Value::Text(text) => date_text::parse(text, FirstInDate::of_style(self.style))?,
            days => DAY_ZERO
                .checked_add(SignedDuration::from_micros((days.float() * DAY as f64).round() as i64))
                .map_err(|_| Fault::overflow(self.to))?,
        };
        dates::rounded(time, self.to).map(Value::DateTime)
    }

    fn to_number(self, value: &Value) -> Result<Value> {
        let to = self.to;
        let number = match value {
            Value::Text(text) => return self.to_number(&parse_number(text, to)?),
            Value::DateTime(time) => {
                let days = (dates::micros(*time) - dates::micros(DAY_ZERO)) as f64 / DAY as f64;
                if to.is_whole() { days.round() } else { days }
            }
            Value::Float(number) => *number,
            whole if to.is_whole() => return whole_of_type(whole.whole(), to),
            whole => whole.float(),
        };
        let fits = |number: f64, limit: f64| if number.abs() < limit { Ok(number) } else { Err(Fault::overflow(to)) };
        match to {
            Type::Bit => Ok(Value::Bit(number != 0.0)),
            Type::Float => fits(number, f64::INFINITY).map(Value::Float),
            Type::Decimal { precision, scale } => {
                fits(round(number, scale.into(), false)?, 10_f64.powi((precision - scale).into())).map(Value::Float)
            }
            _ => whole_of_type(fits(number, i64::MAX as f64)? as i64, to),
        }
    }

    pub fn postgres(&self) -> Option<String> {
        let Self { from, to, style, only_tries } = *self;
        let day_zero = dates::micros(DAY_ZERO);
        if only_tries {
            return None;
        }
        Some(match to {
            Type::Text { .. } => self.to_text_in_postgres()?,
            Type::Guid => "cast(cast({0} as uuid) as text)".to_owned(),
            _ if to.is_time() => dates::rounded_in_postgres(
                &match from {
                    Type::Text { .. } if FirstInDate::of_style(style) != FirstInDate::Month => return None,
                    Type::Text { .. } => dates::micros_in_postgres("cast({0} as timestamp)"),
                    _ if from.is_number() => {
                        format!("(cast(cast({{0}} as double precision) * {DAY} as bigint) + {day_zero})")
                    }
                    _ => "{0}".to_owned(),
                },
                to,
            ),
            Type::Bit if from.is_text() => format!("cast(cast({BLANK_AS_ZERO} as boolean) as integer)"),
            _ => {
                let days = format!("(cast({{0}} - ({day_zero}) as double precision) / {DAY})");
                let number = match from {
                    _ if from.is_time() => &days,
                    Type::Text { .. } if !matches!(to, Type::Decimal { .. }) => BLANK_AS_ZERO,
                    _ => "{0}",
                };
                match to {
                    Type::Bit => format!("cast({number} <> 0 as integer)"),
                    Type::Float => format!("cast({number} as double precision)"),
                    Type::Decimal { precision, scale } => {
                        format!("cast(cast({number} as numeric({precision}, {scale})) as double precision)")
                    }
                    _ if from.is_time() => narrowed_in_postgres(&format!("round(cast({number} as numeric))"), to),
                    _ if from.is_text() || from.is_whole() => {
                        narrowed_in_postgres(&format!("cast({number} as bigint)"), to)
                    }
                    _ => narrowed_in_postgres("trunc({0})", to),
                }
            }
        })
    }

    fn to_text_in_postgres(self) -> Option<String> {
        let text = match self.from {
            Type::Guid => "upper({0})".to_owned(),
            Type::Decimal { scale, .. } => format!("cast(round(cast({{0}} as numeric), {scale}) as text)"),
            Type::Float => float_text_in_postgres(),
            from if from.is_time() => DateFormat::of_style(self.style, from).ok()?.postgres(),
            _ => "cast({0} as text)".to_owned(),
        };
        let Type::Text { length: Some(length), is_padded } = self.to else { return Some(text) };
        // Past the length, this overflows an integer.
        let checked = format!("length({text}) + {} - {}", i32::MAX - i32::from(length), i32::MAX - i32::from(length));
        let cut = format!("left({text}, {})", if self.must_fit() { checked } else { length.to_string() });
        Some(if is_padded { format!("rpad({cut}, {length})") } else { cut })
    }
}

fn parse_number(text: &str, to: Type) -> Result<Value> {
    let value = match text.trim_matches(' ') {
        word if to == Type::Bit && word.eq_ignore_ascii_case("true") => Some(Value::Int(1)),
        word if to == Type::Bit && word.eq_ignore_ascii_case("false") => Some(Value::Int(0)),
        "" if !matches!(to, Type::Decimal { .. }) => Some(Value::Int(0)),
        digits if to.is_whole() => digits.parse().ok().map(Value::BigInt),
        digits => digits.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float),
    };
    value
        .ok_or_else(|| Fault::new(245, format_args!("{} can't be converted to {to}", echoed(text))).ending(Ends::Batch))
}

/// Six digits, with an exponent where more would be needed.
fn float_text(number: f64) -> Result<String> {
    let scientific = format!("{number:.*e}", FLOAT_DIGITS - 1);
    let parts =
        scientific.split_once('e').and_then(|(digits, exponent)| digits.parse().ok().zip(exponent.parse().ok()));
    let (digits, exponent): (f64, i64) = parts.ok_or_else(|| Fault::overflow(Type::Float))?;
    Ok(if (-4..FLOAT_DIGITS as i64).contains(&exponent) {
        round(number, FLOAT_DIGITS as i64 - 1 - exponent, false)?.to_string()
    } else {
        format!("{digits}e{exponent:+04}")
    })
}

fn float_text_in_postgres() -> String {
    let digits = "btrim(to_char({0}, '9.99999EEEE'))";
    let plain = format!("cast(cast({digits} as double precision) as text)");
    let scientific = format!(r"regexp_replace(regexp_replace({digits}, '\.?0*e', 'e'), 'e(.)(\d\d)$', 'e\10\2')");
    format!(r"(case when {digits} ~ 'e(-0[1-4]|\+0[0-5])$' then {plain} else {scientific} end)")
}
