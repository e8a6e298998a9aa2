//! Saved jobs, run by a resident agent or by the command that waits for them.

mod agent;
mod changes;
mod groups;
mod limits;
mod schedules;
mod steps;

use sqlfleet_testkit::{Postgres, Server, wait_until};

use crate::harness::{Tenants, User};

fn set_up(server: &dyn Server, count: usize) -> (User, Tenants<'_>) {
    let mut user = User::new();
    // A job logs in with its credential.
    user.environment.clear();
    (user, Tenants::new(server, count))
}

/// A statement that waits for as long as the tenant is held.
pub const WAIT_WHILE_HELD: &str = "select pg_advisory_xact_lock_shared(1)";

/// Keeps scripts on a PostgreSQL tenant at `WAIT_WHILE_HELD`, until the result is dropped.
pub fn hold(tenants: &Tenants, tenant: usize) -> impl Drop + use<> {
    let mut client = Postgres::shared().client(&tenants.names[tenant]);
    client.batch_execute("select pg_advisory_lock(1)").unwrap();
    Box::new(client)
}

/// How many scripts are waiting on held tenants.
pub fn held(tenants: &Tenants) -> usize {
    let sql = format!(
        "select from pg_stat_activity where wait_event = 'advisory' and starts_with(datname, '{}')",
        tenants.prefix
    );
    tenants.server.sql("postgres", &sql).len()
}

pub fn wait_until_held(tenants: &Tenants, count: usize) {
    wait_until("the scripts are waiting", || held(tenants) == count);
}
