//! Looks at capacities, and manages them. None of this is ever throttled.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use jiff::Timestamp;
use sqlfleet_core::capacity::Size;
pub use sqlfleet_store::{
    CapacityAction, CapacityEvent, CapacityLimitExceeded, CapacityStatus, Consumer, Contribution, StageEnd,
    TimepointRecord, WorkspaceStatus,
};
use sqlfleet_store::{PastCharge, StoreError};

use crate::Service;
use crate::simulate::{Charge, Trace};

impl Service {
    /// Each one's stage, percentages and largest consumers, by name. It is one read, so metrics may poll it.
    pub fn capacities(&self) -> Result<Vec<CapacityStatus>, StoreError> {
        self.store.capacities()
    }

    pub fn capacity(&self, name: &str) -> Result<CapacityStatus, StoreError> {
        self.store.capacity(name)
    }

    /// Every timepoint with usage or debt, from `last` ago to the open one.
    pub fn capacity_history(&self, name: &str, last: Duration) -> Result<Vec<TimepointRecord>, StoreError> {
        self.store.capacity_history(name, last)
    }

    /// The executions behind the timepoint that holds `time`, the largest first.
    pub fn capacity_timepoint(&self, name: &str, time: Timestamp) -> Result<Vec<Contribution>, StoreError> {
        self.store.capacity_timepoint(name, time)
    }

    /// The newest first.
    pub fn capacity_events(&self, name: &str, most: usize) -> Result<Vec<CapacityEvent>, StoreError> {
        self.store.capacity_events(name, most)
    }

    /// The newest first: all, or one capacity's.
    pub fn rejections(&self, capacity: Option<&str>, most: usize) -> Result<Vec<CapacityLimitExceeded>, StoreError> {
        self.store.rejections(capacity, most)
    }

    pub fn pause_capacity(&self, name: &str, paused: bool) -> Result<CapacityStatus, StoreError> {
        self.store.pause_capacity(name, paused, &self.user())?;
        self.capacity(name)
    }

    pub fn resize_capacity(&self, name: &str, size: Size) -> Result<CapacityStatus, StoreError> {
        self.store.resize_capacity(name, size, &self.user())?;
        self.capacity(name)
    }

    /// Forgives the debt, and with `all` the usage that is still to come. Returns how many CU-seconds that was.
    pub fn forgive_capacity(&self, name: &str, all: bool) -> Result<f64, StoreError> {
        self.store.forgive_capacity(name, all, &self.user())
    }

    /// The charges that its history holds, to replay at any size.
    pub fn capacity_trace(&self, name: &str) -> Result<Trace, StoreError> {
        let mut numbers = HashMap::new();
        let charge = |PastCharge { at, execution, smoothing, cost }| {
            let next = NonZeroUsize::MIN.saturating_add(numbers.len());
            Charge { at, smoothing, cost, execution: (*numbers.entry(execution).or_insert(next)).try_into().ok() }
        };
        Ok(self.store.past_charges(name)?.into_iter().map(charge).collect())
    }

    /// Loads what an ad hoc run is planned by: the saved servers, and with `groups` all that those need. Fails if its
    /// capacity would reject it now.
    pub(crate) fn prepare_run(&self, workspace: &str, groups: bool) -> Result<(), StoreError> {
        self.store.registry_for_run(workspace, &self.user(), !groups).map(|registry| self.fleet.adopt(registry))
    }
}
