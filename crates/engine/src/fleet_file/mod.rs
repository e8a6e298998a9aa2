//! The fleet file: reading it, applying it, and writing it back.
//!
//! Applying has these stages, and only the last one writes:
//!
//! 1. `yaml` makes a tree that knows its lines.
//! 2. `read` lays the tree over what is saved, and resolves names. It goes on after an error, to find them all.
//! 3. `checks` tests what depends on several definitions, saved ones included.
//! 4. `secrets` encrypts the passwords.
//! 5. `apply` describes the changes and saves them.
//!
//! A new key goes into `read`, `export`, `schema/fleet.json` and `docs/fleet-file.md`.

mod apply;
mod checks;
mod document;
mod export;
mod field;
mod login_checks;
mod problems;
mod read;
mod secrets;
mod yaml;

use std::path::{Path, PathBuf};

pub use apply::{Action, Applied, ApplyError, ApplyOptions, Difference};
pub use document::Document;
pub use export::steps as steps_document;
pub use problems::{Invalid, Problem};

use crate::text_file::{self, TextError};

const MOST_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Credential,
    #[strum(to_string = "private endpoint")]
    PrivateEndpoint,
    Server,
    #[strum(to_string = "target group")]
    TargetGroup,
    Job,
}

/// A file that is well-formed YAML. What it says is checked when it is applied.
pub struct FleetFile {
    name: String,
    /// Where its relative paths start.
    folder: PathBuf,
    root: yaml::Node,
    /// Those that did not stop the parsing.
    problems: Vec<Problem>,
}

impl FleetFile {
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let name = text_file::name(path);
        let invalid = |problems| Invalid::new(&name, problems);
        let text = text_file::read(path, None, MOST_BYTES).map_err(|error| {
            let mend = if matches!(error, TextError::Malformed { .. }) { "; save it as UTF-8" } else { "" };
            invalid(vec![Problem { line: None, message: format!("{error}{mend}") }])
        })?;
        let (root, problems) = yaml::parse(&text).map_err(invalid)?;
        let folder = text_file::lasting_path(path).and_then(|file| file.parent().map(Path::to_owned));
        let folder = folder.or_else(|| std::env::current_dir().ok()).unwrap_or_default();
        Ok(Self { name, folder, root, problems })
    }
}
