//! The `capacities` and `workspaces` sections.

use std::collections::BTreeMap;

use sqlfleet_core::capacity::SurgeProtection;
use sqlfleet_core::definitions::{Capacity, DEFAULT, Workspace};

use super::Reader;
use crate::fleet_file::Kind;
use crate::fleet_file::field::Field;

impl Reader<'_> {
    /// For a section whose `default` can't be deleted: pruning takes it back to what it was at first.
    pub(super) fn with_default<T: Default>(&mut self, kind: Kind, mut all: BTreeMap<String, T>) -> BTreeMap<String, T> {
        self.names.entry(kind).or_default().add(DEFAULT);
        all.entry(DEFAULT.to_owned()).or_default();
        all
    }

    pub(super) fn capacity(&mut self, name: &str, field: Field<'_>) -> Option<Capacity> {
        let fields = field.fields(&["size", "surge_protection"])?;
        let surge = fields.get("surge_protection");
        let size = if name == DEFAULT && surge.is_none() { fields.get("size") } else { fields.require("size") };
        Some(Capacity { size: size.and_then(Field::parse), surge_protection: surge.and_then(surge_protection) })
    }

    pub(super) fn workspace(&mut self, _name: &str, field: Field<'_>) -> Option<Workspace> {
        let fields = field.fields(&["capacity", "cap"])?;
        let capacity = fields.get("capacity").and_then(|capacity| self.reference(Kind::Capacity, capacity));
        let (capacity, cap) = (capacity.unwrap_or(DEFAULT.to_owned()), fields.get("cap"));
        let sizeless = self.draft.definitions.capacities.get(DEFAULT).is_some_and(|it| it.size.is_none());
        if let Some(cap) = cap.filter(|_| capacity == DEFAULT && sizeless) {
            cap.refuse::<()>("it is a share of the capacity's budget, so give the default capacity a `size`");
        }
        Some(Workspace { capacity, cap: cap.and_then(Field::parse) })
    }
}

fn surge_protection(field: Field<'_>) -> Option<SurgeProtection> {
    let fields = field.fields(&["reject_at", "recover_below"])?;
    let [reject_at, recover_below] = ["reject_at", "recover_below"].map(|key| fields.require(key)?.parse());
    field.accept(SurgeProtection::new(reject_at?, recover_below?))
}
