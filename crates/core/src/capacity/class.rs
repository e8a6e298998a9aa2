//! Kinds of work. One class decides admission, and another how a charge is smoothed.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Stage;

/// Nobody is still waiting at a prompt after this long.
const LONGEST_INTERACTIVE_RUN: Duration = Duration::from_secs(10 * 60);

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Class {
    Interactive,
    /// Interactive, but never delayed.
    RealTime,
    /// A long loop. It is slowed rather than rejected.
    Streaming,
    #[default]
    Background,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Smoothing {
    /// Over 5 to 64 minutes.
    Interactive,
    /// Over 24 hours.
    Background,
    /// Smoothed elsewhere, so it lands whole in its timepoint. It is reported with interactive usage.
    Smoothed,
}

impl Class {
    /// For what an execution of this class uses once it has run for `elapsed`.
    pub fn smoothing(self, elapsed: Duration) -> Smoothing {
        match self {
            Self::Interactive | Self::RealTime if elapsed <= LONGEST_INTERACTIVE_RUN => Smoothing::Interactive,
            _ => Smoothing::Background,
        }
    }

    /// The classes that escape part of throttling are an admin's to grant.
    pub fn needs_admin(self, is_backfill: bool) -> bool {
        self == Self::RealTime || (self == Self::Streaming && !is_backfill)
    }

    /// The mildest stage that rejects this class.
    pub(super) fn rejected_from(self) -> Option<Stage> {
        match self {
            Self::Interactive | Self::RealTime => Some(Stage::InteractiveRejection),
            Self::Background => Some(Stage::BackgroundRejection),
            Self::Streaming => None,
        }
    }
}
