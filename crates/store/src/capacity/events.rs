//! Who changed a capacity, and when. These are never pruned.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::books::Books;
use crate::sql::{Json, Transaction, params};
use crate::{Result, Store};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CapacityEvent {
    pub time: Timestamp,
    pub by: String,
    pub action: CapacityAction,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CapacityAction {
    Resize,
    Pause,
    Resume,
    Forgive,
    Delete,
    /// A workspace left it.
    Move,
    Clock,
}

impl Store {
    /// The newest first.
    pub fn capacity_events(&self, name: &str, most: usize) -> Result<Vec<CapacityEvent>> {
        self.read(|tx| {
            let sql = "select event from capacity_events where capacity_key = $1 order by event_key desc limit $2";
            let capacity = Books::named(tx, name)?.key;
            tx.all(sql, params![capacity, most], |row| row.json())
        })
    }
}

pub(super) fn record(
    tx: &mut Transaction<'_>,
    capacity: i64,
    by: &str,
    action: CapacityAction,
    detail: String,
) -> Result<()> {
    let (key, event) = (tx.new_keys(1)?, CapacityEvent { time: tx.now, by: by.to_owned(), action, detail });
    let sql = "insert into capacity_events (capacity_key, event_key, event) values ($1, $2, $3)";
    tx.execute(sql, params![capacity, key, Json(event)]).map(drop)
}
