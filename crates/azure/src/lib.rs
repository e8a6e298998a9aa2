//! The interfaces of Azure Elastic Jobs: its T-SQL, TDS, and its REST API. They translate to the engine's operations,
//! and have no policy.

mod model;
pub mod procedures;
pub mod rest;

pub mod tsql;

pub mod value;
