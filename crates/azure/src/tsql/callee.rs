//! What `EXEC` can call, and which argument goes to which parameter.

use super::bind::folded_without_database;
use super::fault::{Fault, Result};
use crate::procedures::{PROCEDURES, Procedure};

#[derive(Clone, Copy)]
pub enum Callee {
    Jobs(&'static Procedure),
    ExecuteSql,
}

impl Callee {
    pub fn named(written: &[String]) -> Result<Self> {
        let name = folded_without_database(written);
        let found = match &Vec::from_iter(name.iter().map(String::as_str))[..] {
            ["jobs", name] => PROCEDURES.iter().find(|procedure| procedure.name == *name).map(Self::Jobs),
            ["sp_executesql"] | ["sys" | "dbo" | "", "sp_executesql"] => Some(Self::ExecuteSql),
            _ => None,
        };
        found.ok_or_else(|| {
            let advice = match PROCEDURES.iter().find(|known| name.last().is_some_and(|name| name == known.name)) {
                Some(known) => format!("the one of Elastic Jobs is jobs.{}", known.name),
                None => "one that is meant for the targets belongs in a job step's @command".to_owned(),
            };
            Fault::new(2812, format_args!("there is no procedure {}; {advice}", written.join(".")))
        })
    }
}

/// A parameter's name without its `@`, whether it is required, and whether it is an output.
pub type Expected<'a> = (&'a str, bool, bool);
/// An argument's name, whether it has a value, and whether it asks for output.
pub type Offered<'a> = (Option<&'a str>, bool, bool);

pub fn expected_by(procedure: &Procedure) -> Vec<Expected<'static>> {
    procedure.parameters.iter().map(|own| (own.name, own.is_required, own.is_output)).collect()
}

/// For each argument, its parameter's position.
pub fn positions<'a>(
    callee: &str,
    parameters: &[Expected<'_>],
    arguments: impl Iterator<Item = Offered<'a>>,
) -> Result<Vec<usize>> {
    let (mut positions, mut has_values, mut has_names) = (Vec::new(), vec![None; parameters.len()], false);
    for (name, has_value, is_output) in arguments {
        let position = match name {
            Some(name) => parameters
                .iter()
                .position(|(own, ..)| own.eq_ignore_ascii_case(name.strip_prefix('@').unwrap_or(name)))
                .ok_or_else(|| Fault::new(8145, format_args!("{callee} has no parameter {name}")))?,
            None if has_names => return Err(Fault::new(119, "after an argument with a name, all need theirs")),
            None => positions.len(),
        };
        let too_many = || Fault::new(8144, format_args!("{callee} takes at most {} arguments", parameters.len()));
        let (own, _, gives_output) = *parameters.get(position).ok_or_else(too_many)?;
        if has_values[position].replace(has_value).is_some() {
            return Err(Fault::new(8143, format_args!("@{own} is given twice")));
        }
        if is_output && !gives_output {
            return Err(Fault::new(8162, format_args!("@{own} of {callee} is no OUTPUT parameter")));
        }
        has_names |= name.is_some();
        positions.push(position);
    }
    match parameters.iter().zip(has_values).find(|((_, is_required, _), given)| *is_required && *given != Some(true)) {
        Some(((name, ..), _)) => Err(Fault::new(201, format_args!("{callee} expects the parameter @{name}"))),
        None => Ok(positions),
    }
}
