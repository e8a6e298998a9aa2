//! The grammar of `alert`.

use clap::Subcommand;

#[derive(Subcommand)]
pub enum AlertCommand {
    /// List recent messages and whether they were sent, the newest first
    List {
        /// How many messages
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Send a test message now, and say whether the receiver took it
    Test {
        /// An alert of the fleet file
        name: String,
    },
}
