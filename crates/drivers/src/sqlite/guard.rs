//! Keeps a script to its server's folder. SQLite runs inside our own process, with our own rights.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::ffi::SQLITE_ATTACH;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::{FileId, Folder, files};

/// These would reach every other target's connection too.
const PROCESS_WIDE_PRAGMAS: [&str; 4] =
    ["temp_store_directory", "data_store_directory", "hard_heap_limit", "soft_heap_limit"];

/// `VACUUM INTO` attaches its file, so it passes here as well.
pub(super) fn authorize(folder: &Folder, context: AuthContext<'_>) -> Authorization {
    let allowed = match context.action {
        AuthAction::Attach { filename } => may_attach(folder, filename),
        // The file is named by an expression, whose value isn't known yet.
        AuthAction::Unknown { code: SQLITE_ATTACH, .. } => false,
        AuthAction::Pragma { pragma_name, .. } => {
            !PROCESS_WIDE_PRAGMAS.iter().any(|name| name.eq_ignore_ascii_case(pragma_name))
        }
        _ => true,
    };
    if allowed { Authorization::Allow } else { Authorization::Deny }
}

fn may_attach(folder: &Folder, filename: &str) -> bool {
    if matches!(filename, "" | ":memory:") {
        return true;
    }
    let path = Path::new(filename);
    let exists = fs::symlink_metadata(path).is_ok();
    let resolved = if exists { Some(path) } else { path.parent() }.and_then(|path| fs::canonicalize(path).ok());
    let is_job_database = folder.job_database.is_some() && FileId::of(path) == folder.job_database;
    let is_side_file = |path: &Path| files::is_beside_a_database(path, folder.job_database);
    let is_tenants = |resolved: PathBuf| {
        let whole = if exists { resolved } else { resolved.join(path.file_name().unwrap_or_default()) };
        whole.starts_with(&folder.path) && !is_side_file(&whole)
    };
    path.is_absolute() && resolved.is_some_and(is_tenants) && !is_job_database
}
