//! How far a batch may go. docs/tsql.md states these.

use std::time::Duration;

pub const BATCH_BYTES: usize = 16 << 20;
pub const TOKENS: usize = 1_000_000;
/// Of parentheses, subqueries, `CASE` and blocks.
pub const NESTING: usize = 48;
/// Of operators, once a chain of them is a tree.
pub const DEPTH: u32 = 128;
/// In a batch's trees, counting each use of a `WITH` query or of an operand that is tested twice.
pub const NODES: usize = 1_000_000;
pub const DYNAMIC_NESTING: usize = 8;
pub const COLUMNS: usize = 1000;
pub const SOURCES: usize = 32;
pub const UNIONS: usize = 250;
pub const PARAMETERS: usize = 2100;
/// Of `GO n`.
pub const REPEATS: u32 = 10_000;
pub const CURSORS: usize = 16;
pub const NAME_CHARACTERS: usize = 128;
pub const PATTERN_CHARACTERS: usize = 8000;

pub const TEXT_BYTES: usize = 16 << 20;
/// In all variables, and again in all that one statement computes.
pub const ALL_TEXT_BYTES: usize = 128 << 20;

/// What a loop may do without a pause. An operand, an operator and 256 bytes of text each take one step, and a second of
/// `WAITFOR` gives all back.
pub const STEPS: usize = 5_000_000;
pub const STEPS_OF_A_QUERY: usize = 200;
/// Of a query's time.
pub const STEPS_OF_A_MILLISECOND: usize = 50;
pub const STEPS_OF_A_CALL: usize = 400;
pub const STEPS_OF_A_MESSAGE: usize = 50;

pub const QUERY_TIME: Duration = Duration::from_secs(60);
/// Of the SQL that a query becomes.
pub const QUERY_BYTES: usize = 1 << 20;
pub const QUERY_TEXT_BYTES: usize = 256 << 10;
pub const QUERY_PARAMETERS: usize = 20_000;
