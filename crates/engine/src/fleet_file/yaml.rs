//! YAML, and so JSON, as a tree that knows its lines. Scalars keep their text: `0123` and `no` are what they say.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, Span};
use serde::de::IgnoredAny;

use super::{Document, Problem};

const MOST_DEPTH: usize = 32;
/// With every alias written out.
const MOST: Size = Size { values: 2_000_000, bytes: 128 << 20 };

#[derive(Clone)]
pub struct Node {
    pub line: u32,
    pub value: Value,
}

/// An alias shares its anchor's value.
#[derive(Clone)]
pub enum Value {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub line: u32,
    pub node: Node,
}

impl From<Document> for Node {
    /// As its YAML would be parsed, but all on one line.
    fn from(document: Document) -> Self {
        let entry = |(key, value): (String, Document)| Entry { key: key.into(), line: 1, node: value.into() };
        let value = match document {
            Document::Scalar(serde_json::Value::Null) => Value::Null,
            Document::Scalar(serde_json::Value::String(text)) => Value::Text(text.into()),
            Document::Scalar(other) => Value::Text(other.to_string().into()),
            Document::List(items) => Value::List(items.into_iter().map(Self::from).collect()),
            Document::Map(entries) => Value::Map(entries.into_iter().map(entry).collect()),
        };
        Self { line: 1, value }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

/// A list or a mapping whose end has not come yet.
struct Open {
    line: u32,
    anchor: usize,
    size_before: Size,
    items: Vec<Node>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Size)>,
    size: Size,
    root: Option<Node>,
    problems: Vec<Problem>,
}

/// Also returns the problems that leave the rest of the file readable.
pub fn parse(text: &str) -> Result<(Node, Vec<Problem>), Vec<Problem>> {
    let mut builder = Builder::default();
    match builder.read(text) {
        Ok(root) => Ok((root, builder.problems)),
        Err(last) => Err(builder.problems.into_iter().chain([last]).collect()),
    }
}

fn problem(line: u32, message: impl Into<String>) -> Problem {
    Problem { line: Some(line), message: message.into() }
}

/// JSON may escape one character as two halves, which the YAML parser does not take.
fn join_surrogates(text: &str) -> Cow<'_, str> {
    const PAIR: usize = r"\ud83d\ude00".len();
    if !text.contains(r"\u") || serde_json::from_str::<IgnoredAny>(text).is_err() {
        return text.into();
    }
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(at) = rest.find('\\') {
        let whole = rest.get(at..at + PAIR).and_then(|pair| serde_json::from_str::<char>(&format!("\"{pair}\"")).ok());
        // Any other escape is passed with its second character, which may be a backslash.
        let (kept, skipped) = if whole.is_some() { (at, at + PAIR) } else { (at + 2, at + 2) };
        joined.extend(rest[..kept].chars().chain(whole));
        rest = &rest[skipped..];
    }
    (joined + rest).into()
}

fn may_comment_out_lines(event: &Event<'_>, span: Span) -> bool {
    let Event::Scalar(text, style, ..) = event else { return false };
    let spans_lines = span.end.line() > span.start.line();
    let is_joined = match style {
        ScalarStyle::Literal => false,
        ScalarStyle::Folded => true,
        ScalarStyle::Plain => spans_lines,
        // Programs that write YAML wrap quoted text, and spell out its line breaks.
        ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted => spans_lines && !text.contains('\n'),
    };
    is_joined && (text.contains("--") || text.contains("# "))
}

impl Builder {
    fn awaits_sql(&self) -> bool {
        let key = self.open.last().filter(|open| open.items.len() % 2 == 1).and_then(|open| open.items.last());
        matches!(key, Some(Node { value: Value::Text(key), .. }) if ["sql", "query"].contains(&&**key))
    }

    fn read(&mut self, text: &str) -> Result<Node, Problem> {
        // The parser would take it for the end of the file.
        if let Some((before, _)) = text.split_once('\0') {
            let line = before.matches('\n').count() as u32 + 1;
            return Err(problem(line, "the file holds a NUL character; save it as UTF-8"));
        }
        let text = join_surrogates(text);
        for event in Parser::new_from_str(&text) {
            let (event, span) = event.map_err(|error| {
                let mend = match text.lines().take(error.marker().line()).position(|line| line.contains('\u{a0}')) {
                    Some(index) => format!("line {} has a no-break space, which only looks like a space", index + 1),
                    None => "check the indentation, and quote text that holds any of : # * & { [".to_owned(),
                };
                problem(error.marker().line() as u32, format!("this is not YAML ({}); {mend}", error.info()))
            })?;
            let line = span.start.line() as u32;
            if self.awaits_sql() && may_comment_out_lines(&event, span) {
                let why = "YAML joins the lines of this SQL, so a comment in it would swallow what follows; \
                    write it after a `|`, which keeps them";
                self.problems.push(problem(line, why));
            }
            self.take(event, line)?;
        }
        // With --prune, a file that lost its content would delete everything.
        let empty = || Problem { line: None, message: "it is empty; a file that defines nothing holds {}".to_owned() };
        self.root.take().ok_or_else(empty)
    }

    fn take(&mut self, event: Event<'_>, line: u32) -> Result<(), Problem> {
        let size_before = self.size;
        if let Event::Scalar(.., Some(tag)) | Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag)) =
            &event
            && !(tag.is_yaml_core_schema() && ["str", "seq", "map"].contains(&tag.suffix.as_str()))
        {
            self.problems.push(problem(line, "a fleet file has no tags; quote text that starts with !"));
        }
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.grow(Size { values: 1, bytes: text.len() }, line)?;
                let is_null = style == ScalarStyle::Plain && tag.is_none() && ["", "~", "null"].contains(&&*text);
                let value = if is_null { Value::Null } else { Value::Text(text.into()) };
                self.add(Node { line, value }, anchor, size_before)
            }
            Event::Alias(anchor) => {
                let endless = || problem(line, "this alias is inside its own anchor");
                let (node, size) = self.anchors.get(&anchor).cloned().ok_or_else(endless)?;
                self.grow(size, line)?;
                self.add(Node { line, ..node }, 0, size_before)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if self.open.len() == MOST_DEPTH {
                    return Err(problem(line, format!("it nests more than {MOST_DEPTH} levels deep")));
                }
                self.open.push(Open { line, anchor, size_before, items: Vec::new() });
                self.grow(Size { values: 1, bytes: 0 }, line)
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Open { line, anchor, size_before, items } = self.open.pop().expect("the parser pairs its events");
                let value = if event == Event::MappingEnd { self.mapping(&items) } else { Value::List(items.into()) };
                self.add(Node { line, value }, anchor, size_before)
            }
            _ => Ok(()),
        }
    }

    fn grow(&mut self, by: Size, line: u32) -> Result<(), Problem> {
        self.size = Size { values: self.size.values + by.values, bytes: self.size.bytes + by.bytes };
        if self.size.values <= MOST.values && self.size.bytes <= MOST.bytes {
            return Ok(());
        }
        let most = format!("{} values or {} MiB of text", MOST.values, MOST.bytes >> 20);
        Err(problem(line, format!("with its aliases written out, the file has more than {most}; split it")))
    }

    fn add(&mut self, node: Node, anchor: usize, before: Size) -> Result<(), Problem> {
        if anchor != 0 {
            let size = Size { values: self.size.values - before.values, bytes: self.size.bytes - before.bytes };
            self.anchors.insert(anchor, (node.clone(), size));
        }
        match self.open.last_mut() {
            Some(open) => open.items.push(node),
            None if matches!(node.value, Value::Null) => {}
            None if self.root.is_none() => self.root = Some(node),
            None => return Err(problem(node.line, "a fleet file is one document; remove the --- before this")),
        }
        Ok(())
    }

    /// `items` are keys and values in turn. `<<` lends the entries of other mappings, where this one lacks them.
    fn mapping(&mut self, items: &[Node]) -> Value {
        let (mut entries, mut lenders, mut lines) = (Vec::new(), Vec::new(), HashMap::new());
        for [key, node] in items.as_chunks().0 {
            let Value::Text(text) = &key.value else {
                self.problems.push(problem(key.line, "a key is text; quote this one"));
                continue;
            };
            match (lines.insert(text.clone(), key.line), &node.value) {
                (Some(first), _) => {
                    self.problems.push(problem(key.line, format!("this key is on line {first} too; keep one")));
                }
                (None, Value::List(nodes)) if &**text == "<<" => lenders.extend(nodes.iter()),
                (None, _) if &**text == "<<" => lenders.push(node),
                (None, _) => entries.push(Entry { key: text.clone(), line: key.line, node: node.clone() }),
            }
        }
        let mut keys = HashSet::<_>::from_iter(lines.into_keys());
        for lender in lenders {
            match &lender.value {
                Value::Map(lent) => entries.extend(lent.iter().filter(|entry| keys.insert(entry.key.clone())).cloned()),
                _ => self.problems.push(problem(lender.line, "<< takes a mapping, or a list of them")),
            }
        }
        Value::Map(entries.into())
    }
}
