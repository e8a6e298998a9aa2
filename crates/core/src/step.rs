//! What a step runs, where and how.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::effect::Effect;
use crate::retry::RetryPolicy;
use crate::table_name::TableName;
use crate::target::{Address, Exclude};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    /// Each statement commits by itself, and the first that fails ends the script.
    AsIs,
    ReadOnly,
    /// As `AsIs`, and its author says that it may run twice.
    Idempotent,
    /// One transaction, with a receipt in the target that tells a later attempt whether it committed.
    ExactlyOnce,
}

impl Mode {
    /// Whether a target may run again after an attempt that had this effect.
    pub fn may_repeat(self, effect: Effect) -> bool {
        self != Self::AsIs || effect == Effect::None
    }

    /// The effect of an attempt that may have begun, when its agent is gone.
    pub fn effect_when_lost(self) -> Effect {
        if self == Self::ReadOnly { Effect::None } else { Effect::Unknown }
    }
}

/// A step as the job database keeps it, so with no password in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub mode: Mode,
    /// Whether a top-level `USE` may send statements to another database than the target.
    pub allow_use: bool,
    pub source: Source,
    /// A variable that holds a password has no value here.
    pub variables: BTreeMap<String, Option<String>>,
    pub excludes: Vec<Exclude>,
    /// Excluded names that a step which writes has not met, and so expects on a server that could not be listed.
    pub unmet_excludes: Vec<Exclude>,
    /// Per target, over its attempts and the waits between them.
    pub timeout: Duration,
    pub retry: RetryPolicy,
    /// Overrides each server's own limit.
    pub max_connections: Option<u32>,
    pub concurrency: u32,
    pub output: Option<Destination>,
}

/// The central table that collects a step's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub address: Address,
    pub database: String,
    pub table: TableName,
}

impl Step {
    /// The defaults of an ad hoc run.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            allow_use: false,
            source: Source::default(),
            variables: BTreeMap::new(),
            excludes: Vec::new(),
            unmet_excludes: Vec::new(),
            timeout: Duration::from_secs(12 * 3600),
            retry: RetryPolicy::with_retries(2),
            max_connections: None,
            concurrency: 100,
            output: None,
        }
    }

    pub fn max_connections_at(&self, server: &Address) -> usize {
        self.max_connections.unwrap_or(server.default_max_connections()) as usize
    }
}

/// Where a script came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// An absolute path.
    pub file: Option<String>,
    pub encoding: Option<String>,
    /// Whether passwords were masked in the stored script, which therefore can't be run.
    pub masked: bool,
}
