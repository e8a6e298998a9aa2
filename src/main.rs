//! The `sqlfleet` command.

mod arguments;
mod backend;
mod chart;
mod cli;
mod commands;
mod context;
mod exit;
mod listing;
mod notices;
mod output_file;
mod progress;
mod prompt;
mod report;
mod script_file;
mod whole_file;

use std::process::ExitCode;

/// It also takes the place of SQLite's `malloc`. Opening a file, like recording a target, is many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    commands::run(arguments::read()).unwrap_or_else(exit::Error::report).into()
}
