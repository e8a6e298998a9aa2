//! Says when a call to PostgreSQL hangs. A `lock_timeout` could too, but would cost the caller its place in the line.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::{NOTICES, Result};

const SILENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Watchdog(Arc<Mutex<Option<Instant>>>);

/// A call is under way for as long as this lives.
pub struct Watch(Watchdog);

impl Watchdog {
    pub fn start() -> Result<Self> {
        let watchdog = Self(Arc::default());
        let weak = Arc::downgrade(&watchdog.0);
        std::thread::Builder::new().name("watchdog".to_owned()).spawn(move || {
            while let Some(watchdog) = weak.upgrade().map(Self) {
                let hangs = watchdog.since().take_if(|since| since.elapsed() >= SILENCE).is_some();
                if hangs {
                    tracing::warn!(target: NOTICES, "waiting for the job database, which is busy or locked");
                }
                std::thread::sleep(SILENCE / 2);
            }
        })?;
        Ok(watchdog)
    }

    pub fn watch(&self) -> Watch {
        *self.since() = Some(Instant::now());
        Watch(self.clone())
    }

    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        *self.0.since() = None;
    }
}
