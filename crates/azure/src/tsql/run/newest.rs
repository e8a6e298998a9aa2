//! `TOP n … ORDER BY start_time DESC` on history, without reading all of it.
//!
//! No index has the rows in that order. But if n rows that pass the filter are at or after some time, the first n are
//! among them, and they all belong to executions that had not ended by then. So the query is tried on the time since the
//! last execution began, and then on more and more.

use std::io;

use sqlfleet_engine::views::{Datum, EXECUTION_END, EXECUTION_HEADS, EXECUTION_KEY, JOB_EXECUTIONS, ReadError, Spool};

use super::Machine;
use super::sql::Writer;
use crate::tsql::fault::Result;
use crate::tsql::tree::{Comparison, Id, Node, Op, Query, Rows, Source};
use crate::tsql::types::Type;
use crate::value::Value;

const TIMES: [&str; 3] = ["create_time", "start_time", "end_time"];
/// By how many microseconds a row's time may be after its execution's end, where clocks were set or differ.
const SLACK: i64 = 60_000_000;
const MOST_GROWTH: i64 = 32;
const MOST_EXECUTIONS: i64 = 10_000;

impl Machine<'_, '_> {
    /// `None` if the query has to run as it is.
    pub(super) fn read_newest(&mut self, query: &Query) -> Result<Option<Spool>> {
        let ((Some(top @ 1..), offset), [Source { id, rows: Rows::View(view), .. }], [(time, true), ..]) =
            (query.window()?, &query.from[..], &query.order[..])
        else {
            return Ok(None);
        };
        let is_time = matches!(&time.op, Op::Column(_, name) if TIMES.contains(&name.as_str()));
        if !is_time || query.summarizes || **view != JOB_EXECUTIONS {
            return Ok(None);
        }
        let conditions = query.conditions();
        let of_heads =
            |op: &Op| !matches!(op, Op::Column(_, name) if !EXECUTION_HEADS.columns.iter().any(|own| own.0 == name));
        let of_heads = conditions.iter().filter(|condition| condition.cannot_fail(&of_heads));
        let (of_heads, mut executions) = (Node::condition(Op::And, of_heads.cloned().collect()), 1_i64);
        while let Some((since, keys)) = self.latest(*id, &of_heads, executions)? {
            let number = |number| Node::constant(Value::BigInt(number));
            let key = Node::leaf(Op::Column(*id, EXECUTION_KEY.to_owned()), Type::BigInt);
            let bounds = [
                Node::condition(Op::Compare(Comparison::AtLeast), vec![time.clone(), number(since)]),
                Node::condition(Op::In, [key].into_iter().chain(keys.into_iter().map(number)).collect()),
            ];
            let filter = Some(Node::condition(Op::And, conditions.iter().cloned().chain(bounds).collect()));
            let spool =
                self.read(query.columns.len(), |writer| writer.statement(&Query { filter, ..query.clone() }))?;
            let growth = match spool.row_count() as i64 {
                found if found == top => return Ok(Some(spool)),
                0 => MOST_GROWTH,
                found => (top.saturating_add(offset) / found.saturating_add(offset)).saturating_add(1),
            };
            executions = executions.saturating_mul(growth);
        }
        Ok(None)
    }

    /// Of the executions that pass the filter: when the last so many began, and the keys of all that went on past then.
    fn latest(&mut self, source: Id, filter: &Node, count: i64) -> Result<Option<(i64, Vec<i64>)>> {
        let mut numbers = |sql: &dyn Fn(String) -> String| -> Result<Vec<i64>> {
            let heads = |writer: &mut Writer| {
                Ok(sql(format!("from {} where {}", writer.view(source, &EXECUTION_HEADS), writer.node(filter)?)))
            };
            let rows: io::Result<Vec<_>> = self.read(1, heads)?.into_rows().and_then(Iterator::collect);
            let number = |datum| if let Datum::Int(number) = datum { Some(number) } else { None };
            Ok(rows.map_err(ReadError::from)?.into_iter().flatten().filter_map(number).collect())
        };
        let skipped = count.min(MOST_EXECUTIONS) - 1;
        let [since] = numbers(&|heads| {
            format!("select create_time {heads} order by {EXECUTION_KEY} desc limit 1 offset {skipped}")
        })?[..] else {
            return Ok(None);
        };
        let keys = numbers(&|heads| {
            let keys = format!("select {EXECUTION_KEY} {heads} and {EXECUTION_END}");
            format!("{keys} is null union all {keys} >= {}", since - SLACK)
        })?;
        Ok((!keys.is_empty() && count.max(keys.len() as i64) < MOST_EXECUTIONS).then_some((since, keys)))
    }
}
