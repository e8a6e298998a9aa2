//! What a fleet file defines, once it has been checked: paths are absolute, and every name that is referred to exists,
//! in the spelling of its definition.

mod capacity;
mod change;
mod job;
mod server;
mod target_group;

use std::collections::BTreeMap;

pub use capacity::{Capacity, DEFAULT, Workspace};
pub use change::{Change, Timing, changes};
pub use job::{Job, JobOutput, JobStep, StoredScript};
pub use server::{Credential, Password, Pool, Server};
pub use target_group::{Catalogue, Databases, Member, TargetGroup};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definitions {
    pub registry: Registry,
    pub capacities: BTreeMap<String, Capacity>,
    pub workspaces: BTreeMap<String, Workspace>,
    pub jobs: BTreeMap<String, Job>,
}

/// All but the jobs. A run uses these as they are when it starts, whatever its job's version.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registry {
    pub credentials: BTreeMap<String, Credential>,
    pub servers: BTreeMap<String, Server>,
    pub target_groups: BTreeMap<String, TargetGroup>,
}

/// Names compare without case, as in Azure.
pub fn folded(name: &str) -> String {
    name.to_lowercase()
}
