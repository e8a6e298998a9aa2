//! The grammar of `agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

use super::{concurrency, duration_within};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct AgentArgs {
    #[command(subcommand)]
    pub command: Option<AgentCommand>,
    /// The most targets at once: a number, or JA100 to JA800 [default: 100, or what `agent resize` last set]
    #[arg(long, value_name = "N", env = "SQLFLEET_CONCURRENCY", value_parser = concurrency)]
    pub concurrency: Option<u32>,
    /// How long running scripts may go on after SIGTERM or Ctrl-C
    #[arg(long, default_value = "25s", value_parser = |text: &str| duration_within(text, "0s", "365d"))]
    pub grace: Duration,
    /// Where the API listens [default: 127.0.0.1:8700, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", env = "SQLFLEET_LISTEN")]
    pub listen: Option<SocketAddr>,
    /// Where SQL Server's clients can run Elastic Jobs' T-SQL, with a token as the password [default: nowhere]
    #[arg(long, value_name = "ADDR", env = "SQLFLEET_TDS_LISTEN")]
    pub tds_listen: Option<SocketAddr>,
    /// Serve TLS with this certificate and its chain, in PEM
    #[arg(long, value_name = "FILE", env = "SQLFLEET_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", env = "SQLFLEET_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Allow plain HTTP beyond loopback, because a proxy in front ends TLS
    #[arg(long)]
    pub behind_proxy: bool,
    /// How the log on standard error is written
    #[arg(long, value_enum, default_value = "text", env = "SQLFLEET_LOG_FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// List the resident agents that are alive
    List,
    /// Change how many targets agents run at once, while they run
    Resize {
        /// A number, or JA100 to JA800
        #[arg(value_parser = concurrency)]
        concurrency: u32,
        /// Only the agent whose id starts so, until it ends [default: all, and those that start later]
        #[arg(long, value_name = "ID")]
        agent: Option<String>,
    },
    /// Keep all schedules from firing. Active executions go on
    Pause,
    /// Let schedules fire again. A job that missed a run starts at once
    Resume,
}
