//! From a batch's text to its tokens.

use crate::tsql::fault::{Fault, Result};
use crate::tsql::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word,
    /// In brackets or double quotes.
    QuotedName,
    Variable,
    String,
    Number,
    Symbol,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    /// As it is written.
    pub text: &'a str,
    pub line: u32,
}

const PAIRS: [&str; 12] = ["<=", ">=", "<>", "!=", "!<", "!>", "+=", "-=", "*=", "/=", "%=", "::"];

impl Token<'_> {
    /// Whether it is this keyword or symbol.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(text)
    }

    /// Without its quotes.
    pub fn content(&self) -> String {
        if !matches!(self.kind, Kind::String | Kind::QuotedName) {
            return self.text.to_owned();
        }
        let quoted = self.text.trim_start_matches(['N', 'n']);
        let (inner, closing) = quoted[1..].split_at(quoted.len() - 2);
        let text = inner.replace(&closing.repeat(2), closing);
        // A backslash joins its line to the next.
        if self.kind == Kind::String { text.replace("\\\r\n", "").replace("\\\n", "") } else { text }
    }
}

/// The last is [`Kind::End`].
pub fn tokens(batch: &str) -> Result<Vec<Token<'_>>> {
    if batch.len() > limits::BATCH_BYTES {
        let most = limits::BATCH_BYTES >> 20;
        return Err(Fault::limit(format_args!("the batch is larger than {most} MiB; split it with GO")).at(1));
    }
    let (mut tokens, mut rest, mut line) = (Vec::<Token<'_>>::new(), batch, 1);
    while !rest.is_empty() {
        let (kind, length) = next(rest).map_err(|fault| fault.at(line))?;
        let text;
        (text, rest) = rest.split_at(length);
        if text.contains('\0') {
            return Err(Fault::syntax("the batch holds a NUL character").at(line));
        }
        tokens.extend(kind.map(|kind| Token { kind, text, line }));
        if tokens.len() > limits::TOKENS {
            let why = format_args!("the batch has more than {} words and symbols; split it with GO", limits::TOKENS);
            return Err(Fault::limit(why).at(line));
        }
        line += text.bytes().filter(|byte| *byte == b'\n').count() as u32;
    }
    tokens.push(Token { kind: Kind::End, text: "", line: tokens.last().map_or(1, |last| last.line) });
    Ok(tokens)
}

/// The kind and length of what the text starts with. Spaces and comments have no kind.
fn next(text: &str) -> Result<(Option<Kind>, usize)> {
    let run = |accepts: fn(char) -> bool| text.find(|character| !accepts(character)).unwrap_or(text.len());
    let first = text.chars().next().unwrap_or_default();
    let (kind, length) = match text.as_bytes() {
        _ if is_blank(first) => return Ok((None, run(is_blank))),
        [b'-', b'-', ..] => return Ok((None, text.find(['\n', '\r']).unwrap_or(text.len()))),
        [b'/', b'*', ..] => return Ok((None, comment_length(text.as_bytes())?)),
        [b'\'', ..] => (Kind::String, quoted_length(text, b'\'', "string")?),
        [b'N' | b'n', b'\'', ..] => (Kind::String, 1 + quoted_length(&text[1..], b'\'', "string")?),
        [b'[', ..] => (Kind::QuotedName, quoted_length(text, b']', "name")?),
        [b'"', ..] => (Kind::QuotedName, quoted_length(text, b'"', "name")?),
        [b'0', b'x' | b'X', ..] => return Err(Fault::unsupported("binary values are not supported")),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number_length(text.as_bytes())),
        [b'@', ..] => (Kind::Variable, run(is_in_a_word)),
        _ if first.is_alphabetic() || "_#".contains(first) => (Kind::Word, run(is_in_a_word)),
        _ if PAIRS.iter().any(|pair| text.starts_with(pair)) => (Kind::Symbol, 2),
        _ => (Kind::Symbol, first.len_utf8()),
    };
    if kind != Kind::String && text[..length].chars().count() > limits::NAME_CHARACTERS + "[]".len() {
        let most = limits::NAME_CHARACTERS;
        return Err(Fault::syntax(format_args!("a name has at most {most} characters; text goes in single quotes")));
    }
    Ok((Some(kind), length))
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

fn is_in_a_word(character: char) -> bool {
    character.is_alphanumeric() || "_@#$".contains(character)
}

fn never_closed(what: &str) -> Fault {
    Fault::syntax(format_args!("the {what} that opens here is never closed"))
}

fn quoted_length(text: &str, closing: u8, what: &str) -> Result<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    loop {
        at += 1 + bytes[at..].iter().position(|byte| *byte == closing).ok_or_else(|| never_closed(what))?;
        if bytes.get(at) != Some(&closing) {
            return Ok(at);
        }
        at += 1;
    }
}

fn comment_length(bytes: &[u8]) -> Result<usize> {
    let (mut depth, mut at) = (1_usize, 2);
    while depth > 0 {
        (depth, at) = match bytes[at..] {
            [b'/', b'*', ..] => (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth - 1, at + 2),
            [] => return Err(never_closed("comment")),
            _ => (depth, at + 1),
        };
    }
    Ok(at)
}

fn number_length(bytes: &[u8]) -> usize {
    let digits_from = |at: usize| at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut end = digits_from(0);
    if bytes.get(end) == Some(&b'.') {
        end = digits_from(end + 1);
    }
    match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits_from(end + 2),
        _ => end,
    }
}
