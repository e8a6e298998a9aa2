//! Against the server that `SQLFLEET_TEST_MSSQL_URL` names: `cargo test --test cli mssql -- --ignored`.

mod collecting;
mod exactly_once;
mod rollouts;
mod scripts;

use sqlfleet_testkit::SqlServer;

crate::conformance::suite!(SqlServer::named(), #[ignore = "needs SQLFLEET_TEST_MSSQL_URL"]);
