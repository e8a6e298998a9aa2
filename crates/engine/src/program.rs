//! A step made ready to run: its script checked and split for each engine, and its passwords set aside.

use std::collections::BTreeMap;
use std::sync::Arc;

use sqlfleet_core::Engine;
use sqlfleet_core::masking::Secrets;
use sqlfleet_core::script::{Rules, Script, ScriptError, Variables};
use sqlfleet_core::step::{Mode, Step};

pub struct Program {
    /// As it is stored, so without its passwords.
    pub(crate) step: Step,
    pub(crate) masked_script: String,
    pub(crate) secrets: Secrets,
    pub(crate) variables: Variables,
    pub(crate) scripts: BTreeMap<Engine, Script>,
    /// Known after [`Self::prepare_output`].
    pub(crate) output_exists: bool,
}

impl Program {
    /// Refuses whatever can be known to be wrong before a target is touched.
    pub fn new(
        mut step: Step,
        script: Arc<str>,
        engines: impl IntoIterator<Item = Engine>,
    ) -> Result<Self, ScriptError> {
        let given = step.variables.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
        let variables = Variables::new(given)?;
        let rules = Rules {
            read_only: step.mode == Mode::ReadOnly,
            allow_use: step.allow_use,
            exactly_once: step.mode == Mode::ExactlyOnce,
        };
        let mut scripts = BTreeMap::new();
        for engine in engines {
            if let std::collections::btree_map::Entry::Vacant(entry) = scripts.entry(engine) {
                entry.insert(Script::compile(script.clone(), engine, rules, &variables)?);
            }
        }
        let mut secrets = Secrets::default();
        let masked_script = secrets.mask_script(&script).into_owned();
        step.source.masked = masked_script != *script;
        for (name, value) in &mut step.variables {
            if secrets.variables.iter().any(|secret| secret.eq_ignore_ascii_case(name)) {
                secrets.add(&value.take().unwrap_or_default());
            }
        }
        Ok(Self { step, masked_script, secrets, variables, scripts, output_exists: false })
    }

    pub fn step(&self) -> &Step {
        &self.step
    }
}
