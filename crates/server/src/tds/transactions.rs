//! Drivers' own requests for transactions. They become the language's statements, so one rule holds for both.

use sqlfleet_drivers::tds::reader::{Reader, Unread};

use super::error;
use super::request::{UNSUPPORTED, Unfit};
use super::values::unicode;

const ISOLATION_LEVELS: [&str; 5] =
    ["read uncommitted", "read committed", "repeatable read", "serializable", "snapshot"];

pub struct Step {
    pub sql: String,
    pub rolls_back: bool,
}

impl Step {
    /// A commit or a rollback may ask for the next transaction too.
    pub fn read(reader: &mut Reader<'_>) -> Result<Vec<Self>, Unfit> {
        let verb = match reader.u16()? {
            5 => return Ok(vec![Self::begin(reader)?]),
            7 => "commit",
            8 => "rollback",
            9 => return Ok(vec![Self::named("save", reader)?]),
            _ => Err(error(UNSUPPORTED, "distributed transactions are not supported"))?,
        };
        let (end, begins_another) = (Self::named(verb, reader)?, reader.u8()? != 0);
        Ok([end].into_iter().chain(begins_another.then(|| Self::begin(reader)).transpose()?).collect())
    }

    fn begin(reader: &mut Reader<'_>) -> Result<Self, Unread> {
        let (level, mut step) = (usize::from(reader.u8()?), Self::named("begin", reader)?);
        // 0 keeps the level.
        if let Some(index) = level.checked_sub(1) {
            let level = ISOLATION_LEVELS.get(index).ok_or(Unread::Malformed)?;
            step.sql.insert_str(0, &format!("set transaction isolation level {level}; "));
        }
        Ok(step)
    }

    fn named(verb: &str, reader: &mut Reader<'_>) -> Result<Self, Unread> {
        let name = unicode(reader.counted::<1>()?).ok_or(Unread::Malformed)?;
        let name = if name.is_empty() { name } else { format!("[{}]", name.replace(']', "]]")) };
        Ok(Self { sql: format!("{verb} transaction {name}"), rolls_back: verb == "rollback" })
    }
}
