//! Says so when applying a file takes work away from a capacity that is in debt.

use sqlfleet_core::capacity::Stage;
use sqlfleet_core::definitions::{Definitions, changes};
use sqlfleet_store::{Store, StoreError};

pub fn warnings(store: &Store, before: &Definitions, after: &Definitions) -> Result<Vec<String>, StoreError> {
    let deleted = before.capacities.keys().filter(|name| !after.capacities.contains_key(*name));
    let mut leavings = Vec::from_iter(deleted.map(|name| (name, format!("capacity {name} is deleted while it"))));
    for change in changes(&before.workspaces, &after.workspaces) {
        let Some(left) = change.before.map(|workspace| &workspace.capacity) else { continue };
        if change.after.is_none_or(|workspace| workspace.capacity != *left) {
            leavings.push((left, format!("workspace {} leaves capacity {left}, which", change.name)));
        }
    }
    let statuses = if leavings.is_empty() { Vec::new() } else { store.capacities()? };
    let warning = |(capacity, what): (&String, String)| {
        let status = statuses.iter().find(|status| status.name == *capacity)?;
        (status.debt > 0.0 || status.stage != Stage::None)
            .then(|| format!("{what} owes {:.3} CU-seconds; that stays owed under the name {capacity}", status.owed))
    };
    Ok(leavings.into_iter().filter_map(warning).collect())
}
