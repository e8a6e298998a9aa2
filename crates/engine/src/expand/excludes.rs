//! Which databases the excludes take out. A database excluded under one name is excluded under all.

use std::collections::{HashMap, HashSet};

use sqlfleet_core::target::{Address, Exclude};
use sqlfleet_drivers::sqlite;
use sqlfleet_store::PlannedServer;

use super::search::{Candidate, canonical};
use crate::Fleet;
use crate::fleet::DatabaseId;

pub struct Excludes<'a> {
    excluded: HashMap<&'a DatabaseId, &'a Exclude>,
    idle: Vec<Exclude>,
}

impl<'a> Excludes<'a> {
    pub fn apply(fleet: &Fleet, rules: &'a [Exclude], servers: &[PlannedServer], candidates: &'a [Candidate]) -> Self {
        let mut excludes = Self { excluded: HashMap::new(), idle: Vec::new() };
        for rule in rules {
            let addresses = rule.server.as_ref().map(|server| addresses(fleet, server));
            let identities: Option<HashSet<String>> = addresses
                .as_ref()
                .map(|addresses| addresses.iter().map(|address| address.identity(fleet.machine())).collect());
            let named: HashSet<DatabaseId> = (addresses.iter().flatten())
                .filter_map(|address| Some(fleet.identify(address, rule.databases.as_name()?)))
                .collect();
            let matches = |candidate: &&Candidate| {
                let PlannedServer { place, identity, .. } = &servers[candidate.server];
                let ((database, schema), is_file) =
                    (place.split(&candidate.name), matches!(place.address, Address::Folder(_)));
                let mut names = [candidate.name.as_str(), database].into_iter().chain(schema);
                let on_its_server = identities.as_ref().is_none_or(|identities| identities.contains(identity));
                (on_its_server && names.any(|name| rule.matches_name(name, is_file))) || named.contains(&candidate.id)
            };
            let mut matched = candidates.iter().filter(matches).peekable();
            if matched.peek().is_none() {
                excludes.idle.push(rule.clone());
            }
            excludes.excluded.extend(matched.map(|candidate| (&candidate.id, rule)));
        }
        excludes
    }

    pub fn reason(&self, database: &DatabaseId) -> Option<String> {
        self.excluded.get(database).map(|rule| format!("--exclude {rule}"))
    }

    pub fn idle(self) -> Vec<Exclude> {
        self.idle
    }
}

fn addresses(fleet: &Fleet, server: &Address) -> Vec<Address> {
    let Address::Folder(pattern) = server else { return fleet.all_routes(server) };
    sqlite::folders(pattern).into_iter().map(|folder| canonical(folder.unwrap_or_else(|(path, _)| path))).collect()
}
