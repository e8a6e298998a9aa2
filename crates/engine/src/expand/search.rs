//! Asks the servers which databases the selectors stand for.

use std::collections::HashMap;
use std::path::PathBuf;

use futures_util::{StreamExt, stream};
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::{Address, Pattern, Selector};
use sqlfleet_drivers::{Listed, sqlite};
use sqlfleet_store::Unresolved;

use crate::Fleet;
use crate::fleet::DatabaseId;

const SERVERS_LISTED_AT_ONCE: usize = 128;

/// A database that a selector matches.
pub struct Candidate {
    /// An index into [`Found::servers`].
    pub server: usize,
    pub name: String,
    pub id: DatabaseId,
    pub left_out: Option<&'static str>,
}

#[derive(Default)]
pub struct Found {
    pub servers: Vec<Address>,
    pub candidates: Vec<Candidate>,
    pub unresolved: Vec<(usize, Unresolved)>,
    positions: HashMap<Address, usize>,
}

type Listings = HashMap<usize, Result<Vec<Listed>, Failure>>;

pub async fn search(fleet: &Fleet, selectors: &[Selector]) -> Found {
    let mut found = Found::default();
    let mut listings = Listings::new();
    // A shell hands over thousands of files in one folder, which is looked up once.
    let mut servers_of: HashMap<&Address, Vec<usize>> = HashMap::new();
    let mut to_list = Vec::new();
    for selector in selectors {
        let servers =
            servers_of.entry(&selector.address).or_insert_with(|| found.resolve(&selector.address, &mut listings));
        if named_outright(selector).is_none() {
            to_list.extend(servers.iter().filter(|server| !listings.contains_key(server)));
        }
    }
    to_list.sort_unstable();
    to_list.dedup();
    let addresses = &found.servers;
    let list = |server: usize| async move { (server, fleet.driver(&addresses[server]).list().await) };
    listings.extend(stream::iter(to_list).map(list).buffer_unordered(SERVERS_LISTED_AT_ONCE).collect::<Vec<_>>().await);
    for selector in selectors {
        found.add_matches(fleet, selector, &servers_of[&selector.address], &listings);
    }
    found
}

/// Such a database is a target whether or not it exists, so that a missing one is reported.
fn named_outright(selector: &Selector) -> Option<&str> {
    selector
        .databases
        .as_name()
        .filter(|_| !matches!(&selector.address, Address::Folder(folder) if folder.contains('*')))
}

/// The same for every path to one folder. One that is missing keeps its path, and fails when it is opened.
pub fn canonical(folder: PathBuf) -> Address {
    Address::Folder(folder.canonicalize().unwrap_or(folder).to_string_lossy().into_owned())
}

impl Found {
    fn position(&mut self, address: Address) -> usize {
        *self.positions.entry(address).or_insert_with_key(|address| {
            self.servers.push(address.clone());
            self.servers.len() - 1
        })
    }

    fn resolve(&mut self, address: &Address, listings: &mut Listings) -> Vec<usize> {
        let Address::Folder(pattern) = address else { return vec![self.position(address.clone())] };
        let position = |folder| match folder {
            Ok(folder) => self.position(canonical(folder)),
            Err((folder, failure)) => {
                let server = self.position(canonical(folder));
                listings.insert(server, Err(failure));
                server
            }
        };
        sqlite::folders(pattern).into_iter().map(position).collect()
    }

    fn add_matches(&mut self, fleet: &Fleet, selector: &Selector, servers: &[usize], listings: &Listings) {
        let Selector { address, databases, .. } = selector;
        let mut answered = false;
        for &server in servers {
            match (named_outright(selector), listings.get(&server)) {
                (None, Some(Ok(listing))) => answered |= self.add_listed(fleet, server, databases, listing),
                (None, Some(Err(failure))) => {
                    self.fail(server, databases, failure.clone());
                    answered = true;
                }
                (name, _) => {
                    let name = name.unwrap_or_default().to_owned();
                    let id = fleet.identify(&self.servers[server], &name);
                    self.candidates.push(Candidate { server, name, id, left_out: None });
                    answered = true;
                }
            }
        }
        if !answered {
            let server = if let [only] = servers { *only } else { self.position(address.clone()) };
            let failure = Failure::new(Cause::NoMatch, format!("no database matches {databases}")).with_hint(
                "only * is special in a name, and letter case counts; `sqlfleet targets` shows what is left out",
            );
            self.fail(server, databases, failure);
        }
    }

    /// Returns whether the pattern matched any database that isn't left out.
    fn add_listed(&mut self, fleet: &Fleet, server: usize, pattern: &Pattern, listing: &[Listed]) -> bool {
        let address = &self.servers[server];
        let matches = if matches!(address, Address::Folder(_)) { Pattern::matches_file } else { Pattern::matches };
        let first = self.candidates.len();
        for Listed { name, left_out, .. } in listing.iter().filter(|listed| matches(pattern, &listed.name)) {
            let id = fleet.identify(address, name);
            let left_out = left_out.or((fleet.job_database.as_ref() == Some(&id)).then_some("the job database"));
            self.candidates.push(Candidate { server, name: name.clone(), id, left_out });
        }
        // Of several links to one file, the first by name is the one that runs.
        self.candidates[first..].sort_unstable_by(|a, b| a.name.cmp(&b.name));
        self.candidates[first..].iter().any(|candidate| candidate.left_out.is_none())
    }

    fn fail(&mut self, server: usize, pattern: &Pattern, failure: Failure) {
        self.unresolved.push((server, Unresolved { pattern: pattern.clone(), failure, attempts: 1 }));
    }
}
