//! Numbered migrations. The number of the last one applied is the job database's format.

use crate::sql::{Transaction, params};
use crate::{Result, Store, StoreError, settings, views};

const MIGRATIONS: [&str; 1] = [include_str!("../migrations/0001_executions.sql")];

pub const FORMAT_VERSION: i64 = MIGRATIONS.len() as i64;

impl Store {
    pub(crate) fn migrate(&self) -> Result<()> {
        if self.read(version)? == FORMAT_VERSION {
            return Ok(());
        }
        self.write(|tx| {
            // Another process may have got here first.
            let from = version(tx)?;
            if from == 0 {
                tx.dialect.create(
                    "create table sqlfleet_format (version bigint not null); insert into sqlfleet_format values (0)",
                )?;
            }
            MIGRATIONS.iter().skip(from as usize).try_for_each(|migration| tx.dialect.create(migration))?;
            if from == 0 {
                settings::set(tx, settings::ID, &uuid::Uuid::new_v4())?;
                views::create(tx)?;
            }
            tx.execute("update sqlfleet_format set version = $1", params![FORMAT_VERSION]).map(drop)
        })
    }
}

fn version(tx: &mut Transaction<'_>) -> Result<i64> {
    let tables = tx.all(tx.dialect.tables_query(), params![], |row| row.get::<String>())?;
    if !tables.iter().any(|table| table == "sqlfleet_format") {
        return if tables.is_empty() { Ok(0) } else { Err(StoreError::Foreign) };
    }
    match tx.one("select version from sqlfleet_format", params![])? {
        newer if newer > FORMAT_VERSION => Err(StoreError::NewerFormat(newer)),
        version => Ok(version),
    }
}
