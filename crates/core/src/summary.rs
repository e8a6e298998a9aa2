//! Many targets' failures, as the few causes behind them.

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

const EXAMPLES: usize = 5;

/// Targets that failed in the same way.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FailureGroup {
    /// Names the group, for a retry of it alone.
    pub key: String,
    pub count: usize,
    pub servers: BTreeSet<String>,
    /// The first few, as (server, database).
    pub examples: Vec<(String, String)>,
    /// The first target's.
    pub error: Failure,
}

#[derive(Default)]
pub struct FailureGroups {
    groups: Vec<FailureGroup>,
    positions: HashMap<String, usize>,
}

impl FailureGroups {
    pub fn add(&mut self, server: &str, database: &str, failure: &Failure) {
        let position = *self.positions.entry(failure.group()).or_insert_with_key(|key| {
            let (key, error) = (key.clone(), failure.clone());
            self.groups.push(FailureGroup { key, count: 0, servers: BTreeSet::new(), examples: Vec::new(), error });
            self.groups.len() - 1
        });
        let group = &mut self.groups[position];
        group.count += 1;
        group.servers.insert(server.to_owned());
        if group.examples.len() < EXAMPLES {
            group.examples.push((server.to_owned(), database.to_owned()));
        }
    }

    pub fn largest_first(mut self) -> Vec<FailureGroup> {
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        self.groups
    }
}
