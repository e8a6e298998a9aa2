//! Elastic Jobs' T-SQL, through `sqlfleet tsql`.

pub mod tutorial;
