//! Whether a failed script left rows in a table that can't roll back, such as MyISAM's.
//!
//! The server warns of that when a transaction rolls back, but not always when a lone statement fails, and never to a
//! client that has lost contact. There, nothing is proven unless the database has no such table.

use std::collections::BTreeSet;

use sqlfleet_core::effect::{Effect, EffectTracker};

use super::connection::Connection;
use super::{Server, text_literal};
use crate::Task;
use crate::net::within_connect_timeout;
use crate::receipts::TABLE;

/// More than any script names, unless its data looks like names.
const MOST_DATABASES: usize = 100;

/// `is_unsettled` says that a write was begun whose rollback the server has not vouched for.
pub async fn look_for(
    server: &Server,
    connection: &mut Connection,
    task: &Task,
    is_unsettled: bool,
    effects: &mut EffectTracker,
) {
    if !is_unsettled || effects.effect(false) != Effect::None {
        return;
    }
    let sql = tables_without_transactions(task);
    let found = within_connect_timeout(async {
        if connection.unanswered() == 0 {
            return connection.query(&sql).await;
        }
        let mut control = server.control(connection.peer.address).await?;
        let found = control.query(&sql).await;
        control.close().await;
        found
    });
    if !found.await.is_ok_and(|rows| rows.is_empty()) {
        effects.suspect_commit();
    }
}

/// Selects one such table that the script may reach. That of the receipts comes first.
pub fn tables_without_transactions(task: &Task) -> String {
    let databases = [task.database.as_str()].into_iter().chain(qualifiers(task.work.script.text()));
    format!(
        "select table_name from information_schema.tables t join information_schema.engines e on e.engine = t.engine
         where table_schema in ({}) and e.transactions <> 'YES'
         and table_type <> 'SYSTEM VIEW' and t.engine <> 'PERFORMANCE_SCHEMA'
         order by table_name = '{TABLE}' desc limit 1",
        databases.map(text_literal).collect::<Vec<_>>().join(", ")
    )
}

/// The words that stand before a dot, among which are the other databases that the script names.
fn qualifiers(script: &str) -> impl Iterator<Item = &str> {
    let before_dots = script.rsplit('.').skip(1).filter_map(|text| match text.strip_suffix('`') {
        Some(quoted) => quoted.rsplit('`').next(),
        None => text.rsplit(|character: char| !character.is_alphanumeric() && !"_$".contains(character)).next(),
    });
    let could_be_a_name = |name: &&str| {
        name.len() <= 256
            && name.contains(char::is_alphabetic)
            && name.chars().all(|character| character.len_utf8() <= 3)
    };
    before_dots.filter(could_be_a_name).collect::<BTreeSet<_>>().into_iter().take(MOST_DATABASES)
}
