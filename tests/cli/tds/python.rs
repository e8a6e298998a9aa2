//! pymssql, with its defaults.

use sqlfleet_testkit::python;

use super::Tds;
use crate::harness::{Ran, User};

#[test]
fn pymssql_gets_typed_rows_outputs_and_the_truth_about_transactions() {
    let owner = User::new();
    let tds = Tds::start(&owner);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/tds/with_pymssql.py");
    let arguments = [script, &tds.port.to_string(), &tds.api.token("editor")];
    assert_eq!(
        Ran::from(owner.command(python()).args(arguments).output().unwrap()).ok().out,
        "committed kept unsaid\n"
    );
}
