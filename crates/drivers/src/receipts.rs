//! A row that commits together with a target's work or rows, and so tells a later attempt that they are there.

use uuid::Uuid;

pub const TABLE: &str = "sqlfleet_receipts";

/// In words that every engine takes. The key is in order of age, so that old receipts go without a scan.
pub const COLUMNS: &str = "job_database_id char(36) not null, job_execution_create_time bigint not null, \
                           internal_execution_id char(36) not null, job_execution_id char(36) not null, \
                           primary key (job_database_id, job_execution_create_time, internal_execution_id)";

/// The receipts of one execution. Times are seconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Receipts {
    /// Job databases that share a table leave each other's receipts alone.
    pub job_database: Uuid,
    pub execution: Uuid,
    pub create_time: i64,
    /// No execution that was created before this can be run again.
    pub forget_before: i64,
}

impl Receipts {
    pub fn insert(&self, table: &str, ids: &[Uuid]) -> String {
        let Self { job_database, execution, create_time, .. } = self;
        let rows = ids.iter().map(|id| format!("('{job_database}', {create_time}, '{id}', '{execution}')"));
        format!(
            "insert into {table} (job_database_id, job_execution_create_time, internal_execution_id, job_execution_id) \
             values {}",
            Vec::from_iter(rows).join(", ")
        )
    }

    /// Selects those of the ids that have a receipt.
    pub fn select(&self, table: &str, ids: &[Uuid]) -> String {
        format!(
            "select internal_execution_id from {table} where job_database_id = '{}' \
             and job_execution_create_time = {} and internal_execution_id in ('{}')",
            self.job_database,
            self.create_time,
            Vec::from_iter(ids.iter().map(Uuid::to_string)).join("', '")
        )
    }

    pub fn prune(&self, table: &str) -> String {
        format!(
            "delete from {table} where job_database_id = '{}' and job_execution_create_time < {}",
            self.job_database, self.forget_before
        )
    }
}
