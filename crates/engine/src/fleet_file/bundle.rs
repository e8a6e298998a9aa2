//! A fleet file together with the scripts that it names, so that whoever applies it opens no file.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlfleet_core::masking::Secrets;
use sqlfleet_core::script::MAX_SCRIPT_BYTES;

use super::field::Field;
use super::problems::Problems;
use super::{Invalid, MOST_BYTES, Problem, yaml};
use crate::text_file::{self, TextError};

/// Of all the script files that one fleet file names, each counted once for each step.
pub(super) const MOST_SCRIPT_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    /// What to call it in errors.
    #[serde(default = "unnamed")]
    pub name: String,
    /// YAML or JSON.
    pub text: String,
    /// Where the relative paths of folders and password files start.
    #[serde(default = "root")]
    pub folder: PathBuf,
    /// One for each `file` that a step names.
    #[serde(default)]
    pub scripts: Vec<ScriptFile>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScriptFile {
    /// As the step writes them.
    pub file: String,
    pub encoding: Option<String>,
    pub text: Option<String>,
    /// Why there is no text.
    pub error: Option<String>,
}

fn unnamed() -> String {
    "the fleet file".to_owned()
}

fn root() -> PathBuf {
    "/".into()
}

impl Bundle {
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let name = text_file::name(path);
        let text = text_file::read(path, None, MOST_BYTES).map_err(|error| {
            let mend = if matches!(error, TextError::Malformed { .. }) { "; save it as UTF-8" } else { "" };
            Invalid::new(&name, vec![Problem { line: None, message: format!("{error}{mend}") }])
        })?;
        let folder = text_file::lasting_path(path).and_then(|file| file.parent().map(Path::to_owned));
        let folder = folder.or_else(|| std::env::current_dir().ok()).unwrap_or_else(root);
        let (root, _) = yaml::parse(&text).map_err(|problems| Invalid::new(&name, problems))?;
        let (mut scripts, mut bytes) = (Vec::new(), 0);
        for (file, encoding) in named_scripts(Field::root(&root, &Problems::default())) {
            let too_much =
                || Err(format!("the scripts so far exceed {} MiB; split the fleet file", MOST_SCRIPT_BYTES >> 20));
            let read = if bytes > MOST_SCRIPT_BYTES {
                too_much()
            } else {
                read_script(&folder.join(&file), encoding.as_deref())
            };
            bytes += read.as_ref().map_or(0, String::len);
            scripts.push(ScriptFile { file, encoding, error: read.as_ref().err().cloned(), text: read.ok() });
        }
        Ok(Self { name, text, folder, scripts })
    }
}

/// What is wrong with the file is left for the reader to say.
fn named_scripts(root: Field<'_>) -> std::collections::BTreeSet<(String, Option<String>)> {
    fn child<'a>(parent: Field<'a>, key: &str) -> Option<Field<'a>> {
        parent.entries()?.into_iter().find(|entry| entry.key == key)
    }
    let jobs = child(root, "jobs").and_then(Field::entries).unwrap_or_default();
    let steps = jobs.into_iter().filter_map(|job| child(job, "steps")?.list()).flatten();
    let text = |step, key| Some(child(step, key)?.text()?.to_owned());
    steps.filter_map(|step| Some((text(step, "file")?, text(step, "encoding")))).collect()
}

fn read_script(path: &Path, encoding: Option<&str>) -> Result<String, String> {
    text_file::read(path, encoding, MAX_SCRIPT_BYTES).map_err(|error| {
        let is_malformed = matches!(error, TextError::Malformed { .. });
        let mend = if is_malformed { "; name its encoding, as in `encoding: windows-1252`" } else { "" };
        // SQL under the wrong key may hold a password.
        format!("{}: {error}{mend}", Secrets::default().mask_script(&path.to_string_lossy()))
    })
}
