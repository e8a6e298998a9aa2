//! Single values that every process shares.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::sql::{Json, Transaction, params};

pub(crate) fn get<T: DeserializeOwned>(tx: &mut Transaction<'_>, name: &str) -> Result<Option<T>> {
    Ok(tx.first::<Json<T>>("select value from settings where name = $1", params![name])?.map(|json| json.0))
}

pub(crate) fn set(tx: &mut Transaction<'_>, name: &str, value: &impl Serialize) -> Result<()> {
    let sql = "insert into settings (name, value) values ($1, $2) on conflict (name) do update set value = $2";
    tx.execute(sql, params![name, Json(value)]).map(drop)
}
