//! How a session is found again at its server.

use std::fmt;

use uuid::Uuid;

use crate::Task;

/// What a session is working on: a target, or one writer's rows. It shows as 32 hexadecimal digits.
#[derive(Clone, Copy)]
pub struct Mark(Uuid);

impl Mark {
    pub fn of(task: &Task) -> Self {
        Self(task.id)
    }

    pub fn unique() -> Self {
        Self(Uuid::new_v4())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}
