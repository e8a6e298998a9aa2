//! Finds folders and the database files in them.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::Pattern;

use crate::Listed;

const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// The same for every link to one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|metadata| Self { device: metadata.dev(), inode: metadata.ino() })
    }
}

/// The folders that an absolute path with `*` stands for. One that can't be searched is returned with its failure.
pub fn folders(pattern: &str) -> Vec<Result<PathBuf, (PathBuf, Failure)>> {
    let (mut found, mut below_a_star) = (vec![Ok(PathBuf::new())], false);
    for component in Path::new(pattern).iter() {
        let names = Pattern::new(&component.to_string_lossy());
        below_a_star |= names.as_name().is_none();
        let descend = |parent: Result<PathBuf, (PathBuf, Failure)>| match parent {
            Ok(parent) if below_a_star => match subfolders(&parent, &names) {
                Ok(children) => children.into_iter().map(Ok).collect(),
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                Err(error) => vec![Err((parent.join(component), unreadable(&parent, &error)))],
            },
            Ok(parent) => vec![Ok(parent.join(component))],
            Err((parent, failure)) => vec![Err((parent.join(component), failure))],
        };
        found = found.into_iter().flat_map(descend).collect();
    }
    found
}

fn subfolders(parent: &Path, names: &Pattern) -> io::Result<Vec<PathBuf>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        // A broken link may be a folder that isn't mounted, so it stays, to be reported.
        let is_file = || fs::metadata(entry.path()).is_ok_and(|metadata| !metadata.is_dir());
        if names.matches_file(&entry.file_name().to_string_lossy()) && !is_file() {
            children.push(entry.path());
        }
    }
    Ok(children)
}

pub(super) fn list(folder: &Path) -> Result<Vec<Listed>, Failure> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_file =
            entry.file_type()?.is_file() || fs::metadata(entry.path()).map_or(true, |linked| linked.is_file());
        let left_out = match is_file {
            false => Some("not a file"),
            true if SIDE_FILES.iter().any(|suffix| name.ends_with(suffix)) => Some("SQLite side file"),
            true => None,
        };
        Ok(Listed { name, left_out, pool: None })
    };
    fs::read_dir(folder).and_then(|entries| entries.map(describe).collect()).map_err(|error| unreadable(folder, &error))
}

/// Whether it is, or is in, what SQLite or the job database keeps beside a database. Opening one drops this process's
/// locks on it, and making one locks others out.
pub(super) fn is_beside_a_database(path: &Path, job_database: Option<FileId>) -> bool {
    let without = |path: &Path, suffix: &str| FileId::of(Path::new(path.to_str()?.strip_suffix(suffix)?));
    SIDE_FILES.iter().any(|suffix| without(path, suffix).is_some())
        || path.ancestors().take(2).any(|path| without(path, "-agents").is_some_and(|id| Some(id) == job_database))
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Failure {
    let cause = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Cause::MissingDatabase,
        ErrorKind::PermissionDenied => Cause::Permission,
        _ => Cause::Other,
    };
    Failure::new(cause, format!("{} can't be opened: {error}", path.display()))
        .with_hint("check the path, and this user's rights there")
}
