//! How one charge is laid over timepoints.

use serde::{Deserialize, Serialize};

use super::{CuSeconds, Size, Smoothing, Timepoint};

const SHORTEST_INTERACTIVE: u64 = 10;
const LONGEST_INTERACTIVE: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spread {
    start: Timepoint,
    timepoints: u64,
    cost: CuSeconds,
}

impl Spread {
    pub(super) fn new(start: Timepoint, smoothing: Smoothing, cost: CuSeconds, size: Size) -> Self {
        let timepoints = match smoothing {
            Smoothing::Interactive => {
                cost.timepoints_at(size.budget()).clamp(SHORTEST_INTERACTIVE, LONGEST_INTERACTIVE)
            }
            Smoothing::Background => Timepoint::PER_DAY,
            Smoothing::Smoothed => 1,
        };
        Self { start, timepoints, cost }
    }

    pub fn start(self) -> Timepoint {
        self.start
    }

    pub fn cost(self) -> CuSeconds {
        self.cost
    }

    pub fn end(self) -> Timepoint {
        self.start + self.timepoints
    }

    /// Each with its end: an even share, and a tick more in the first timepoints until the remainder is used up.
    pub(super) fn rates(self) -> impl Iterator<Item = (Timepoint, CuSeconds)> {
        let share = CuSeconds(self.cost.0 / u128::from(self.timepoints));
        let remainder = (self.cost - share * self.timepoints).0 as u64;
        let extra = (remainder > 0).then_some((self.start + remainder, CuSeconds(1)));
        [(self.end(), share)].into_iter().chain(extra)
    }
}
