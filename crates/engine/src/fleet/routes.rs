//! The tunnel of each private endpoint. All servers behind one share it.

use std::sync::Arc;

use sqlfleet_core::definitions::gone;
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::Address;
use sqlfleet_drivers::tunnel::{Bastion, Tunnel};

use super::{Fleet, locked};

impl Fleet {
    /// With the private endpoint of the saved server that it matches. Where that is unclear it stays as it is, and gets
    /// no driver.
    pub(crate) fn routed(&self, address: &Address) -> Address {
        self.registry().route(address).unwrap_or_else(|_| address.clone())
    }

    /// The address as it is, and by the way of each saved server that it may stand for.
    pub(crate) fn all_routes(&self, address: &Address) -> Vec<Address> {
        let (Address::Network(endpoint), registry) = (address, self.registry()) else { return vec![address.clone()] };
        registry.ways_to(endpoint).into_iter().map(|way| address.through(way)).chain([address.clone()]).collect()
    }

    pub(super) fn tunnel(&self, name: &str) -> Result<Arc<Tunnel>, Failure> {
        // Locked first, so that an older definition can't overtake a revocation.
        let mut tunnels = locked(&self.tunnels);
        let bastion = self.bastion(name)?;
        let tunnel = tunnels.entry(name.to_owned()).or_insert_with(|| Arc::new(Tunnel::new(name, bastion.clone())));
        tunnel.follow(Ok(bastion));
        Ok(tunnel.clone())
    }

    /// Drivers that are in use keep their tunnel, so a revocation has to reach it.
    pub(super) fn update_tunnels(&self) {
        locked(&self.tunnels).iter().for_each(|(name, tunnel)| tunnel.follow(self.bastion(name)));
    }

    fn bastion(&self, name: &str) -> Result<Bastion, Failure> {
        let definition = self.registry().private_endpoints.get(name).cloned();
        let definition = definition.ok_or_else(|| gone("private endpoint", name))?;
        let host_key = definition.host_key.clone().ok_or_else(|| {
            Failure::new(
                Cause::PrivateEndpoint,
                format!("private endpoint {name} is pending, so nothing goes through it"),
            )
            .with_hint(format!("an admin approves it with `sqlfleet endpoint approve {name}`"))
        })?;
        let private_key = self.read_secret("its key", &definition.private_key);
        // As `NoPassword`, it would lead to a prompt for the database's password.
        let private_key = private_key.map_err(|failure| Failure { cause: Cause::PrivateEndpoint, ..failure });
        Ok(Bastion { definition, host_key, private_key })
    }
}
