//! How large a capacity is.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CuSeconds, Timepoint};

const LARGEST_UNITS: u64 = 1 << 20;
const LARGEST_NAMED_UNITS: u64 = 2048;

/// A number of capacity units (CU). It is written, parsed and stored as `F8` or `2.5`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    thousandths: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("give F2, F4, F8 and so on to F2048, or a number of capacity units from 0.001 to {LARGEST_UNITS}")]
pub struct SizeError;

impl Size {
    /// A million sessions that are always busy. A capacity of this size meters, and in practice never throttles.
    pub const LARGEST: Self = Self::of_units(LARGEST_UNITS);

    const fn of_units(units: u64) -> Self {
        Self { thousandths: units * 1000 }
    }

    /// F2 to F2048, and on by doubling to the largest.
    pub fn ladder() -> impl Iterator<Item = Self> {
        (1..=LARGEST_UNITS.ilog2()).map(|power| Self::of_units(1 << power))
    }

    pub fn units(self) -> f64 {
        self.thousandths as f64 / 1000.0
    }

    /// For one timepoint.
    pub fn budget(self) -> CuSeconds {
        CuSeconds::from_micros(self.thousandths * 1000 * Timepoint::SECONDS)
    }

    pub fn daily_budget(self) -> CuSeconds {
        self.budget() * Timepoint::PER_DAY
    }

    fn is_named(self) -> bool {
        self <= Self::of_units(LARGEST_NAMED_UNITS) && Self::ladder().any(|size| size == self)
    }
}

impl FromStr for Size {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        let name = text.strip_prefix(['F', 'f']);
        let units: f64 = name.unwrap_or(text).parse().map_err(|_| SizeError)?;
        let size = Self { thousandths: (units * 1000.0).round() as u64 };
        let is_valid = (0.001..=LARGEST_UNITS as f64).contains(&units) && (name.is_none() || size.is_named());
        if is_valid { Ok(size) } else { Err(SizeError) }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", if self.is_named() { "F" } else { "" }, self.units())
    }
}

impl TryFrom<String> for Size {
    type Error = SizeError;

    fn try_from(text: String) -> Result<Self, SizeError> {
        text.parse()
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_a_name_or_any_number() {
        for (text, shown) in [("F2", "F2"), ("f2048", "F2048"), ("8", "F8"), ("0.5", "0.5"), ("4096", "4096")] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), shown);
        }
        for text in ["", "F", "F3", "F4096", "0", "-2", "0.0001", "NaN", "inf", "1048577", "2,5"] {
            assert_eq!(text.parse::<Size>(), Err(SizeError), "{text}");
        }
    }
}
