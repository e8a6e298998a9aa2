//! One definition at a time, for an editor that must not overwrite what it has not seen.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlfleet_core::access::Caller;
use sqlfleet_core::definitions::{Definitions, JobStep, StoredScript, folded};

use super::yaml::{self, Node, Value};
use super::{ApplyError, Document, FleetFile, Invalid, Kind, apply, export};
use crate::Service;

/// A section of the fleet file.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Editable {
    Jobs,
    TargetGroups,
}

/// A definition as it was read.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Seen {
    pub section: Editable,
    pub name: String,
    /// `null` for one that is to be new.
    pub fingerprint: Option<String>,
}

impl Editable {
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Jobs => Kind::Job,
            Self::TargetGroups => Kind::TargetGroup,
        }
    }

    /// With its name as it is spelled there.
    pub(crate) fn find(self, all: &Definitions, name: &str) -> Option<(String, Document)> {
        let (groups, name) = (&all.registry.target_groups, folded(name));
        let is_it = |saved: &&String| folded(saved) == name;
        match self {
            Self::Jobs => all.jobs.keys().find(is_it).map(|it| (it.clone(), export::job(&all.jobs[it]))),
            Self::TargetGroups => groups.keys().find(is_it).map(|it| (it.clone(), export::group(&groups[it]))),
        }
    }
}

impl Seen {
    /// Returns what has happened to it since.
    pub(super) fn check(&self, saved: &Definitions) -> Result<(), String> {
        let now = self.section.find(saved, &self.name).map(|(_, document)| fingerprint(&document));
        let what = match (&self.fingerprint, &now) {
            (seen, now) if seen == now => return Ok(()),
            (None, _) => "exists already",
            (_, None) => "has been deleted since it was read",
            _ => "has been changed since it was read",
        };
        Err(format!("{} {} {what}", self.section.kind(), self.name))
    }
}

impl FleetFile {
    pub(crate) fn based_on(self, based_on: Vec<Seen>) -> Self {
        Self { based_on, ..self }
    }
}

impl Service {
    /// Lets this service's own fleet know what is saved, but with one group as the file has it. Returns that group.
    pub(crate) fn suppose_group(
        &self,
        file: &FleetFile,
        name: &str,
        caller: &Caller,
    ) -> Result<Option<(String, Document)>, ApplyError> {
        let saved = self.store.saved()?;
        let mut wanted = self.allowed_draft(file, &saved, false, caller)?.definitions;
        let (group, mut registry) = (Editable::TargetGroups.find(&wanted, name), saved.definitions.registry);
        registry
            .target_groups
            .extend(group.iter().filter_map(|(name, _)| wanted.registry.target_groups.remove_entry(name)));
        self.fleet.adopt(registry);
        Ok(group)
    }
}

impl Document {
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        match yaml::parse(text) {
            Ok((root, problems)) if problems.is_empty() => Ok(Self::of_node(&root)),
            Ok((_, problems)) | Err(problems) => Err(Invalid::new("the text", problems)),
        }
    }

    /// Text becomes a flag or a number only where that is written back, also by a browser, as the same text.
    fn of_node(node: &Node) -> Self {
        match &node.value {
            Value::Null => Self::of(()),
            Value::Text(text) => match (text.parse::<bool>(), text.parse::<u32>()) {
                (Ok(flag), _) => Self::of(flag),
                (_, Ok(number)) if number.to_string() == **text => Self::of(number),
                _ => Self::of(&**text),
            },
            Value::List(items) => Self::List(items.iter().map(Self::of_node).collect()),
            Value::Map(entries) => {
                Self::Map(entries.iter().map(|entry| (entry.key.to_string(), Self::of_node(&entry.node))).collect())
            }
        }
    }
}

/// Of the exported form, so it tells nothing of a secret.
pub(crate) fn fingerprint(document: &Document) -> String {
    hex::encode(Sha256::digest(document.yaml()))
}

pub(crate) fn difference_of_steps(before: &[(JobStep, StoredScript)], after: &[(JobStep, StoredScript)]) -> String {
    let [before, after] = [before, after].map(|steps| export::steps(steps).unless_empty().map(|it| it.yaml()));
    apply::diff(&before.unwrap_or_default(), &after.unwrap_or_default())
}
