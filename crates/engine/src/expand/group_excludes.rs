//! Which of one server's databases and schemas a target group's excludes take out.

use std::collections::HashMap;

use sqlfleet_core::definitions::Databases;
use sqlfleet_core::target::{Address, Pattern};

use super::members::Rule;
use crate::Fleet;
use crate::fleet::DatabaseId;

pub struct GroupExcludes<'a> {
    fleet: &'a Fleet,
    address: &'a Address,
    /// The included databases, by their names in lower case, and files also without the extension.
    spellings: HashMap<String, Vec<&'a str>>,
    /// `None` is the whole database.
    excluded: HashMap<DatabaseId, Vec<Option<&'a Pattern>>>,
    /// Excluded names that are not among the included.
    pub idle: Vec<String>,
}

impl<'a> GroupExcludes<'a> {
    pub fn new(fleet: &'a Fleet, address: &'a Address, included: impl Iterator<Item = &'a str>) -> Self {
        let mut spellings = HashMap::<_, Vec<_>>::new();
        for name in included {
            let stem = name.rsplit_once('.').filter(|_| matches!(address, Address::Folder(_))).map(|(stem, _)| stem);
            stem.into_iter()
                .chain([name])
                .for_each(|spelling| spellings.entry(spelling.to_lowercase()).or_default().push(name));
        }
        Self { fleet, address, spellings, excluded: HashMap::new(), idle: Vec::new() }
    }

    /// A name that no database has letter for letter takes out those that it comes close to, since a database that
    /// was meant to be spared must not be changed.
    pub fn add(&mut self, rule: &'a Rule, databases: impl Iterator<Item = String>) {
        for name in databases {
            let close = self.spellings.get(&name.to_lowercase()).map_or(&[][..], Vec::as_slice);
            if close.is_empty() && matches!(rule.databases, Databases::Named(_)) {
                self.idle.push(format!("{}/{name}", rule.server));
            }
            let others = if close.contains(&name.as_str()) { &[] } else { close };
            for database in others.iter().copied().chain([name.as_str()]) {
                self.excluded
                    .entry(self.fleet.identify(self.address, database))
                    .or_default()
                    .push(rule.schemas.as_ref());
            }
        }
    }

    pub fn covers(&self, database: &str, schema: Option<&str>) -> bool {
        let covers =
            |pattern: &Option<&Pattern>| pattern.is_none_or(|pattern| schema.is_some_and(|name| pattern.matches(name)));
        !self.excluded.is_empty()
            && self
                .excluded
                .get(&self.fleet.identify(self.address, database))
                .is_some_and(|rules| rules.iter().any(covers))
    }
}
