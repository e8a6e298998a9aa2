//! `RAISERROR` and `THROW`.

use super::Machine;
use crate::tsql::fault::{Ends, Fault, Result, USER_ERROR};
use crate::tsql::tree::Node;
use crate::value::Value;

/// Up to here a severity makes a message, and no error.
const INFORMATION: i64 = 10;
/// Those above it close SQL Server's connection, and take `WITH LOG`.
const HIGHEST_SEVERITY: i64 = 18;
const MESSAGE_CHARACTERS: usize = 2047;

impl Machine<'_, '_> {
    pub(super) fn raise(&mut self, arguments: &[Node]) -> Result<()> {
        let values = self.evaluate_all(arguments, &[])?;
        let message = formatted(cut(values[0].text()), &values[3..])?;
        match values[1].whole() {
            ..=INFORMATION => {
                self.say(cut(&message));
                Ok(())
            }
            severity @ ..=HIGHEST_SEVERITY => {
                let mut fault = Fault::new(USER_ERROR, cut(&message));
                (fault.error.severity, fault.state) = (severity as u8, values[2].whole() as u8);
                Err(fault)
            }
            _ => Err(Fault::new(2754, format_args!("a severity is at most {HIGHEST_SEVERITY}"))),
        }
    }

    pub(super) fn thrown(&mut self, arguments: &[Node]) -> Result<Fault> {
        let fault = match &self.evaluate_all(arguments, &[])?[..] {
            [Value::Int(number @ USER_ERROR..), message, state] => {
                Fault { state: state.whole() as u8, ..Fault::new(*number, cut(message.text())) }
            }
            [] => self.caught().expect("only an error leads into CATCH").clone(),
            _ => Fault::new(35_100, format_args!("the number of THROW is at least {USER_ERROR}")),
        };
        Ok(fault.ending(Ends::Batch))
    }

    pub(super) fn caught(&self) -> Option<&Fault> {
        self.frame.caught.get(&self.frame.handles?)
    }
}

fn cut(text: &str) -> &str {
    text.char_indices().nth(MESSAGE_CHARACTERS).map_or(text, |(end, _)| &text[..end])
}

/// A `%` that starts no known form stays as it is, since the message is often that of a caught error.
fn formatted(pattern: &str, values: &[Value]) -> Result<String> {
    let (mut message, mut rest, mut values) = (String::new(), pattern, values.iter());
    while let Some((before, after)) = rest.split_once('%') {
        message.push_str(before);
        let form = ["%", "s", "d", "i", "u", "ld", "I64d"].into_iter().find(|form| after.starts_with(form));
        rest = &after[form.map_or(0, str::len)..];
        match form.filter(|form| *form != "%").map(|form| (form, values.next())) {
            None => message.push('%'),
            Some((_, None | Some(Value::Null))) => message.push_str("(null)"),
            Some(("s", Some(Value::Text(text)))) => message.push_str(cut(text)),
            Some((form, Some(number @ (Value::Int(_) | Value::BigInt(_))))) if form != "s" => {
                message.push_str(&number.whole().to_string());
            }
            Some(_) => return Err(Fault::new(2786, "in RAISERROR, %s takes a text and %d a whole number")),
        }
    }
    Ok(message + rest)
}
