//! The grammar of `sqlfleet capacity`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use sqlfleet_core::capacity::Size;
use sqlfleet_core::definitions::DEFAULT;

#[derive(Subcommand)]
pub enum CapacityCommand {
    /// List the capacities, each with its stage
    List,
    /// Show a capacity's stage, when it ends, and the jobs and users that caused it
    Show {
        #[arg(default_value = DEFAULT)]
        name: String,
    },
    /// Print a capacity's usage in each timepoint of 30 seconds, or the executions behind one
    History {
        name: String,
        /// How far back, such as 2h or 30d
        #[arg(long, default_value = "24h", value_parser = |text: &str| super::duration_within(text, "1s", "400d"))]
        last: Duration,
        /// Print the executions behind the timepoint at this time, such as 2031-05-01T09:00:30Z
        #[arg(long, value_name = "TIME", conflicts_with = "last")]
        at: Option<Timestamp>,
    },
    /// List the work that was rejected, the newest first
    Rejections {
        /// Only this capacity's
        name: Option<String>,
        /// How many
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// List who resized, paused or forgave a capacity, the newest first
    Events {
        name: String,
        /// How many
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Admit no new work. What is running goes on
    Pause { name: String },
    /// Admit new work again
    Resume { name: String },
    /// Change a capacity's size at once
    Resize {
        name: String,
        /// F2 to F2048, or a number of capacity units
        #[arg(allow_negative_numbers = true)]
        size: Size,
    },
    /// Forgive a capacity's debt, and record who did
    Forgive {
        name: String,
        /// Also forgive the usage that smoothing has put in timepoints to come
        #[arg(long)]
        all: bool,
    },
    /// Replay charges at any size, and name the smallest size that would never have throttled
    Simulate(SimulateArgs),
}

#[derive(Args)]
pub struct SimulateArgs {
    /// A CSV file, or - for standard input, with the columns at_seconds, class (interactive, background or smoothed)
    /// and cu_seconds
    #[arg(value_name = "TRACE.csv", required_unless_present = "capacity")]
    pub trace: Option<PathBuf>,
    /// Replay this capacity's own history instead
    #[arg(long, value_name = "NAME", conflicts_with = "trace")]
    pub capacity: Option<String>,
    /// F2 to F2048, or a number of capacity units [default: the smallest that never throttles]
    #[arg(long, allow_negative_numbers = true)]
    pub size: Option<Size>,
}
