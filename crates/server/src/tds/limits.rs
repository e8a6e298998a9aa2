//! How much time and room a client gets. docs/tds.md states these.

use std::time::Duration;

/// That have logged in.
pub const SESSIONS: usize = 256;

/// From the connection's start.
pub const LOGIN_TIME: Duration = Duration::from_secs(10);
pub const LOGIN_BYTES: usize = 64 << 10;

/// From a request's first byte to its last. Each `BYTES_PER_SECOND` of it earn a second more.
pub const REQUEST_TIME: Duration = Duration::from_secs(10);
pub const BYTES_PER_SECOND: usize = 128 << 10;
pub const REQUEST_BYTES: usize = 1 << 20;
/// For roles that may save a script: 16 million characters, with room for what goes around them.
pub const LARGE_REQUEST_BYTES: usize = 33 << 20;
/// That arrive or run at once.
pub const LARGE_REQUESTS: usize = 4;
pub const CALLS_AND_ARGUMENTS: usize = 100_000;

pub const PREPARED_STATEMENTS: usize = 4096;
pub const PREPARED_BYTES: usize = 4 << 20;

/// For a part of an answer that does not fill a packet.
pub const HELD_BACK: Duration = Duration::from_secs(1);
/// How often an idle connection's token is checked, so that a revoked one gives up its place.
pub const WHILE_IDLE: Duration = Duration::from_secs(60);
/// For a client to take the error that ends its connection.
pub const FAREWELL: Duration = Duration::from_secs(10);
