//! Finds one server that goes by two names, such as an alias and its address, where a script would run twice.

use std::collections::HashMap;

use futures_util::future::join_all;
use sqlfleet_core::Engine;
use sqlfleet_store::PlannedServer;

use super::Plan;
use crate::Fleet;

#[derive(Debug, thiserror::Error)]
#[error("{first} and {second} are the same server, so the script would run twice on {database}; use one name for it")]
pub struct Twins {
    first: String,
    second: String,
    database: String,
}

impl Fleet {
    /// Asks only the servers that have a database's name in common. One that doesn't answer fails later, by itself.
    pub async fn check_for_twins(&self, plan: &Plan) -> Result<(), Twins> {
        let servers: Vec<&PlannedServer> =
            plan.servers.iter().filter(|server| server.place.address.engine() != Engine::Sqlite).collect();
        let mut servers_with: HashMap<&str, usize> = HashMap::new();
        servers
            .iter()
            .flat_map(|server| &server.databases)
            .for_each(|name| *servers_with.entry(name).or_default() += 1);
        let shared = servers.iter().filter_map(|server| {
            Some((*server, server.databases.iter().find(|name| servers_with[name.as_str()] > 1)?))
        });
        let instances = join_all(shared.map(async |(server, database)| {
            let (address, (database, _)) = (&server.place.address, server.place.split(database));
            let _turn = self.control(address).await;
            Some((self.driver(address).ok()?.inspect(database).await.ok()?.instance?, server))
        }));
        let instances: Vec<(String, &PlannedServer)> = instances.await.into_iter().flatten().collect();
        let mut seen: HashMap<(&str, &str), &PlannedServer> = HashMap::new();
        for (instance, server) in &instances {
            for database in &server.databases {
                if let Some(first) = seen.insert((instance, database), server) {
                    return Err(Twins {
                        first: first.place.name.clone(),
                        second: server.place.name.clone(),
                        database: database.clone(),
                    });
                }
            }
        }
        Ok(())
    }
}
