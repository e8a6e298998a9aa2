//! Keeps schedules and the members of target groups in Azure's terms, which SQL could only clumsily get from their JSON.

use jiff::Timestamp;
use sqlfleet_core::definitions::{Change, Databases, Definitions, Member, changes};
use sqlfleet_core::schedule::{Interval, Rhythm};
use uuid::Uuid;

use crate::Result;
use crate::sql::{Bulk, Transaction, row};

/// Azure's end of a schedule that has none: 9999-12-31 11:59:59, in microseconds.
const NO_END: i64 = 253_402_257_599_000_000;

/// Call whenever the definitions change.
pub(crate) fn record(tx: &mut Transaction<'_>, before: &Definitions, after: &Definitions) -> Result<()> {
    record_schedules(tx, before, after)?;
    record_members(tx, before, after)
}

fn record_schedules(tx: &mut Transaction<'_>, before: &Definitions, after: &Definitions) -> Result<()> {
    let mut old = Bulk::new("shown_schedules", ["job_name"]);
    let mut new =
        Bulk::new("shown_schedules", ["job_name", "interval_type", "interval_count", "start_time", "end_time"]);
    for Change { name, after, .. } in changes(&before.jobs, &after.jobs) {
        old.push(row![name]);
        let Some(schedule) = after.and_then(|job| job.schedule.as_ref()) else { continue };
        let ((kind, count), start) = match schedule.rhythm {
            Rhythm::At(time) => (("Once", Some(1)), Some(time)),
            Rhythm::Every(interval) => (in_largest_unit(interval), schedule.start),
            Rhythm::Cron(_) => (("Cron", None), schedule.start),
        };
        new.push(row![name, kind, count, start, schedule.end.map_or(NO_END, Timestamp::as_microsecond)]);
    }
    old.delete(tx)?;
    new.insert(tx)
}

fn in_largest_unit(interval: Interval) -> (&'static str, Option<u32>) {
    let (count, units): (_, &[_]) = match interval {
        Interval::Seconds(count) => (count.get(), &[("Hours", 3600), ("Minutes", 60), ("Seconds", 1)]),
        Interval::Days(count) => (count.get(), &[("Weeks", 7), ("Days", 1)]),
        Interval::Months(count) => (count.get(), &[("Months", 1)]),
    };
    let (unit, size) = units.iter().find(|(_, size)| count % size == 0).expect("the last unit is 1");
    (unit, Some(count / size))
}

fn record_members(tx: &mut Transaction<'_>, before: &Definitions, after: &Definitions) -> Result<()> {
    let mut old = Bulk::new("shown_members", ["group_name"]);
    #[rustfmt::skip]
    let mut new = Bulk::new("shown_members", [
        "group_name", "ordinal", "id", "membership_type", "target_type", "refresh_credential_name", "server_name",
        "database_name", "pool_name",
    ]);
    for Change { name, after, .. } in changes(&before.registry.target_groups, &after.registry.target_groups) {
        old.push(row![name]);
        let lists = after.into_iter().flat_map(|group| [("Include", &group.include), ("Exclude", &group.exclude)]);
        let members = lists.flat_map(|(membership, members)| members.iter().map(move |member| (membership, member)));
        for (ordinal, (membership, member)) in members.enumerate() {
            let (id, (kind, database, pool)) = (id_of(name, membership, member), describe(member));
            let (credential, server) = (member.refresh_credential.as_deref(), member.server.as_str());
            new.push(row![name, ordinal, id, membership, kind, credential, server, database, pool]);
        }
    }
    old.delete(tx)?;
    new.insert(tx)
}

/// It stays the same while other members come and go.
fn id_of(group: &str, membership: &str, member: &Member) -> Uuid {
    let name = serde_json::to_vec(&(group, membership, member)).expect("our own types have text keys");
    Uuid::new_v5(&Uuid::NAMESPACE_OID, &name)
}

/// Its type, database and pool.
fn describe(member: &Member) -> (&'static str, Option<&str>, Option<&str>) {
    let (kind, database, pool) = match &member.databases {
        Databases::All => ("SqlServer", None, None),
        Databases::Named(name) => ("SqlDatabase", Some(name.as_str()), None),
        Databases::Pool(pool) => ("SqlElasticPool", None, Some(pool.as_str())),
        Databases::Matching(pattern) => ("Pattern", Some(pattern.as_str()), None),
        Databases::Catalogue(catalogue) => return ("Catalogue", Some(&catalogue.database), None),
    };
    (if member.schemas.is_some() { "Schemas" } else { kind }, database, pool)
}
