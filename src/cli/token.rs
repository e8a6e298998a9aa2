//! The grammar of `token` and `key`.

use std::time::Duration;

use clap::Subcommand;
use sqlfleet_core::access::Role;

use super::{duration_within, one_of};

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Make a token, and print it this once
    Create {
        /// Who or what it is for, as history and the audit log will name it
        name: String,
        /// A reader sees definitions and history, an operator steers jobs, an editor defines them and runs SQL
        #[arg(long, value_parser = one_of::<Role>(&["reader", "operator", "editor", "admin"]))]
        role: Role,
        /// Limit it to this workspace. May be repeated
        #[arg(long = "workspace", value_name = "NAME")]
        workspaces: Vec<String>,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, value_parser = |text: &str| duration_within(text, "1s", "99y"))]
        expires: Option<Duration>,
    },
    /// List the tokens
    List,
    /// End a token, at once
    Revoke { name: String },
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Encrypt every stored secret with a new key, which you have put before the old one
    Rotate,
}
