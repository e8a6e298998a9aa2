//! Calls procedures, for `EXEC` and for clients.

use super::Machine;
use crate::procedures::Procedure;
use crate::tsql::callee::{Callee, Expected, expected_by, positions};
use crate::tsql::compile::parameters;
use crate::tsql::fault::{Fault, Result};
use crate::tsql::limits;
use crate::tsql::operators::convert;
use crate::tsql::program::Passed;
use crate::tsql::types::Type;
use crate::value::{SqlError, Value};

pub struct Given {
    pub name: Option<String>,
    /// `None` for `DEFAULT`.
    pub value: Option<Value>,
    pub of_type: Type,
    pub is_output: bool,
}

/// For each argument that asked for it: its position, type and value.
pub type Outputs = Vec<(usize, Type, Value)>;

impl Machine<'_, '_> {
    pub(super) fn exec(&mut self, callee: Callee, arguments: &[Passed], status: Option<usize>) -> Result<()> {
        let mut given = Vec::new();
        for Passed { name, value, output } in arguments {
            let of_type = value.as_ref().map_or(Type::Null, |value| value.of_type);
            let value = value.as_ref().map(|value| self.evaluate(value, &[])).transpose()?;
            given.push(Given { name: name.clone(), value, of_type, is_output: output.is_some() });
        }
        let outputs = self.invoke(callee, &given);
        if let Some(slot) = status {
            let code = if outputs.is_ok() { self.session.error_number } else { 1 };
            self.convert_and_assign(slot, Value::Int(code), Type::Int)?;
        }
        for (position, of_type, value) in outputs? {
            self.convert_and_assign(arguments[position].output.expect("it asked for output"), value, of_type)?;
        }
        Ok(())
    }

    /// Afterwards `@@ERROR` is its status.
    pub fn invoke(&mut self, callee: Callee, arguments: &[Given]) -> Result<Outputs> {
        self.session.error_number = 0;
        match callee {
            Callee::Jobs(procedure) => self.procedure(procedure, arguments),
            Callee::ExecuteSql if arguments.is_empty() => Err(Fault::new(201, "sp_executesql expects a statement")),
            Callee::ExecuteSql => self.dynamic(arguments),
        }
    }

    fn procedure(&mut self, procedure: &'static Procedure, arguments: &[Given]) -> Result<Outputs> {
        let types = Vec::from_iter(procedure.parameters.iter().map(|parameter| Type::from(parameter.sql_type)));
        let (positions, mut values) = match_up(procedure.name, &expected_by(procedure), &types, arguments)?;
        self.steps += limits::STEPS_OF_A_CALL;
        let messages = (procedure.run)(self.context.call, &mut values)?;
        self.changed(procedure.name, &messages);
        self.session.row_count = 0;
        let value = |position: usize| (types[position], values[position].clone().unwrap_or(Value::Null));
        Ok(outputs(arguments, 0, &positions, value))
    }

    /// The statement and its list of parameters come before its own arguments.
    fn dynamic(&mut self, arguments: &[Given]) -> Result<Outputs> {
        let text = |position: usize| match arguments.get(position).and_then(|given| given.value.as_ref()) {
            None | Some(Value::Null) => Ok(""),
            Some(Value::Text(text)) => Ok(text.as_str()),
            Some(_) => Err(Fault::new(214, "sp_executesql takes its statement and its parameters as texts")),
        };
        let (statement, list, first) = (text(0)?, text(1)?, 2);
        self.steps += list.len();
        let declared =
            parameters(list).map_err(|fault| Fault { error: SqlError { line: 0, ..fault.error }, ..fault })?;
        let arguments = arguments.get(first..).unwrap_or_default();
        let expected = Vec::from_iter(declared.iter().map(|own| (&own.name[1..], true, own.is_output)));
        let types = Vec::from_iter(declared.iter().map(|own| own.of_type));
        let (positions, values) = match_up("the statement", &expected, &types, arguments)?;
        // What it sets lasts only as long as it does.
        let options = self.session.options.clone();
        let values = self.batch(statement, &declared, values.into_iter().flatten().collect());
        if self.session.options.database != options.database {
            self.context.sink.database(&options.database);
        }
        self.session.options = options;
        values
            .map(|values| outputs(arguments, first, &positions, |position| (types[position], values[position].clone())))
    }
}

/// Returns each argument's position, and each parameter's value.
fn match_up(
    callee: &str,
    expected: &[Expected<'_>],
    types: &[Type],
    arguments: &[Given],
) -> Result<(Vec<usize>, Vec<Option<Value>>)> {
    let offered = arguments.iter().map(|own| (own.name.as_deref(), own.value.is_some(), own.is_output));
    let (positions, mut values) = (positions(callee, expected, offered)?, vec![None; expected.len()]);
    for (argument, &position) in arguments.iter().zip(&positions) {
        let converted = argument.value.clone().map(|value| convert(value, argument.of_type, types[position]));
        let unfit = |fault: Fault| Fault::new(8114, format_args!("@{}: {}", expected[position].0, fault.error.message));
        values[position] = converted.transpose().map_err(unfit)?;
    }
    Ok((positions, values))
}

fn outputs(arguments: &[Given], first: usize, positions: &[usize], of: impl Fn(usize) -> (Type, Value)) -> Outputs {
    let asked = (first..).zip(arguments).zip(positions).filter(|((_, argument), _)| argument.is_output);
    asked
        .map(|((index, _), position)| (index, of(*position)))
        .map(|(index, (own, value))| (index, own, value))
        .collect()
}
