//! Why targets that could run don't start.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schedule::{Window, Zone};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HoldReason {
    Paused,
    /// An earlier wave has not ended.
    Wave,
    /// The time between two waves.
    WaveWait,
    Window,
    Health,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    pub reason: HoldReason,
    /// For people.
    pub message: String,
    /// When it ends, where that is known.
    pub until: Option<Timestamp>,
}

impl Hold {
    pub fn new(reason: HoldReason, message: String) -> Self {
        Self { reason, message, until: None }
    }

    pub fn paused(by: &str) -> Self {
        Self::new(HoldReason::Paused, format!("{by} paused the execution"))
    }
}

/// What an agent knows of a server.
#[derive(Clone, Debug, Default)]
pub struct ServerState {
    pub time_zone: Zone,
    /// Why its health keeps this work waiting.
    pub health: Option<Hold>,
}

/// What a step's next target on one server must pass.
pub struct Conditions<'a> {
    pub paused_by: Option<&'a str>,
    pub window: Option<&'a Window>,
    pub server: &'a ServerState,
}

impl Conditions<'_> {
    /// Of several, the one that is likely to last longest.
    pub fn hold(&self, now: Timestamp) -> Option<Hold> {
        let outside_window = || {
            let (window, zone) = (self.window?, &self.server.time_zone);
            let until = window.opens(now, zone)?;
            let message = format!("the window {window} ({zone}) opens at {}", zone.show(until));
            Some(Hold { reason: HoldReason::Window, message, until: Some(until) })
        };
        self.paused_by.map(Hold::paused).or_else(outside_window).or_else(|| self.server.health.clone())
    }
}
