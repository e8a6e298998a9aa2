//! Amounts of work, as integers.

use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Timepoint;

/// So a background charge divides evenly over its day, and charges that add up to the budget read exactly 100%.
const TICKS_PER_MICROSECOND: u128 = Timepoint::PER_DAY as u128;

/// One CU-second is one second of one database session that is busy with a script.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct CuSeconds(pub(super) u128);

impl CuSeconds {
    pub const ZERO: Self = Self(0);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros as u128 * TICKS_PER_MICROSECOND)
    }

    /// To the nearest microsecond. What is negative or not a number costs nothing.
    pub fn from_f64(seconds: f64) -> Self {
        Self::from_micros((seconds * 1e6).round() as u64)
    }

    /// Rounded down.
    pub fn as_micros(self) -> u64 {
        u64::try_from(self.0 / TICKS_PER_MICROSECOND).unwrap_or(u64::MAX)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / (TICKS_PER_MICROSECOND as f64 * 1e6)
    }

    pub fn percent_of(self, whole: Self) -> f64 {
        (self.0 * 100) as f64 / whole.0 as f64
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// How many timepoints it takes to pay this with `budget` in each.
    pub(super) fn timepoints_at(self, budget: Self) -> u64 {
        u64::try_from(self.0.div_ceil(budget.0)).unwrap_or(u64::MAX)
    }
}

impl Add for CuSeconds {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for CuSeconds {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul<u64> for CuSeconds {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        Self(self.0 * u128::from(times))
    }
}

impl AddAssign for CuSeconds {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for CuSeconds {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl std::iter::Sum for CuSeconds {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}
