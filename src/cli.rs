//! The command line's grammar, and its help.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};
use sqlfleet_core::step::Mode;
use sqlfleet_core::table_name::TableName;
use sqlfleet_engine::output::Format;

use crate::agent_cli::AgentArgs;
use crate::alert_cli::AlertCommand;
use crate::fleet_cli::{ApplyArgs, JobCommand};
use crate::history_cli::{PurgeArgs, RetentionArgs};
use crate::token_cli::{KeyCommand, TokenCommand};

const EXAMPLES: &str = "\
Examples:
  sqlfleet demo
  sqlfleet query 'tenants/*.db' -c 'select count(*) as users from users'
  sqlfleet exec 'postgres://app@db1/tenant_*' -f fix.sql --exclude tenant_demo

Exit codes:
  0    every target succeeded
  1    some target or server did not
  2    bad input; nothing ran
  3    the capacity rejected it; nothing ran
  130  interrupted, after cancelling at the servers";

/// Run SQL across a fleet of databases, and know what happened on each.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// Where history is kept: a SQLite file or a PostgreSQL URL [default: jobs.db in your data folder]
    #[arg(long, global = true, env = "SQLFLEET_JOB_DB", hide_env_values = true, value_name = "PATH|URL")]
    pub job_db: Option<String>,
    /// Work through the agent at this address, rather than on a job database
    #[arg(long, global = true, env = "SQLFLEET_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// The token for --url. Other users of the machine can see it here, but not in the variable
    #[arg(long, global = true, env = "SQLFLEET_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The certificates to trust for --url, in PEM, instead of the system's
    #[arg(long, global = true, env = "SQLFLEET_CA_CERT", value_name = "FILE", hide_short_help = true)]
    pub ca_cert: Option<PathBuf>,
    /// How data is printed [default: table]
    #[arg(long, global = true, ignore_case = true, value_parser = one_of::<Format>(&["table", "csv", "json", "jsonl"]))]
    pub format: Option<Format>,
    /// With a PostgreSQL job database, how long a silent process keeps its work
    #[arg(long, global = true, env = "SQLFLEET_LEASE", default_value = "20s", value_parser = lease, hide_short_help = true)]
    pub lease: Duration,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a sample fleet of SQLite tenants, run jobs on it, and serve the web page
    Demo {
        /// Where to put it, with a job database of its own
        #[arg(default_value = "sqlfleet-demo")]
        folder: PathBuf,
        /// Where the page is served [default: 127.0.0.1:8700, or a free port if that is taken]
        #[arg(long, value_name = "ADDR")]
        listen: Option<std::net::SocketAddr>,
    },
    /// Read from every target, and print one merged result
    Query(QueryArgs),
    /// Change every target
    Exec(ExecArgs),
    /// List the databases that a run would reach
    Targets(TargetArgs),
    /// Check reach, TLS and logins, and say how to mend each
    Doctor {
        /// As for `query`. Without any, only the job database is checked
        #[arg(value_name = "TARGET")]
        targets: Vec<String>,
    },
    /// Make the job database match a fleet file
    Apply(ApplyArgs),
    /// Print what is saved as a fleet file, without secrets
    Export,
    /// Print the JSON Schema of fleet files, for editors
    Schema,
    /// Approve and revoke private endpoints, the SSH bastions that lead to servers
    #[command(subcommand)]
    Endpoint(crate::endpoint_cli::EndpointCommand),
    /// Run saved jobs on their schedules, until stopped
    Agent(AgentArgs),
    /// Look at and manage saved jobs
    #[command(subcommand)]
    Job(JobCommand),
    /// List what alerts have sent, and try one out
    #[command(subcommand)]
    Alert(AlertCommand),
    /// Make, list and revoke the API's tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Manage the key that stored secrets are encrypted with
    #[command(subcommand)]
    Key(KeyCommand),
    /// List who changed or ran what, the newest first
    Audit {
        /// How many entries
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Look at, pause, cancel and retry executions
    #[command(subcommand)]
    Execution(ExecutionCommand),
    /// Run Elastic Jobs' T-SQL: its procedures, and queries on its views
    Tsql(crate::tsql_cli::TsqlArgs),
    /// Copy the job database to a new file, while agents run
    Backup { file: PathBuf },
    /// Fill a new or empty job database from a backup, and leave its schedules paused
    Restore {
        file: PathBuf,
        /// For a move: the agents were stopped before the backup, and nothing has run since. Missed runs are then made
        /// up, and retries trust the history
        #[arg(long)]
        nothing_ran_since: bool,
    },
    /// Work with capacities, the budgets that throttle jobs
    #[command(subcommand)]
    Capacity(crate::capacity_cli::CapacityCommand),
    /// Print the script with which a shell completes commands and options
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    Man {
        /// Where to put them, such as ~/.local/share/man/man1. It is made if it is missing
        folder: PathBuf,
    },
}

#[derive(Args)]
pub struct TargetArgs {
    /// A target group's name, SQLite files, or a URL such as postgres://user@host/tenant_*. Quote any that holds a *
    #[arg(required = true, value_name = "TARGET")]
    pub targets: Vec<String>,
    /// Leave out a database, by name, pattern, path or URL. May be repeated
    #[arg(long, value_name = "NAME")]
    pub exclude: Vec<String>,
}

#[derive(Args)]
pub struct ScriptArgs {
    /// The SQL to run
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true, conflicts_with = "file")]
    pub sql: Option<String>,
    /// A file of SQL to run, or - for standard input
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// The file's encoding, such as windows-1252 [default: UTF-8, or what its byte-order mark says]
    #[arg(long, conflicts_with = "sql")]
    pub encoding: Option<String>,
    /// The value of $(NAME) in the script. May be repeated
    #[arg(long = "var", value_name = "NAME=VALUE")]
    pub variables: Vec<String>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub targets: TargetArgs,
    #[command(flatten)]
    pub script: ScriptArgs,
    /// The most sessions on each server, counted over every run that shares the job database [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    pub max_connections: Option<u32>,
    /// The most targets at once, over all servers: a number, or JA100 to JA800 [default: 100]
    #[arg(long, value_name = "N", value_parser = concurrency)]
    pub concurrency: Option<u32>,
    /// How long one target may take, such as 30s or 10m [default: 12h]
    #[arg(long, value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// How often a transient error is retried [default: 2]
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,
    /// Let the script leave its target with USE, on SQL Server and MySQL
    #[arg(long)]
    pub allow_use: bool,
    /// The workspace whose capacity admits the run, and pays for it [default: default]
    #[arg(long, env = "SQLFLEET_WORKSPACE", value_name = "NAME")]
    pub workspace: Option<String>,
    /// Start targets only within these hours on their server's clock, such as 'Mon-Fri 22:00-06:00'
    #[arg(long, value_name = "HOURS")]
    pub window: Option<String>,
    /// How long a statement may wait for a lock. It is then retried as a transient error
    #[arg(long, value_parser = timeout, value_name = "TIME")]
    pub lock_timeout: Option<Duration>,
    /// Start no more targets once more than so many have failed: a number, or a share of each wave such as 5%
    #[arg(long, value_name = "N")]
    pub max_failures: Option<String>,
}

#[derive(Args)]
pub struct QueryArgs {
    #[command(flatten)]
    pub run: RunArgs,
    /// Collect the rows in a database, instead of printing them: a URL, a SQLite file, or server:NAME/DATABASE
    #[arg(long, value_name = "URL", requires = "table", conflicts_with = "output_file")]
    pub into: Option<String>,
    /// The table there, as name or schema.name. It is created if it is missing
    #[arg(long, value_name = "NAME", requires = "into")]
    pub table: Option<TableName>,
    /// Write the rows to a .csv, .json, .jsonl, .parquet or .xlsx file
    #[arg(short, long, value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// Group the databases by equal answers, and print only how each differs from the majority
    #[arg(long, conflicts_with = "into")]
    pub group_identical: bool,
    /// Save the databases that returned rows as a new target group
    #[arg(long, value_name = "NAME")]
    pub save_group: Option<String>,
    /// Let it take the place of a group of that name
    #[arg(long, requires = "save_group")]
    pub replace_group: bool,
}

#[derive(Args)]
pub struct ExecArgs {
    #[command(flatten)]
    pub run: RunArgs,
    /// as-is repeats a script only where it changed nothing; idempotent says that it may run twice; exactly-once runs it in one transaction with a receipt; backfill repeats it, a transaction each time, until it changes no rows
    #[arg(long, default_value = "as-is", value_parser = one_of::<Mode>(&["as-is", "idempotent", "exactly-once", "backfill", "read-only"]))]
    pub mode: Mode,
    /// Run in waves, each saying how many targets are reached by its end, such as 1,10%,100%. A failure stops the later ones
    #[arg(long)]
    pub waves: Option<String>,
    /// How long to wait between two waves
    #[arg(long, value_parser = timeout, value_name = "TIME")]
    pub wave_wait: Option<Duration>,
    /// A query that must return true on each target after the script, or else the target fails
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    pub check: Option<String>,
    /// Roll a transaction back if it changes more rows, in the modes exactly-once and backfill
    #[arg(long, value_name = "N")]
    pub max_rows: Option<u64>,
    /// Fail a backfill that still changes rows after so many rounds on one target [default: 10000]
    #[arg(long, value_name = "N")]
    pub max_rounds: Option<u32>,
    /// Don't ask first
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum ExecutionCommand {
    /// List executions, the newest first
    List {
        /// Only this job's
        #[arg(long, value_name = "NAME")]
        job: Option<String>,
        /// How many
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Show what happened on each target
    Show {
        #[command(flatten)]
        execution: Reference,
        /// Only the targets that did not succeed
        #[arg(long)]
        failed: bool,
    },
    /// Start no more of an execution's targets. Those that are running go on to their end
    Pause(Reference),
    /// Let a paused execution go on
    Resume(Reference),
    /// Stop an execution, at the servers too
    Cancel(Reference),
    /// Run the targets that did not succeed again
    Retry(RetryArgs),
    /// Remove ended executions from history
    Purge(PurgeArgs),
    /// Show or set for how long history is kept
    Retention(RetentionArgs),
}

#[derive(Args)]
pub struct Reference {
    /// An execution's id, the start of one, or `last`
    pub id: String,
}

#[derive(Args)]
pub struct RetryArgs {
    #[command(flatten)]
    pub execution: Reference,
    /// Also repeat an as-is script where some of it committed, or may have
    #[arg(long)]
    pub repeat_uncertain: bool,
    /// For a query, write the retried targets' rows to a new .csv, .json, .jsonl, .parquet or .xlsx file
    #[arg(short, long, value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// Don't ask first
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten, next_help_heading = "Only for a script with passwords, which history does not keep")]
    pub script: ScriptArgs,
}

pub fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

pub fn concurrency(text: &str) -> Result<u32, &'static str> {
    let tier = ["JA100", "JA200", "JA400", "JA800"].iter().any(|tier| tier.eq_ignore_ascii_case(text));
    let number = if tier { &text[2..] } else { text }.parse().ok();
    number
        .filter(|number| (1..=10_000).contains(number))
        .ok_or("give a number from 1 to 10000, or JA100, JA200, JA400 or JA800")
}

fn timeout(text: &str) -> Result<Duration, String> {
    duration_within(text, "1ms", "365d")
}

fn lease(text: &str) -> Result<Duration, String> {
    duration_within(text, "2s", "1h")
}

pub fn duration_within(text: &str, least: &str, most: &str) -> Result<Duration, String> {
    let parse = |text| humantime::parse_duration(text).map_err(|error| error.to_string());
    let (duration, range) = (parse(text)?, parse(least)?..=parse(most)?);
    if range.contains(&duration) { Ok(duration) } else { Err(format!("give a time from {least} to {most}")) }
}
