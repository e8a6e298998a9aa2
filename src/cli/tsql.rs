//! The grammar of `tsql`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

#[derive(Args)]
#[command(group(ArgGroup::new("script").required(true)))]
pub struct TsqlArgs {
    /// A file of T-SQL, or - for standard input
    #[arg(group = "script")]
    pub file: Option<PathBuf>,
    /// The same, as sqlcmd takes it
    #[arg(short = 'i', short_alias = 'f', long, alias = "file", value_name = "FILE", group = "script")]
    pub input_file: Option<PathBuf>,
    /// The T-SQL itself
    #[arg(short = 'Q', short_alias = 'c', long, alias = "command", allow_hyphen_values = true, group = "script")]
    pub query: Option<String>,
    /// The file's encoding, such as windows-1252 [default: UTF-8, or what its byte-order mark says]
    #[arg(long, conflicts_with = "query")]
    pub encoding: Option<String>,
    /// The text that takes the place of $(NAME), as in sqlcmd. May be repeated
    #[arg(short, long = "var", value_name = "NAME=VALUE")]
    pub variables: Vec<String>,
    /// Go on after an error, as SQL Server does
    #[arg(long)]
    pub keep_going: bool,
}
