//! `LIKE`, without case, and with T-SQL's `[a-z]` and `[^a-z]`.

use crate::tsql::fault::{Fault, Result};
use crate::tsql::limits;
use crate::value::Value;

/// Beyond one for each character of the text.
pub const MOST_STEPS: usize = 20_000_000;

pub struct Pattern(Vec<Piece>);

enum Piece {
    Anything,
    Character(char),
    /// `_` is all but nothing.
    Set {
        is_negated: bool,
        ranges: Vec<(char, char)>,
    },
}

/// One character for one, so that positions hold.
pub fn lower(character: char) -> char {
    character.to_lowercase().next().filter(|lower| lower.len_utf8() == character.len_utf8()).unwrap_or(character)
}

impl Pattern {
    /// Takes the pattern, and perhaps the escape.
    pub fn new(operands: &[Value]) -> Result<Self> {
        let escape = match operands.get(1).map(|escape| escape.text().parse::<char>()) {
            Some(Err(_)) => return Err(Fault::new(506, "the ESCAPE of LIKE is one character")),
            escape => escape.and_then(Result::ok),
        };
        if operands[0].text().chars().nth(limits::PATTERN_CHARACTERS).is_some() {
            return Err(Fault::limit(format_args!("a pattern has at most {} characters", limits::PATTERN_CHARACTERS)));
        }
        let nothing = || Piece::Set { is_negated: false, ranges: Vec::new() };
        let (mut pieces, mut rest) = (Vec::new(), operands[0].text().chars());
        while let Some(character) = rest.next() {
            pieces.push(match character {
                _ if Some(character) == escape => rest.next().map(lower).map_or_else(nothing, Piece::Character),
                '%' => Piece::Anything,
                '_' => Piece::Set { is_negated: true, ranges: Vec::new() },
                '[' => rest.as_str().split_once(']').map_or_else(nothing, |(members, after)| {
                    rest = after.chars();
                    set(members)
                }),
                _ => Piece::Character(lower(character)),
            });
        }
        Ok(Self(pieces))
    }

    pub fn matches(&self, text: &str) -> Result<bool> {
        let (mut at, mut rest) = (0, text.chars());
        // Only the last `%` ever needs to take more.
        let mut last_anything = None;
        for _ in 0..MOST_STEPS + text.len() {
            if let Some(Piece::Anything) = self.0.get(at) {
                at += 1;
                last_anything = Some((at, rest.clone()));
                continue;
            }
            let Some(character) = rest.next() else { return Ok(at == self.0.len()) };
            if self.0.get(at).is_some_and(|piece| piece.accepts(lower(character))) {
                at += 1;
                continue;
            }
            let Some((after, untaken)) = &mut last_anything else { return Ok(false) };
            untaken.next();
            (at, rest) = (*after, untaken.clone());
        }
        Err(Fault::limit("this LIKE takes too long on a text of that size; use CHARINDEX"))
    }

    /// For PostgreSQL's `~*`.
    pub fn regular_expression(&self) -> String {
        let code = |character: char| format!("\\U{:08x}", u32::from(character));
        let piece = |piece: &Piece| match piece {
            Piece::Anything => ".*".to_owned(),
            Piece::Character(character) => code(*character),
            Piece::Set { is_negated: true, ranges } if ranges.is_empty() => ".".to_owned(),
            Piece::Set { ranges, .. } if ranges.is_empty() => code('\0'),
            Piece::Set { is_negated, ranges } => {
                let ranges = String::from_iter(ranges.iter().map(|(low, high)| code(*low) + "-" + &code(*high)));
                format!("[{}{ranges}]", if *is_negated { "^" } else { "" })
            }
        };
        format!("^{}$", String::from_iter(self.0.iter().map(piece)))
    }
}

impl Piece {
    fn accepts(&self, character: char) -> bool {
        match self {
            Self::Anything => true,
            Self::Character(own) => *own == character,
            Self::Set { is_negated, ranges } => {
                ranges.iter().any(|(low, high)| (low..=high).contains(&&character)) != *is_negated
            }
        }
    }
}

fn set(members: &str) -> Piece {
    let listed = members.strip_prefix('^').unwrap_or(members);
    let characters = Vec::from_iter(listed.chars().map(lower));
    let (mut ranges, mut rest) = (Vec::new(), &characters[..]);
    loop {
        let range;
        (range, rest) = match rest {
            [low, '-', high, rest @ ..] => ((*low, *high), rest),
            [one, rest @ ..] => ((*one, *one), rest),
            [] => return Piece::Set { is_negated: listed.len() < members.len(), ranges },
        };
        ranges.extend(Some(range).filter(|(low, high)| low <= high));
    }
}
