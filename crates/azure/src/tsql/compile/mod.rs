//! From a batch's text to its program. All that is unsupported is refused here, before any of the batch runs.

mod calls;
mod definitions;
mod flow;
mod options;

use std::collections::HashMap;

use sqlfleet_core::definitions::folded;

use super::bind::Binder;
use super::fault::{Fault, Result};
use super::parse::{Kind, Parser};
use super::program::{Action, CursorStep, Instruction, Label, Program, TransactionStep};
use super::tree::Node;
use super::types::{TEXT, Type};
pub use calls::{Declared, parameters};

struct Compiler<'a> {
    parser: Parser<'a>,
    binder: Binder,
    instructions: Vec<Instruction>,
    labels: Vec<Option<usize>>,
    /// The labels of `GOTO`, each with the line that first names it.
    named_labels: HashMap<String, (Label, u32)>,
    /// For `CONTINUE` and `BREAK`.
    innermost_loop: Option<(Label, Label)>,
    guarded_by: Option<Label>,
    handles: Option<Label>,
}

/// `quotes_text` is `SET QUOTED_IDENTIFIER OFF`, which holds from where it is written.
pub fn compile(batch: &str, parameters: &[Declared], quotes_text: &mut bool) -> Result<Program> {
    let mut compiler = Compiler {
        parser: Parser::new(batch)?,
        binder: Binder::default(),
        instructions: Vec::new(),
        labels: Vec::new(),
        named_labels: HashMap::new(),
        innermost_loop: None,
        guarded_by: None,
        handles: None,
    };
    compiler.parser.quotes_text = *quotes_text;
    for parameter in parameters {
        compiler.binder.declare(&parameter.name, parameter.of_type)?;
    }
    while compiler.parser.peek().kind != Kind::End {
        compiler.statement()?;
    }
    *quotes_text = compiler.parser.quotes_text;
    let labels = compiler.placed_labels()?;
    Ok(Program { instructions: compiler.instructions, variables: compiler.binder.variables, labels })
}

impl Compiler<'_> {
    fn statement(&mut self) -> Result<()> {
        let line = self.parser.peek().line;
        if !self.flow(line).map_err(|fault| fault.at(line))? {
            self.simple_statement(line).map_err(|fault| fault.at(line))?;
        }
        while self.parser.accept(";") {}
        Ok(())
    }

    fn emit(&mut self, line: u32, action: Action) {
        self.instructions.push(Instruction { action, line, guarded_by: self.guarded_by, handles: self.handles });
    }

    fn simple_statement(&mut self, line: u32) -> Result<()> {
        let parser = &mut self.parser;
        let action = if parser.sees(";") {
            return Ok(());
        } else if parser.sees("select") || parser.sees("with") {
            Action::Select(Box::new(self.binder.statement(parser.query_statement()?)?))
        } else if parser.accept("declare") {
            return if parser.peek().kind == Kind::Variable { self.declare() } else { self.declare_cursor(line) };
        } else if parser.accept("set") {
            if parser.peek().kind == Kind::Variable { self.assignment()? } else { self.option()? }
        } else if parser.accept("print") {
            Action::Print(self.value(TEXT)?)
        } else if parser.accept_one_of("exec execute") {
            self.exec()?
        } else if parser.accept("raiserror") {
            self.raise()?
        } else if parser.accept("throw") {
            self.throw()?
        } else if parser.sees("waitfor delay") || parser.sees("waitfor time") {
            let is_delay = parser.accept("waitfor delay") || !parser.accept("waitfor time");
            Action::Wait { time: self.binder.value(&parser.signed()?)?, is_delay }
        } else if parser.accept("use") {
            Action::Use(parser.name()?)
        } else if parser.peek().is_one_of("begin commit rollback") {
            self.transaction()?
        } else if parser.peek().is_one_of("open fetch close deallocate") && !parser.sees("open master") {
            self.cursor()?
        } else if parser.is_at_start() && parser.peek().is_name() {
            // A batch's first statement may leave out EXEC.
            self.call(None)?
        } else {
            self.definition()?
        };
        self.emit(line, action);
        Ok(())
    }

    fn value(&mut self, to: Type) -> Result<Node> {
        self.binder.value_as(&self.parser.expression()?, to)
    }

    fn variable(&mut self) -> Result<usize> {
        self.binder.slot(self.parser.expect_kind(Kind::Variable, "a variable")?.text)
    }

    fn declare(&mut self) -> Result<()> {
        loop {
            let name = self.parser.expect_kind(Kind::Variable, "a variable")?;
            self.parser.accept("as");
            let of_type = self.parser.type_name(1)?;
            let value = self.parser.accept("=").then(|| self.value(of_type)).transpose()?;
            let variable = self.binder.declare(name.text, of_type).map_err(|fault| fault.at(name.line))?;
            if let Some(value) = value {
                self.emit(name.line, Action::Assign { variable, value });
            }
            if !self.parser.accept(",") {
                return Ok(());
            }
        }
    }

    fn assignment(&mut self) -> Result<Action> {
        let (name, value) = self.parser.assignment()?;
        let variable = self.binder.slot(&name)?;
        Ok(Action::Assign { variable, value: self.binder.value_as(&value, self.binder.variables[variable])? })
    }

    fn raise(&mut self) -> Result<Action> {
        let arguments = self.parser.in_parentheses(|parser| parser.list(Parser::sum))?;
        let nodes: Vec<_> = arguments.iter().map(|argument| self.binder.value(argument)).collect::<Result<_>>()?;
        match &nodes[..] {
            [message, severity, state, ..]
                if message.of_type.is_text() && severity.of_type.is_whole() && state.of_type.is_whole() => {}
            _ => return Err(Fault::unsupported("RAISERROR takes a text, a severity and a state")),
        }
        self.parser.refuse("with log", "")?;
        self.parser.accept("with nowait");
        Ok(Action::Raise(nodes))
    }

    fn throw(&mut self) -> Result<Action> {
        if !matches!(self.parser.peek().kind, Kind::Number | Kind::Variable) {
            let outside = || Fault::new(10_704, "outside CATCH, THROW takes a number, a message and a state");
            return self.handles.map(|_| Action::Throw(Vec::new())).ok_or_else(outside);
        }
        let mut nodes = vec![self.value(Type::Int)?];
        for of_type in [TEXT, Type::TinyInt] {
            self.parser.expect(",")?;
            nodes.push(self.value(of_type)?);
        }
        Ok(Action::Throw(nodes))
    }

    fn transaction(&mut self) -> Result<Action> {
        let step = match self.parser.take() {
            word if word.is("begin") => TransactionStep::Begin,
            word if word.is("commit") => TransactionStep::Commit,
            _ => TransactionStep::Rollback,
        };
        if !self.parser.accept_one_of("tran transaction") {
            self.parser.accept("work");
        } else if self.parser.peek().is_name() && !self.parser.ahead(1).is(":") {
            // With no savepoints, a name changes nothing.
            self.parser.take();
        }
        Ok(Action::Transaction(step))
    }

    fn declare_cursor(&mut self, line: u32) -> Result<()> {
        let (name, mut is_local) = (folded(&self.parser.name()?), false);
        self.parser.accept("insensitive");
        self.parser.expect("cursor")?;
        while self.parser.peek().is_one_of("local global forward_only static fast_forward read_only") {
            is_local |= self.parser.take().is("local");
        }
        self.parser.expect("for")?;
        let query = Box::new(self.binder.statement(self.parser.query_statement()?)?);
        self.parser.accept("for read only");
        if !query.targets.is_empty() {
            return Err(Fault::syntax("a cursor's query can't assign to a variable"));
        }
        self.emit(line, Action::Cursor(name, CursorStep::Declare { query, is_local }));
        Ok(())
    }

    fn cursor(&mut self) -> Result<Action> {
        let word = self.parser.take();
        if word.is("fetch") && !self.parser.accept("next from") {
            self.parser.accept("from");
        }
        let name = folded(&self.parser.name()?);
        let step = match word.text.to_ascii_lowercase().as_str() {
            "open" => CursorStep::Open,
            "close" => CursorStep::Close,
            "deallocate" => CursorStep::Deallocate,
            _ => {
                self.parser.expect("into")?;
                let mut variables = vec![self.variable()?];
                while self.parser.accept(",") {
                    variables.push(self.variable()?);
                }
                CursorStep::Fetch(variables)
            }
        };
        Ok(Action::Cursor(name, step))
    }
}
