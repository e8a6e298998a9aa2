//! Capacities: smoothing, carry-forward and staged throttling, after Microsoft Fabric's published policy.
//! `docs/capacities.md` has the model.
//!
//! A [`Ledger`] knows only the timepoint that it was last advanced to. Advance it before a charge or a decision.

mod account;
mod admission;
mod alert;
mod amount;
mod class;
mod closed;
mod forecast;
mod ledger;
mod rates;
mod share;
mod size;
mod spread;
mod stage;
mod surge;
mod timepoint;
mod workspace;

pub use account::{Account, Passed};
pub use admission::{Admission, INTERACTIVE_DELAY, Reason, Rejection, Request};
pub use alert::{Alert, Watch};
pub use amount::CuSeconds;
pub use class::{Class, Smoothing};
pub use closed::{Closed, Stretch, Usage};
pub use ledger::Ledger;
pub use share::{Share, ShareError};
pub use size::{Size, SizeError};
pub use spread::Spread;
pub use stage::{Stage, Window};
pub use surge::{SurgeError, SurgeProtection};
pub use timepoint::Timepoint;
pub use workspace::DailyUse;
