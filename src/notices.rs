//! A command keeps no log, but shows the entries that explain a silence, such as a wait for the job database.

use sqlfleet_engine::NOTICES;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

pub fn show() {
    let values = debug_fn(|out, _, value| write!(out, "{value:?}")).delimited(": ");
    let lines = tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false).fmt_fields(values);
    tracing_subscriber::registry()
        .with(lines.with_writer(std::io::stderr).log_internal_errors(false))
        .with(Targets::new().with_target(NOTICES, Level::WARN))
        .init();
}
