//! Saves the definitions of capacities and workspaces.
//!
//! A deleted one keeps its row, so that making it again brings back what it owed or had used.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use sqlfleet_core::capacity::Size;
use sqlfleet_core::definitions::{Capacity, Change, Definitions, Workspace, changes, folded};

use super::books::{Books, Standing};
use super::events::{self, CapacityAction};
use crate::Result;
use crate::sql::{Json, Transaction, params};

pub(crate) fn capacities(tx: &mut Transaction<'_>) -> Result<BTreeMap<String, Capacity>> {
    by_name(tx, "select name, definition from capacities where definition is not null")
}

pub(crate) fn workspaces(tx: &mut Transaction<'_>) -> Result<BTreeMap<String, Workspace>> {
    by_name(tx, "select name, definition from workspaces where definition is not null")
}

fn by_name<T: DeserializeOwned>(tx: &mut Transaction<'_>, sql: &'static str) -> Result<BTreeMap<String, T>> {
    Ok(tx.all(sql, params![], |row| Ok((row.get()?, row.json()?)))?.into_iter().collect())
}

pub(crate) fn apply(tx: &mut Transaction<'_>, before: &Definitions, after: &Definitions, by: &str) -> Result<()> {
    changes(&before.capacities, &after.capacities).try_for_each(|change| change_capacity(tx, &change, by))?;
    changes(&before.workspaces, &after.workspaces).try_for_each(|change| change_workspace(tx, &change, by))
}

pub(super) fn change_capacity(tx: &mut Transaction<'_>, change: &Change<'_, Capacity>, by: &str) -> Result<()> {
    let Some(capacity) = change.after else {
        let books = Books::named(tx, change.name)?;
        tx.execute("update capacities set definition = null where capacity_key = $1", params![books.key])?;
        return events::record(tx, books.key, by, CapacityAction::Delete, format!("it {}", owing(&books)));
    };
    let key = tx.new_keys(1)?;
    let sql = "insert into capacities (capacity_key, name, folded_name, definition) values ($1, $2, $3, $4)
               on conflict (folded_name) do update set name = $2, definition = $4";
    tx.execute(sql, params![key, change.name, folded(change.name), Json(capacity)])?;
    let mut books = Books::named(tx, change.name)?;
    books.account.ledger.resize(capacity.size.unwrap_or(Size::LARGEST));
    books.account.ledger.set_surge_protection(capacity.surge_protection);
    books.save(tx)?;
    let sizes = [change.before.and_then(|before| before.size), capacity.size];
    let [from, to] = sizes.map(|size| size.map_or("no size".to_owned(), |size| size.to_string()));
    if from == to {
        return Ok(());
    }
    events::record(tx, books.key, by, CapacityAction::Resize, format!("from {from} to {to}; it {}", owing(&books)))
}

fn change_workspace(tx: &mut Transaction<'_>, change: &Change<'_, Workspace>, by: &str) -> Result<()> {
    let name = folded(change.name);
    let Some(workspace) = change.after else {
        return tx.execute("update workspaces set definition = null where folded_name = $1", params![name]).map(drop);
    };
    let (known, books) = (Standing::find(tx, change.name)?, Books::named(tx, &workspace.capacity)?);
    let key = tx.new_keys(1)?;
    let sql = "insert into workspaces (workspace_key, name, folded_name, definition, capacity_key)
               values ($1, $2, $3, $4, $5) on conflict (folded_name) do update set name = $2, definition = $4";
    tx.execute(sql, params![key, change.name, name, Json(workspace), books.key])?;
    let Some(mut standing) = known.filter(|standing| standing.books.key != books.key) else { return Ok(()) };
    let left = std::mem::replace(&mut standing.books, books);
    standing.used = standing.used.moved(left.account.ledger.now(), standing.books.account.ledger.now());
    standing.save(tx)?;
    let detail = format!("workspace {} left for {} while it {}", change.name, workspace.capacity, owing(&left));
    events::record(tx, left.key, by, CapacityAction::Move, detail)
}

fn owing(books: &Books) -> String {
    format!("owed {:.3} CU-seconds", books.account.ledger.owed().as_f64())
}
