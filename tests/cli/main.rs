//! The `sqlfleet` binary against real servers. One test program, so that it links once and shares its servers.

mod agents;
mod api;
mod capacity;
mod commands;
mod conformance;
mod crashes;
mod distance;
mod elastic_jobs;
mod files;
mod fixtures;
mod fleet_file;
mod harness;
mod history;
mod jobs;
mod manual;
mod mssql;
mod mysql;
mod pairs;
mod postgres;
mod reach;
mod recovery;
mod rollouts;
mod sqlite;
mod tds;
mod tsql;
mod watching;
