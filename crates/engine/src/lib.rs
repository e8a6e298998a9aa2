//! Runs executions. It does the I/O, and asks `sqlfleet-core` for the decisions.
//!
//! [`Service`] is what every interface calls.

mod attempt;
mod collect;
mod dispatch;
pub mod doctor;
mod expand;
mod fleet;
mod job_database;
mod merge;
pub mod output;
mod program;
mod run;
mod service;
pub mod simulate;
mod summary;
mod survey;

pub use expand::{LeftOut, Plan, Twins};
pub use fleet::Fleet;
pub use job_database::{JobDatabase, OpenError};
pub use merge::Merged;
pub use program::Program;
pub use run::{Counts, Run};
pub use service::{RetryError, RetryScope, Service};
pub use sqlfleet_store::{Execution, Filter, StepExecution, StoreError, Tally, TargetExecution};
pub use summary::Summary;
