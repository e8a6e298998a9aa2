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

fn main() -> ExitCode {
    commands::run(arguments::read()).unwrap_or_else(exit::Error::report).into()
}
