//! `EXEC`, and the list of parameters that `sp_executesql` takes.

use super::Compiler;
use crate::tsql::callee::{Callee, expected_by, positions};
use crate::tsql::fault::{Fault, Result};
use crate::tsql::limits;
use crate::tsql::parse::{Kind, Parser};
use crate::tsql::program::{Action, Passed};
use crate::tsql::tree::{Node, Op};
use crate::tsql::types::{TEXT, Type};
use crate::value::Value;

pub struct Declared {
    /// With its `@`.
    pub name: String,
    pub of_type: Type,
    pub is_output: bool,
}

/// Such as `@id int, @name nvarchar(128) OUTPUT`.
pub fn parameters(text: &str) -> Result<Vec<Declared>> {
    let mut parser = Parser::new(text)?;
    if parser.peek().kind == Kind::End {
        return Ok(Vec::new());
    }
    let declared = parser.list(|parser| {
        let name = parser.expect_kind(Kind::Variable, "a parameter")?.content();
        parser.accept("as");
        Ok(Declared { name, of_type: parser.type_name(1)?, is_output: parser.accept_one_of("output out") })
    })?;
    if declared.len() > limits::PARAMETERS {
        return Err(Fault::limit(format_args!("a statement has at most {} parameters", limits::PARAMETERS)));
    }
    parser.expect_kind(Kind::End, "a comma").map(|_| declared)
}

impl Compiler<'_> {
    pub(super) fn exec(&mut self) -> Result<Action> {
        self.parser.refuse("as", "the token decides what a session may do")?;
        if self.parser.sees("(") {
            let text = self.binder.value_as(&self.parser.in_parentheses(Parser::sum)?, TEXT)?;
            let arguments = vec![Passed { name: None, value: Some(text), output: None }];
            return Ok(Action::Call { callee: Callee::ExecuteSql, arguments, status: None });
        }
        if self.parser.peek().kind != Kind::Variable {
            return self.call(None);
        }
        let status = self.variable()?;
        if !self.parser.accept("=") {
            return Err(Fault::unsupported("a procedure's name can't be in a variable; EXEC (@text) runs a text"));
        }
        self.call(Some(status))
    }

    pub(super) fn call(&mut self, status: Option<usize>) -> Result<Action> {
        let (callee, mut arguments) = (Callee::named(&self.parser.dotted_name()?)?, Vec::new());
        let next = self.parser.peek();
        let has_arguments = matches!(next.kind, Kind::Variable | Kind::String | Kind::Number)
            || next.is_one_of("null default - +")
            || (next.is_name() && !self.parser.ahead(1).is(":"));
        while has_arguments && (arguments.is_empty() || self.parser.accept(",")) {
            let line = self.parser.peek().line;
            arguments.push(self.argument().map_err(|fault| fault.at(line))?);
        }
        if let Callee::Jobs(procedure) = callee {
            let offered = arguments.iter().map(|own| (own.name.as_deref(), own.value.is_some(), own.output.is_some()));
            positions(procedure.name, &expected_by(procedure), offered)?;
        }
        Ok(Action::Call { callee, arguments, status })
    }

    fn argument(&mut self) -> Result<Passed> {
        let parser = &mut self.parser;
        let is_named = parser.peek().kind == Kind::Variable && parser.ahead(1).is("=");
        let name = is_named.then(|| (parser.take().content(), parser.take()).0);
        let value = if parser.accept("default") {
            None
        } else if parser.peek().is_name() && !parser.ahead(1).is("(") {
            // A word stands for its text.
            Some(Node::constant(Value::Text(parser.take().content())))
        } else {
            Some(self.binder.value(&parser.signed()?)?)
        };
        if parser.peek().is_one_of("+ - * / %") {
            return Err(Fault::syntax("an argument is a constant or a variable; SET a variable to this first"));
        }
        let output = match (parser.accept_one_of("output out"), &value) {
            (false, _) => None,
            (true, Some(Node { op: Op::Variable(slot), .. })) => Some(*slot),
            (true, _) => return Err(Fault::new(179, "OUTPUT follows a variable")),
        };
        Ok(Passed { name, value, output })
    }
}
