//! Saved jobs, run by a resident agent or by the command that waits for them.

mod steps;

use sqlfleet_testkit::Server;

use crate::harness::{Tenants, User};

fn set_up(server: &dyn Server, count: usize) -> (User, Tenants<'_>) {
    let mut user = User::new();
    // A job logs in with its credential.
    user.environment.clear();
    (user, Tenants::new(server, count))
}
