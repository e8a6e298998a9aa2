use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

/// Until when this process may send statements. The default is for as long as it lives.
#[derive(Clone, Default)]
pub struct Lease(Arc<Mutex<Option<Instant>>>);

impl Lease {
    pub fn extend_to(&self, end: Instant) {
        let mut own = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *own = own.max(Some(end));
    }

    pub fn end(&self) -> Option<Instant> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_run_out(&self) -> bool {
        self.end().is_some_and(|end| Instant::now() >= end)
    }
}
