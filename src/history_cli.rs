//! The grammar of `execution purge` and `execution retention`.

use clap::{ArgGroup, Args};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use sqlfleet_engine::Before;
use sqlfleet_engine::operations::Kept;

use crate::cli::duration_within;

#[derive(Args)]
#[command(group(ArgGroup::new("selector").required(true).multiple(true)))]
pub struct PurgeArgs {
    /// Only this job's executions
    #[arg(long, value_name = "NAME", group = "selector")]
    pub job: Option<String>,
    /// Only those that ended before a date or time (UTC unless it has an offset), or longer ago than an age such as 7d
    #[arg(long, value_name = "DATE|AGE", value_parser = before, group = "selector")]
    pub before: Option<Before>,
    /// Every execution that has ended
    #[arg(long, group = "selector", conflicts_with_all = ["job", "before"])]
    pub all: bool,
    /// Don't ask first
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct RetentionArgs {
    /// For how long executions are kept after their end, such as 90d
    #[arg(value_name = "DURATION|forever", value_parser = retention)]
    pub retention: Option<Kept>,
}

fn before(text: &str) -> Result<Before, String> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let time = text.parse::<Timestamp>().ok().or_else(in_utc);
    let age = || duration_within(text, "1s", "100y").ok().map(Before::Age);
    let hint = "give a date such as 2026-03-01, a time such as 2026-03-01T12:00Z, or an age such as 7d";
    time.map(Before::Time).or_else(age).ok_or_else(|| hint.to_owned())
}

/// The least is a day, as `6m` is more likely meant as months than as the minutes that it is.
fn retention(text: &str) -> Result<Kept, String> {
    if text.eq_ignore_ascii_case("forever") {
        return Ok(Kept::Forever);
    }
    duration_within(text, "1d", "100y")
        .map(|time| Kept::Seconds(time.as_secs()))
        .map_err(|why| format!("{why}, or `forever`"))
}
