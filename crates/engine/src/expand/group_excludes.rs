//! Which of one server's databases and schemas a target group's excludes take out, and which of them look mistyped.

use std::collections::HashMap;

use sqlfleet_core::definitions::Databases;
use sqlfleet_core::target::{Address, Exclude, Pattern};

use super::members::Rule;
use crate::Fleet;
use crate::fleet::DatabaseId;

pub struct GroupExcludes<'a> {
    fleet: &'a Fleet,
    address: &'a Address,
    /// The included databases, by their names in lower case, and files also without the extension.
    spellings: HashMap<String, Vec<&'a str>>,
    /// Positions in `rules`.
    excluded: HashMap<DatabaseId, Vec<usize>>,
    /// Each with whether it has taken something out.
    rules: Vec<(&'a Rule, bool)>,
}

impl<'a> GroupExcludes<'a> {
    pub fn new(fleet: &'a Fleet, address: &'a Address, included: impl Iterator<Item = &'a str>) -> Self {
        let mut spellings = HashMap::<_, Vec<_>>::new();
        for name in included {
            spellings_of(address, name)
                .for_each(|spelling| spellings.entry(spelling.to_lowercase()).or_default().push(name));
        }
        Self { fleet, address, spellings, excluded: HashMap::new(), rules: Vec::new() }
    }

    /// A name that no database has letter for letter takes out those that it comes close to, since a database that
    /// was meant to be spared must not be changed.
    pub fn add(&mut self, rule: &'a Rule, databases: impl Iterator<Item = String>) {
        for name in databases {
            let close = self.spellings.get(&name.to_lowercase()).map_or(&[][..], Vec::as_slice);
            let others = if close.contains(&name.as_str()) { &[] } else { close };
            for database in others.iter().copied().chain([name.as_str()]) {
                self.excluded.entry(self.fleet.identify(self.address, database)).or_default().push(self.rules.len());
            }
        }
        self.rules.push((rule, false));
    }

    pub fn take_out(&mut self, database: &str, schema: Option<&str>) -> bool {
        let mut is_excluded = false;
        for position in self.rules_on(database) {
            let (rule, is_used) = &mut self.rules[position];
            if rule.schemas.as_ref().is_none_or(|pattern| schema.is_some_and(|name| pattern.matches(name))) {
                (*is_used, is_excluded) = (true, true);
            }
        }
        is_excluded
    }

    /// The user's own rules that took nothing out.
    pub fn idle(&self) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().filter(|(rule, is_used)| !is_used && !rule.is_from_catalogue).map(|(rule, _)| *rule)
    }

    /// Whether an idle rule may have been meant for this target.
    pub fn resembles(&self, rule: &Rule, database: &str, schema: Option<&str>) -> bool {
        let like_database = |wanted: Pattern| spellings_of(self.address, database).any(|name| wanted.resembles(name));
        let is_on_database = match &rule.databases {
            Databases::Named(name) if rule.schemas.is_some() => name == database,
            Databases::Named(name) => like_database(Pattern::exactly(name)),
            Databases::Matching(pattern) => like_database(Pattern::new(pattern)),
            Databases::All => true,
            Databases::Pool(_) | Databases::Catalogue(_) => false,
        };
        is_on_database && rule.schemas.as_ref().is_none_or(|wanted| schema.is_some_and(|name| wanted.resembles(name)))
    }

    fn rules_on(&self, database: &str) -> Vec<usize> {
        if self.excluded.is_empty() {
            return Vec::new();
        }
        self.excluded.get(&self.fleet.identify(self.address, database)).cloned().unwrap_or_default()
    }
}

fn spellings_of<'a>(address: &Address, name: &'a str) -> impl Iterator<Item = &'a str> {
    Exclude::spellings(name, matches!(address, Address::Folder(_)))
}
