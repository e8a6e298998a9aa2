//! The grammar of `endpoint`.

use clap::Subcommand;

#[derive(Subcommand)]
pub enum EndpointCommand {
    /// List the private endpoints, with their approved host keys
    List,
    /// Pin a bastion's host key, and let traffic through it
    Approve {
        /// A private endpoint's name
        name: String,
        /// The key to expect, as `ssh-keygen -l` prints it on the bastion. Required without a terminal
        #[arg(long, value_name = "SHA256:…")]
        fingerprint: Option<String>,
    },
    /// Make an endpoint pending again. Resident agents drop their sessions through it
    Revoke {
        /// A private endpoint's name
        name: String,
    },
}
