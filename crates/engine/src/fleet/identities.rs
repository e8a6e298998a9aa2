//! Managed identities. All servers share an identity's tokens.

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};

use sqlfleet_core::definitions::DefaultIdentity;
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::Endpoint;
use sqlfleet_drivers::ManagedIdentity;
use uuid::Uuid;

use super::{Fleet, locked};

static DEFAULT: LazyLock<Option<DefaultIdentity>> = LazyLock::new(|| {
    let client_id = std::env::var("SQLFLEET_MANAGED_IDENTITY").ok().filter(|id| !id.is_empty())?;
    let hosts = std::env::var("SQLFLEET_MANAGED_IDENTITY_HOSTS").unwrap_or_default();
    Some(DefaultIdentity { client_id, more_hosts: hosts.split(',').map(|host| host.trim().to_owned()).collect() })
});

impl Fleet {
    pub(super) fn identity(&self, client_id: Uuid) -> Result<Arc<ManagedIdentity>, Failure> {
        match locked(&self.identities).entry(client_id.to_string()) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(new) => {
                let identity = ManagedIdentity::new(new.key())?;
                Ok(new.insert(Arc::new(identity)).clone())
            }
        }
    }

    pub(super) fn default_identity_for(&self, endpoint: &Endpoint) -> Result<Option<Arc<ManagedIdentity>>, Failure> {
        let Some(default) = DEFAULT.as_ref().filter(|default| default.covers(endpoint)) else { return Ok(None) };
        let malformed = |_| Failure::new(Cause::Login, "SQLFLEET_MANAGED_IDENTITY is not a client id, which is a UUID");
        self.identity(default.client_id.parse().map_err(malformed)?).map(Some)
    }
}
