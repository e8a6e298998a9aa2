//! `sqlfleet capacity`.

mod ledger;
mod simulate;
mod site;
mod throttling;
mod tokens;
mod trace_files;

use crate::harness::{Ran, User};

const HEADER: &str = "at_seconds,class,cu_seconds\n";

fn simulate(trace: impl AsRef<[u8]>, options: &[&str]) -> Ran {
    let user = User::new();
    user.run(&[&["capacity", "simulate", user.write("trace.csv", trace)], options].concat())
}
