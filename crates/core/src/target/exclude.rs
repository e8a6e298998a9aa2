//! A rule that takes databases out of a run. It always beats an include.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Address, Environment, Pattern, Selector, SelectorError};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exclude {
    /// `None` stands for every server.
    pub server: Option<Address>,
    pub databases: Pattern,
}

impl Exclude {
    /// A bare name or pattern holds on every server; a path or a URL only on its own.
    pub fn parse(text: &str, environment: &Environment) -> Result<Self, SelectorError> {
        let selector = Selector::parse(text, environment)?;
        // Excludes go by name, so this one would take out the other pools too.
        if matches!(&selector.address, Address::Network(endpoint) if endpoint.elastic_pool.is_some()) {
            return Err(SelectorError::MisplacedPool);
        }
        let is_bare = selector.databases == Pattern::new(text.trim());
        Ok(Self { server: (!is_bare).then_some(selector.address), databases: selector.databases })
    }

    /// A file also goes by its name without the extension, which is how people name a tenant.
    pub fn spellings(database: &str, is_file: bool) -> impl Iterator<Item = &str> {
        let stem = database.rsplit_once('.').filter(|_| is_file).map(|(stem, _)| stem);
        stem.into_iter().chain([database])
    }
}

impl fmt::Display for Exclude {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(server) = &self.server {
            write!(f, "{}/", server.name())?;
        }
        self.databases.fmt(f)
    }
}
