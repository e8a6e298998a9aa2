//! Data that keeps its order, and prints as YAML.

use std::fmt::Write;

use serde_json::Value;

/// A mapping of single values goes on one line if it is no longer than this.
const LONGEST_FLOW: usize = 90;

#[derive(Clone, Debug, PartialEq)]
pub enum Document {
    Scalar(Value),
    List(Vec<Document>),
    Map(Vec<(String, Document)>),
}

impl Document {
    pub fn of(scalar: impl Into<Value>) -> Self {
        Self::Scalar(scalar.into())
    }

    /// Leaves out the keys that have no value.
    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Option<Self>)>) -> Self {
        Self::Map(entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
    }

    /// For two mappings.
    pub fn and(self, more: Self) -> Self {
        match (self, more) {
            (Self::Map(entries), Self::Map(more)) => Self::Map([entries, more].concat()),
            (first, _) => first,
        }
    }

    pub fn unless_empty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    pub fn yaml(&self) -> String {
        let mut out = String::new();
        if self.is_empty() {
            self.write_value(&mut out, 0)
        } else {
            self.write_block(&mut out, 0)
        }
        out.trim_start().to_owned()
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Map(entries) if entries.is_empty())
            || matches!(self, Self::List(items) if items.is_empty())
    }

    /// Starts where the line stands, at the column `indent`.
    fn write_block(&self, out: &mut String, indent: usize) {
        let margin = |position: usize| " ".repeat(if position == 0 { 0 } else { indent });
        match self {
            Self::Scalar(_) => self.write_value(out, indent),
            Self::Map(entries) => {
                for (position, (key, value)) in entries.iter().enumerate() {
                    *out += &format!("{}{}:", margin(position), quoted(key));
                    value.write_value(out, indent + 2);
                }
            }
            Self::List(items) => {
                for (position, item) in items.iter().enumerate() {
                    *out += &format!("{}-", margin(position));
                    if matches!(item, Self::Map(_)) && item.one_line().is_none() {
                        out.push(' ');
                        item.write_block(out, indent + 2);
                    } else {
                        item.write_value(out, indent + 2);
                    }
                }
            }
        }
    }

    /// What follows a colon or a dash.
    fn write_value(&self, out: &mut String, indent: usize) {
        let margin = " ".repeat(indent);
        if let Some(line) = self.one_line() {
            *out += &format!(" {line}\n");
        } else if let Self::Scalar(serde_json::Value::String(text)) = self {
            *out += if text.ends_with('\n') { " |\n" } else { " |-\n" };
            text.lines().for_each(|line| out.extend([if line.is_empty() { "" } else { &margin }, line, "\n"]));
        } else {
            out.extend(["\n", &margin]);
            self.write_block(out, indent);
        }
    }

    fn one_line(&self) -> Option<String> {
        let scalar = |value: &Self| if let Self::Scalar(_) = value { value.one_line() } else { None };
        let line = match self {
            Self::Scalar(serde_json::Value::String(text)) => return (!suits_a_block(text)).then(|| quoted(text)),
            Self::Scalar(other) => other.to_string(),
            Self::List(items) => format!("[{}]", items.iter().map(scalar).collect::<Option<Vec<_>>>()?.join(", ")),
            Self::Map(entries) if entries.is_empty() => "{}".to_owned(),
            Self::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| Some(format!("{}: {}", quoted(key), scalar(value)?)));
                format!("{{ {} }}", entries.collect::<Option<Vec<_>>>()?.join(", "))
            }
        };
        (line.len() <= LONGEST_FLOW).then_some(line)
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether it has several lines, and a `|` block would keep every character.
fn suits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.strip_suffix('\n').unwrap_or(text).ends_with(char::is_whitespace)
        && !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
}

/// Bare only where every YAML reader takes it for this text.
fn quoted(text: &str) -> String {
    const NOT_TEXT: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_bare = text.starts_with(char::is_alphabetic)
        && !text.ends_with(' ')
        && text.chars().all(|c| c.is_alphanumeric() || " _-./".contains(c))
        && !NOT_TEXT.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_bare {
        return text.to_owned();
    }
    let mut out = String::new();
    for c in serde_json::Value::from(text).to_string().chars() {
        let _ = if needs_escape(c) { write!(out, "\\u{:04x}", c as u32) } else { out.write_char(c) };
    }
    out
}

impl From<Document> for Value {
    fn from(document: Document) -> Self {
        match document {
            Document::Scalar(value) => value,
            Document::List(items) => items.into_iter().collect(),
            Document::Map(entries) => entries.into_iter().collect(),
        }
    }
}

impl From<Value> for Document {
    fn from(value: Value) -> Self {
        match value {
            Value::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Value::Object(entries) => Self::Map(entries.into_iter().map(|(key, value)| (key, value.into())).collect()),
            scalar => Self::Scalar(scalar),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::yaml::{self, Value};
    use super::*;

    #[test]
    fn any_text_reads_back_as_it_was() {
        let pieces =
            ["a", "null", " ", "\n", "\n", "\t", "\r", "#", ": ", "- ", "\"", "\\", "---", "é🙂", "\u{85}", "|"];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let text = String::from_iter((0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]));
            let written =
                Document::map([("a", Some(Document::of(text.as_str()))), ("b", Some(Document::of(1)))]).yaml();
            let Ok((yaml::Node { value: Value::Map(entries), .. }, _)) = yaml::parse(&written) else {
                panic!("{written}")
            };
            assert!(matches!(&entries[0].node.value, Value::Text(read) if **read == text), "{text:?} as {written}");
        }
    }
}
