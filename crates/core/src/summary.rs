//! Many targets' failures, as the few causes behind them.

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failure::{Cause, Failure};

const EXAMPLES: usize = 5;

/// Targets that failed in the same way.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FailureGroup {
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
    positions: HashMap<(Cause, Option<String>, Option<u32>), usize>,
}

impl FailureGroups {
    /// Messages don't part groups, as they often hold a tenant's own values.
    pub fn add(&mut self, server: &str, database: &str, failure: &Failure) {
        let position =
            *self.positions.entry((failure.cause, failure.code.clone(), failure.line)).or_insert_with(|| {
                let error = failure.clone();
                self.groups.push(FailureGroup { count: 0, servers: BTreeSet::new(), examples: Vec::new(), error });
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
