//! How a session is found again at its server.

use std::fmt;

use sqlfleet_core::AgentId;
use uuid::Uuid;

use crate::Task;

/// Tells one task, or one connection, from the agent's others. It shows as 32 hexadecimal digits.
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

/// `sqlfleet <agent>`, then the mark if there is one. PostgreSQL keeps 63 bytes, which leaves 21 for the agent's id.
pub fn session_name(agent: &AgentId, mark: Option<Mark>) -> String {
    format!("{:.30}{}", agent.session_name(), mark.map(|mark| format!(" {mark}")).unwrap_or_default())
}
