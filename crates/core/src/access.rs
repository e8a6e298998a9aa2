//! Who may do what.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::definitions::folded;

/// Each may do all that the ones before it may.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// Reads definitions and history.
    Reader,
    /// Starts, pauses and cancels saved jobs.
    Operator,
    /// Defines jobs and target groups, and runs SQL on target groups.
    Editor,
    /// Alone decides where a secret goes.
    Admin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    /// `token NAME`, or `user@machine` for whoever has the job database itself.
    pub name: String,
    pub role: Role,
    /// The only ones that it can see and use. Empty stands for all.
    pub workspaces: Vec<String>,
    /// A later token may have the same name.
    #[serde(skip)]
    pub token_hash: Option<String>,
}

impl Caller {
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    pub fn is_limited(&self) -> bool {
        !self.workspaces.is_empty()
    }

    pub fn may_use(&self, workspace: &str) -> bool {
        !self.is_limited() || self.workspaces.iter().any(|own| folded(own) == folded(workspace))
    }
}
