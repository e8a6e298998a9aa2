//! Whether a lane is held back. A held lane sleeps as in a back-off, and looks again without asking the job database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::holds::Clearance;

const FIRST_WAIT: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct LaneHold {
    pub clearance: Option<Arc<Clearance>>,
    is_held: bool,
    /// The last verdict stands until then.
    review_time: Option<Instant>,
    wait: Duration,
}

impl LaneHold {
    pub fn new(clearance: Option<Arc<Clearance>>) -> Self {
        Self { clearance, ..Self::default() }
    }

    pub fn review(&mut self, now: Instant) {
        if let Some(clearance) = self.clearance.as_ref().filter(|_| self.review_time.is_none_or(|time| time <= now)) {
            self.is_held = clearance.is_held();
            self.wait = if self.is_held { (self.wait * 2).clamp(FIRST_WAIT, LONGEST_WAIT) } else { FIRST_WAIT };
            self.review_time = Some(now + self.wait);
        }
    }

    pub fn until(&self) -> Option<Instant> {
        self.review_time.filter(|_| self.is_held)
    }
}
