//! Credentials and the master key, and the refusal of every other definition or write.

use super::Compiler;
use crate::tsql::fault::{Fault, Result};
use crate::tsql::parse::{Kind, Parser};
use crate::tsql::program::{Action, Credential};

const FOR_TARGETS: &str = "create alter drop grant deny revoke insert update delete merge truncate backup restore dbcc";

impl Compiler<'_> {
    pub(super) fn definition(&mut self) -> Result<Action> {
        let parser = &mut self.parser;
        let is_new = parser.sees("create");
        if parser.accept("create database scoped credential") || parser.accept("alter database scoped credential") {
            let (name, identity) = (parser.name()?, text_after(parser, "with identity =")?);
            let secret = parser.after(",", |parser| text_after(parser, "secret ="))?;
            Ok(Action::Credential(Credential::Put { name, is_new, identity, secret }))
        } else if parser.accept("drop database scoped credential") {
            Ok(Action::Credential(Credential::Drop(parser.name()?)))
        } else if parser.accept("create master key") {
            if parser.sees("encryption") {
                text_after(parser, "encryption by password =")?;
            }
            Ok(Action::MasterKey)
        } else {
            Err(refusal(parser))
        }
    }
}

fn text_after(parser: &mut Parser<'_>, words: &str) -> Result<String> {
    parser.expect(words)?;
    let (text, next) = (parser.take(), parser.peek());
    // What was found is not repeated, as it may be a password, or the rest of one with a quote in it.
    let runs_on = next.kind != Kind::End && text.touches(&next) && !next.is_one_of(", ;");
    if text.kind != Kind::String || runs_on {
        let why = format_args!("{} takes a text in single quotes, with each quote in it doubled", words.to_uppercase());
        return Err(Fault::syntax(why).at(text.line));
    }
    Ok(text.content())
}

fn refusal(parser: &Parser<'_>) -> Fault {
    let (first, second) = (parser.peek(), parser.ahead(1));
    let has_object = first.is_one_of("create alter drop") && second.kind == Kind::Word;
    let words =
        if has_object { format!("{} {}", first.text, second.text) } else { first.text.to_owned() }.to_uppercase();
    if first.is_one_of(FOR_TARGETS) {
        Fault::unsupported(format_args!(
            "{words} does not run in the job database, which only the procedures change. If it is meant for the \
             targets, run it there with `sqlfleet exec`, or put it in a job step's @command"
        ))
    } else if first.is("go") {
        Fault::syntax("GO is the client's word between batches, and stands alone on its line")
    } else if first.is("save") {
        Fault::unsupported("SAVE TRANSACTION is not supported, as nothing here can be rolled back")
    } else {
        parser.unexpected("a supported statement")
    }
}
