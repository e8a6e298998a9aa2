//! SQL Server has no read-only transaction. A query runs in one that is rolled back, and fails if it wrote there.

use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::script::{Kind, Script};

use super::connection::Connection;

use super::run::batch;
use crate::task::Recorder;

/// Two deep, so that a stray COMMIT in a procedure commits nothing. After a stray ROLLBACK, the next write opens
/// another transaction.
pub const GUARD: &str = "begin transaction; begin transaction; set implicit_transactions on;";
pub const DEPTH: u32 = 2;

/// Database 2 is tempdb.
const DATABASES_WRITTEN: &str = "
    select count(*) from sys.dm_tran_database_transactions
    where transaction_id = (select transaction_id from sys.dm_tran_current_transaction)
    and database_id <> 2 and database_transaction_log_record_count > 0";

/// The transaction's log knows best. A login that may not see it is judged by the words of its script.
pub async fn check_nothing_written(
    connection: &mut Connection,
    script: &Script,
    recorder: &mut Recorder,
) -> Result<(), Failure> {
    if script.statements().iter().all(|statement| statement.kind == Kind::Inert) {
        return Ok(());
    }
    if connection.transaction_depth().await? != DEPTH {
        return Err(ended());
    }
    let line = match connection.query(DATABASES_WRITTEN).await {
        Ok(count) if count == [["0"]] => return Ok(()),
        Ok(_) => None,
        Err(failure) if connection.is_busy => return Err(failure),
        Err(_) => {
            let Some(write) = script.statements().iter().find(|statement| batch(statement).names_a_write) else {
                let note =
                    "sqlfleet could not read the transaction's log; what a procedure wrote was rolled back unseen";
                recorder.transcript.message(note.to_owned());
                return Ok(());
            };
            Some(write.line)
        }
    };
    let failure = Failure::new(Cause::ReadOnly, "the script wrote in a read-only run, so it was rolled back");
    Err(Failure { line, ..failure }.with_hint("use `sqlfleet exec` to change a database"))
}

pub fn ended() -> Failure {
    Failure::new(Cause::ReadOnly, "the script ended or unbalanced the read-only transaction")
}
