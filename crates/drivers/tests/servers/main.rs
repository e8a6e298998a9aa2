//! The drivers against real servers, for what a single command can't show.

mod azure;
mod ending;
mod harness;
mod racing;
mod schemas;
mod warm;
