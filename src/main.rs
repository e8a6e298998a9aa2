//! The `sqlfleet` command.

mod agent_cli;
mod alert_cli;
mod arguments;
mod backend;
mod capacity_cli;
mod chart;
mod cli;
mod commands;
mod context;
mod endpoint_cli;
mod exit;
mod fleet_cli;
mod history_cli;
mod listing;
mod notices;
mod output_file;
mod progress;
mod prompt;
mod report;
mod script_file;
mod token_cli;
mod tsql_cli;
mod whole_file;

use std::process::ExitCode;

fn main() -> ExitCode {
    commands::run(arguments::read()).unwrap_or_else(exit::Error::report).into()
}
