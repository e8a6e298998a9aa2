//! Named servers, their pools, and the logins that reach them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Registry;
use crate::target::{Address, Endpoint};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub username: String,
    /// Without one, an agent looks where the engine's own client would.
    pub password: Option<Password>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Password {
    /// A variable in the environment of the process that connects.
    Env(String),
    /// A file on the machine of the process that connects.
    File(String),
    /// Encrypted with the key that is kept outside the job database.
    Sealed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub address: Address,
    pub credential: Option<String>,
    /// Lists databases and runs pools' queries, in the place of the credential that runs scripts.
    pub refresh_credential: Option<String>,
    pub max_connections: Option<u32>,
    /// How many sessions a resident agent keeps open between runs.
    pub keep_warm: u32,
    /// The CU-seconds that one second of a busy session costs there, if not 1.
    pub weight: Option<f64>,
    /// On SQL Server, a name that is not here is that of an Azure elastic pool.
    pub pools: BTreeMap<String, Pool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pool {
    /// A name in which `*` stands for any text.
    Databases(String),
    /// The first column of its rows names the databases. It runs read-only, on the pool's server.
    Query { database: String, sql: String },
}

impl Registry {
    /// The server's address with the login of `credential`, or else of its own. `None` if that credential is gone.
    pub fn login(&self, server: &Server, credential: Option<&str>) -> Option<Address> {
        let (Address::Network(endpoint), Some(name)) = (&server.address, credential.or(server.credential.as_deref()))
        else {
            return Some(server.address.clone());
        };
        let user = self.credentials.get(name)?.username.clone();
        Some(Address::Network(Endpoint { user, credential: Some(name.to_owned()), ..endpoint.clone() }))
    }
}
