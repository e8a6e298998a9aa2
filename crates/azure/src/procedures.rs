//! The `jobs.sp_*` procedures, and database scoped credentials.

use sqlfleet_engine::operations::{Call, Problem};

use crate::value::{SqlType, Value};

pub struct Procedure {
    /// Without its schema, in lower case.
    pub name: &'static str,
    /// In positional order.
    pub parameters: &'static [Parameter],
    /// Takes one value for each parameter, of its type, or `None` where the caller gave none or `DEFAULT`. It writes
    /// OUTPUT values there, and returns messages for the user.
    pub run: fn(&Call<'_>, &mut [Option<Value>]) -> Result<Vec<String>, Problem>,
}

pub struct Parameter {
    /// Without the `@`.
    pub name: &'static str,
    pub sql_type: SqlType,
    pub is_required: bool,
    pub is_output: bool,
}

pub const PROCEDURES: &[Procedure] = &[];

pub enum CredentialStatement {
    Create { name: String, identity: String, secret: Option<String> },
    Alter { name: String, identity: String, secret: Option<String> },
    Drop { name: String },
}

/// Returns messages for the user.
pub fn credential(_call: &Call<'_>, _statement: CredentialStatement) -> Result<Vec<String>, Problem> {
    todo!()
}
