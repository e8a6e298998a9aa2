//! Adds up the time that sessions are busy, while they still are.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use sqlfleet_core::capacity::CuSeconds;

/// Its clones share one count.
#[derive(Clone)]
pub struct Meter {
    count: Arc<Mutex<Count>>,
    weight: f64,
}

struct Count {
    seconds: f64,
    until: Instant,
    sessions: usize,
    /// Of those sessions together.
    weight: f64,
}

/// A session counts until this is dropped.
pub struct Busy(Meter);

impl Default for Meter {
    fn default() -> Self {
        let count = Count { seconds: 0.0, until: Instant::now(), sessions: 0, weight: 0.0 };
        Self { count: Arc::new(Mutex::new(count)), weight: 1.0 }
    }
}

impl Meter {
    /// The same count, for sessions on a server of this weight.
    pub fn weighted(&self, weight: f64) -> Self {
        Self { count: self.count.clone(), weight }
    }

    pub fn start(&self) -> Busy {
        let mut count = self.count_until_now();
        count.sessions += 1;
        count.weight += self.weight;
        Busy(self.clone())
    }

    /// What was used since the last call.
    pub fn take(&self) -> CuSeconds {
        CuSeconds::from_f64(std::mem::take(&mut self.count_until_now().seconds))
    }

    fn count_until_now(&self) -> MutexGuard<'_, Count> {
        let (mut count, now) = (self.count.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        count.seconds += (now - count.until).as_secs_f64() * count.weight;
        count.until = now;
        count
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut count = self.0.count_until_now();
        count.sessions -= 1;
        // Rounding must not leave an idle meter running.
        count.weight = if count.sessions == 0 { 0.0 } else { count.weight - self.0.weight };
    }
}
