//! The grammar of `sqlfleet capacity`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use sqlfleet_core::capacity::Size;

#[derive(Subcommand)]
pub enum CapacityCommand {
    /// Replay a trace of charges at any size, and name the smallest size that would never have throttled
    Simulate(SimulateArgs),
}

#[derive(Args)]
pub struct SimulateArgs {
    /// A CSV file, or - for standard input, with the columns at_seconds, class (interactive, background or smoothed)
    /// and cu_seconds
    #[arg(value_name = "TRACE.csv")]
    pub trace: PathBuf,
    /// F2 to F2048, or a number of capacity units [default: the smallest that never throttles]
    #[arg(long, allow_negative_numbers = true)]
    pub size: Option<Size>,
}
