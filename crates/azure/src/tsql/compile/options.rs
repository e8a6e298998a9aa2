//! `SET` of options. One is accepted where sqlfleet behaves as it asks, or where it concerns what isn't here.

use super::Compiler;
use crate::tsql::fault::{Fault, Result};
use crate::tsql::parse::Parser;
use crate::tsql::program::{Action, Switch};

/// They concern tables and locks, or would only turn an error into a NULL.
const EITHER_WAY: &str = "ansi_padding ansi_warnings ansi_null_dflt_on ansi_null_dflt_off arithabort \
    cursor_close_on_commit no_browsetable remote_proc_transactions";
const ALWAYS_ON: &str = "ansi_nulls concat_null_yields_null";
const ALWAYS_OFF: &str = "noexec parseonly fmtonly numeric_roundabort arithignore forceplan showplan_all showplan_text \
    showplan_xml io time profile xml";
const WITH_VALUES: [&str; 13] = [
    "rowcount 0",
    "datefirst 7",
    "dateformat mdy",
    "language us_english",
    "language english",
    "deadlock_priority low",
    "deadlock_priority normal",
    "deadlock_priority high",
    "transaction isolation level read uncommitted",
    "transaction isolation level read committed",
    "transaction isolation level repeatable read",
    "transaction isolation level snapshot",
    "transaction isolation level serializable",
];

impl Compiler<'_> {
    pub(super) fn option(&mut self) -> Result<Action> {
        let parser = &mut self.parser;
        if parser.accept_one_of("textsize lock_timeout query_governor_cost_limit") {
            return parser.signed().map(|_| Action::Set(Vec::new(), true));
        }
        if WITH_VALUES.iter().any(|words| accept_with_value(parser, words)) {
            return Ok(Action::Set(Vec::new(), true));
        }
        parser.accept("statistics");
        let names = parser.list(|parser| Ok(parser.take()))?;
        let is_on = parser.sees("on");
        if !parser.accept_one_of("on off") {
            let what = names[0].text.to_uppercase();
            return Err(Fault::unsupported(format_args!("SET {what} is not supported, or not with this value")));
        }
        let mut switches = Vec::new();
        for name in names {
            match name.text.to_ascii_lowercase().as_str() {
                "nocount" => switches.push(Switch::NoCount),
                "xact_abort" => switches.push(Switch::AbortOnError),
                "implicit_transactions" => switches.push(Switch::ImplicitTransactions),
                "quoted_identifier" => {
                    parser.quotes_text = !is_on;
                    switches.push(Switch::QuotedIdentifier);
                }
                "ansi_defaults" if is_on => {
                    parser.quotes_text = false;
                    switches.extend([Switch::ImplicitTransactions, Switch::QuotedIdentifier]);
                }
                _ if name.is_one_of(EITHER_WAY) || name.is_one_of(if is_on { ALWAYS_ON } else { ALWAYS_OFF }) => {}
                other => {
                    let (what, state) = (other.to_uppercase(), if is_on { "ON" } else { "OFF" });
                    return Err(Fault::unsupported(format_args!("SET {what} {state} is not supported")));
                }
            }
        }
        Ok(Action::Set(switches, is_on))
    }
}

/// The last of the words may be a number, or be in quotes.
fn accept_with_value(parser: &mut Parser<'_>, words: &str) -> bool {
    let (option, value) = words.rsplit_once(' ').expect("each has a value");
    let is_there = parser.sees(option) && parser.ahead(option.split(' ').count()).content().eq_ignore_ascii_case(value);
    if is_there {
        parser.accept(option);
        parser.take();
    }
    is_there
}
