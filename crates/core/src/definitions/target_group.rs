//! Rules that say which databases a step runs on. They are applied when it runs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetGroup {
    pub include: Vec<Member>,
    /// An exclude always beats an include.
    pub exclude: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub server: String,
    pub databases: Databases,
    /// On PostgreSQL, the member is the schemas that match this pattern in each of those databases.
    pub schemas: Option<String>,
    /// Takes the place of the server's, for this member.
    pub refresh_credential: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Databases {
    All,
    /// Letter for letter. It is a target whether or not it exists.
    Named(String),
    /// A name in which `*` stands for any text.
    Matching(String),
    Pool(String),
    Catalogue(Catalogue),
}

/// A read-only query on the member's server. Its columns are `database` and, where needed, `server` (a saved server's
/// name; by default the member's own) and `schema`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalogue {
    pub database: String,
    pub sql: String,
}
