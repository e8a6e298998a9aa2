//! The ledger's unit of time.

use std::ops::{Add, Sub};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Thirty seconds, numbered from the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Timepoint(pub u64);

impl Timepoint {
    pub const SECONDS: u64 = 30;
    pub const PER_DAY: u64 = 2880;

    pub fn of(time: Timestamp) -> Self {
        Self::of_second(time.as_second().try_into().unwrap_or(0))
    }

    pub fn of_second(second: u64) -> Self {
        Self(second / Self::SECONDS)
    }

    /// No charge before that reaches into this timepoint.
    pub fn a_day_earlier(self) -> Self {
        Self(self.0.saturating_sub(Self::PER_DAY))
    }

    pub fn first_second(self) -> u64 {
        self.0.saturating_mul(Self::SECONDS)
    }

    /// A debt can outlast the calendar, which then gives its last moment.
    pub fn start(self) -> Timestamp {
        let second = i64::try_from(self.first_second()).ok();
        second.and_then(|second| Timestamp::from_second(second).ok()).unwrap_or(Timestamp::MAX)
    }
}

impl Add<u64> for Timepoint {
    type Output = Self;

    fn add(self, timepoints: u64) -> Self {
        Self(self.0.saturating_add(timepoints))
    }
}

impl Sub for Timepoint {
    type Output = u64;

    /// Zero if `earlier` is not earlier.
    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
