//! The drivers against real servers, for what a single command can't show.

mod harness;
mod schemas;
mod warm;
