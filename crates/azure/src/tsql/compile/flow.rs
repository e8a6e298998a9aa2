//! Blocks, branches, loops and `TRY`, which all become jumps.

use sqlfleet_core::definitions::folded;

use super::Compiler;
use crate::tsql::fault::{Fault, Result};
use crate::tsql::parse::Kind;
use crate::tsql::program::{Action, Label};

impl Compiler<'_> {
    /// Returns whether the next statement was one of these.
    pub(super) fn flow(&mut self, line: u32) -> Result<bool> {
        let parser = &mut self.parser;
        if parser.accept("if") {
            self.branches(line)?;
        } else if parser.accept("while") {
            self.repeat(line)?;
        } else if parser.accept("begin try") {
            self.guard(line)?;
        } else if !parser.ahead(1).is_one_of("tran transaction") && parser.accept("begin") {
            parser.refuse("distributed", "")?;
            self.block("end")?;
        } else if parser.peek().is_one_of("break continue") {
            let (start, end) = self.innermost_loop.ok_or_else(|| Fault::new(135, "this is not inside WHILE"))?;
            let label = if parser.take().is("break") { end } else { start };
            self.emit(line, Action::Jump(label));
        } else if parser.accept("goto") {
            let label = self.named_label(line)?;
            self.emit(line, Action::Jump(label));
        } else if parser.peek().is_name() && parser.ahead(1).is(":") {
            let label = self.named_label(line)?;
            if self.labels[label].is_some() || self.guarded_by.or(self.handles).is_some() {
                return Err(Fault::new(132, "a label stands once in its batch, and outside TRY and CATCH"));
            }
            self.parser.take();
            self.place(label);
        } else if parser.accept("return") {
            self.emit(line, Action::Return);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub(super) fn placed_labels(&self) -> Result<Vec<usize>> {
        let missing = self.named_labels.iter().filter(|(_, (label, _))| self.labels[*label].is_none());
        match missing.min_by_key(|(_, place)| **place) {
            Some((name, (_, line))) => Err(Fault::new(133, format_args!("there is no label {name}")).at(*line)),
            None => Ok(self.labels.iter().map(|place| place.expect("each block places its labels")).collect()),
        }
    }

    fn label(&mut self) -> Label {
        self.labels.push(None);
        self.labels.len() - 1
    }

    fn named_label(&mut self, line: u32) -> Result<Label> {
        let name = folded(&self.parser.name()?);
        if let Some((label, _)) = self.named_labels.get(&name) {
            return Ok(*label);
        }
        let label = self.label();
        self.named_labels.insert(name, (label, line));
        Ok(label)
    }

    fn place(&mut self, label: Label) {
        self.labels[label] = Some(self.instructions.len());
    }

    /// One statement, if the condition holds.
    fn conditional(&mut self, line: u32, otherwise: Label, end: Label) -> Result<()> {
        let condition = self.binder.condition(&self.parser.expression()?)?;
        self.emit(line, Action::Test { condition, otherwise, end });
        self.body()
    }

    fn body(&mut self) -> Result<()> {
        // With nothing to govern, IF would seem to govern the statement after it.
        if self.parser.sees(";") || self.parser.ahead(1).is(":") {
            return Err(self.parser.unexpected("a statement"));
        }
        self.parser.enter()?;
        self.statement().inspect(|()| self.parser.leave())
    }

    /// A chain of `ELSE IF` counts as no nesting.
    fn branches(&mut self, mut line: u32) -> Result<()> {
        let end = self.label();
        loop {
            let otherwise = self.label();
            self.conditional(line, otherwise, end)?;
            self.emit(line, Action::Jump(end));
            self.place(otherwise);
            line = self.parser.ahead(1).line;
            if !self.parser.accept("else if") {
                break;
            }
        }
        if self.parser.accept("else") {
            self.body()?;
        }
        self.place(end);
        Ok(())
    }

    fn repeat(&mut self, line: u32) -> Result<()> {
        let (start, end) = (self.label(), self.label());
        let outer = self.innermost_loop.replace((start, end));
        self.place(start);
        self.conditional(line, end, end)?;
        self.emit(line, Action::Jump(start));
        self.place(end);
        self.innermost_loop = outer;
        Ok(())
    }

    fn guard(&mut self, line: u32) -> Result<()> {
        let (catch, end) = (self.label(), self.label());
        let outer = self.guarded_by.replace(catch);
        self.block("end try")?;
        self.guarded_by = outer;
        self.emit(line, Action::Jump(end));
        self.place(catch);
        self.parser.accept(";");
        self.parser.expect("begin catch")?;
        let outer = self.handles.replace(catch);
        self.block("end catch")?;
        self.handles = outer;
        self.place(end);
        Ok(())
    }

    fn block(&mut self, closing: &str) -> Result<()> {
        self.parser.enter()?;
        while !self.parser.sees("end") && self.parser.peek().kind != Kind::End {
            self.statement()?;
        }
        self.parser.leave();
        self.parser.expect(closing)
    }
}
