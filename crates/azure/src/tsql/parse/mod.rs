//! Reads expressions, queries and types. Statements are read by `compile`, with the same [`Parser`].

mod expression;
mod lexer;
mod query;
pub mod syntax;
mod type_name;

use super::fault::{Fault, Result};
use super::limits;
pub use lexer::{Kind, Token};

/// Statements need no semicolons, so only these words keep the next one from being read as an alias. They are T-SQL's
/// reserved words, and a few that would surprise as aliases.
const RESERVED: &str = "add all alter and any as asc authorization backup begin between break browse bulk by cascade \
    case check checkpoint close clustered coalesce collate column commit compute constraint contains continue convert \
    create cross current current_timestamp current_user cursor database dbcc deallocate declare default delete deny \
    desc distinct distributed drop else end escape except exec execute exists exit external fetch for foreign from \
    full function go goto grant group having holdlock identity if in index inner insert intersect into is join key \
    kill left like limit merge not null nullif of off offset on open openquery openrowset option or order outer over \
    percent pivot primary print proc procedure public raiserror read reconfigure references restore return revert \
    revoke right rollback rowcount save schema select session_user set setuser shutdown some system_user table \
    tablesample then throw to top tran transaction trigger truncate try_convert union unique unpivot update use user \
    values view waitfor when where while with";

pub struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
    nesting: usize,
    /// Under `SET QUOTED_IDENTIFIER OFF`, what is in double quotes is a text.
    pub quotes_text: bool,
}

impl Token<'_> {
    pub fn is_one_of(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.is(word))
    }

    /// Whether nothing stands between the two in the batch.
    pub fn touches(&self, next: &Token<'_>) -> bool {
        self.text.as_bytes().as_ptr_range().end == next.text.as_ptr()
    }

    pub fn is_name(&self) -> bool {
        self.kind == Kind::QuotedName || (self.kind == Kind::Word && !self.is_one_of(RESERVED))
    }
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        Ok(Self { tokens: lexer::tokens(text)?, position: 0, nesting: 0, quotes_text: false })
    }

    pub fn ahead(&self, count: usize) -> Token<'a> {
        let token = self.tokens[(self.position + count).min(self.tokens.len() - 1)];
        if self.quotes_text && token.text.starts_with('"') { Token { kind: Kind::String, ..token } } else { token }
    }

    pub fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub fn take(&mut self) -> Token<'a> {
        let token = self.peek();
        self.position += 1;
        token
    }

    pub fn is_at_start(&self) -> bool {
        self.position == 0
    }

    /// Whether these keywords and symbols come next, in a row.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(index, word)| self.ahead(index).is(word))
    }

    /// Takes them if they do.
    pub fn accept(&mut self, words: &str) -> bool {
        let is_there = self.sees(words);
        if is_there {
            self.position += words.split(' ').count();
        }
        is_there
    }

    pub fn accept_one_of(&mut self, words: &str) -> bool {
        words.split(' ').any(|word| self.accept(word))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.accept(words) { Ok(()) } else { Err(self.unexpected(&format!("`{}`", words.to_ascii_uppercase()))) }
    }

    pub fn expect_kind(&mut self, kind: Kind, what: &str) -> Result<Token<'a>> {
        if self.peek().kind == kind { Ok(self.take()) } else { Err(self.unexpected(what)) }
    }

    pub fn unexpected(&self, expected: &str) -> Fault {
        let token = self.peek();
        let found = match token.kind {
            Kind::End => "the end of the batch".to_owned(),
            // It may be a secret.
            Kind::String => "a string".to_owned(),
            Kind::QuotedName if token.text.starts_with('"') => "a name in double quotes".to_owned(),
            _ => format!("`{}`", token.text),
        };
        Fault::syntax(format_args!("incorrect syntax: expected {expected}, and found {found}")).at(token.line)
    }

    /// Fails if these words come next.
    pub fn refuse(&self, words: &str, advice: &str) -> Result<()> {
        if !self.sees(words) {
            return Ok(());
        }
        let (words, separator) = (words.to_ascii_uppercase(), if advice.is_empty() { "" } else { "; " });
        Err(Fault::unsupported(format_args!("{words} is not supported here{separator}{advice}")).at(self.peek().line))
    }

    pub fn name(&mut self) -> Result<String> {
        if self.peek().is_name() { Ok(self.take().content()) } else { Err(self.unexpected("a name")) }
    }

    /// Such as `jobs.job_executions`. It stops before `.*`.
    pub fn dotted_name(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.name()?];
        while !self.sees(". *") && self.accept(".") {
            parts.push(if self.sees(".") { String::new() } else { self.name()? });
        }
        Ok(parts)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `read`, if these words come next.
    pub fn after<T>(&mut self, words: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.accept(words).then(|| read(self)).transpose()
    }

    pub fn in_parentheses<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inner = self.nested(read)?;
        self.expect(")").map(|()| inner)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.enter()?;
        read(self).inspect(|_| self.leave())
    }

    /// Whatever calls itself goes through here, which bounds the stack.
    pub fn enter(&mut self) -> Result<()> {
        self.nesting += 1;
        if self.nesting > limits::NESTING {
            let why = format_args!("this is nested more than {} deep; flatten it", limits::NESTING);
            return Err(Fault::limit(why).at(self.peek().line));
        }
        Ok(())
    }

    pub fn leave(&mut self) {
        self.nesting -= 1;
    }
}
