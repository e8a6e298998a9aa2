//! `TOP n … ORDER BY start_time DESC` on history, without reading all of it.
//!
//! No index has the rows in that order. But if n rows that pass the filter are at or after some time, the first n are
//! among them, and they all belong to executions that had not ended by then. So the query is tried on the time since the
//! last execution began, and then on more and more.

use sqlfleet_engine::views::{Datum, EXECUTION_END, EXECUTION_HEADS, EXECUTION_KEY, JOB_EXECUTIONS, ReadError, Spool};

use super::Machine;
use crate::tsql::fault::Result;
use crate::tsql::tree::{Comparison, Id, Node, Op, Query, Rows, Source};
use crate::tsql::types::Type;
use crate::value::Value;

const TIMES: [&str; 3] = ["create_time", "start_time", "end_time"];
/// By how many microseconds a row's time may be after its execution's end, where clocks were set or differ.
const SLACK: i64 = 60_000_000;
const MOST_GROWTH: i64 = 32;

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
        let mut conditions = Vec::new();
        query.filter.iter().for_each(|filter| conjuncts(filter, &mut conditions));
        let of_heads = Vec::from_iter(conditions.iter().filter(|condition| concerns_heads(condition)).cloned());
        let (of_heads, mut executions) = (Node::condition(Op::And, of_heads), 1_i64);
        while let Some((since, first_key)) = self.since(*id, &of_heads, executions)? {
            let column = |name: &str| Node::leaf(Op::Column(*id, name.to_owned()), Type::BigInt);
            let at_least = |node, least| {
                Node::condition(Op::Compare(Comparison::AtLeast), vec![node, Node::constant(Value::BigInt(least))])
            };
            let is_active = Node::condition(Op::IsNull, vec![column(EXECUTION_END)]);
            let bounds = [
                at_least(time.clone(), since),
                at_least(column(EXECUTION_KEY), first_key),
                Node::condition(Op::Or, vec![is_active, at_least(column(EXECUTION_END), since - SLACK)]),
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

    /// When the last so many executions began that pass the filter, and the key of the first of any that went on past then.
    fn since(&mut self, source: Id, filter: &Node, executions: i64) -> Result<Option<(i64, i64)>> {
        let mut spool = self.read(2, |writer| {
            let (heads, filter) = (writer.view(source, &EXECUTION_HEADS), writer.node(filter)?);
            // `+ 0` keeps both planners to the index of ends.
            Ok(format!(
                "select since, (select min({EXECUTION_KEY} + 0) from {heads}
                                where {EXECUTION_END} is null or {EXECUTION_END} >= since - {SLACK})
                 from (select create_time as since from {heads} where {filter}
                       order by {EXECUTION_KEY} desc limit 1 offset {}) as latest",
                executions - 1
            ))
        })?;
        let row = spool.rows().and_then(|mut rows| rows.next().transpose()).map_err(ReadError::from)?;
        Ok(if let Some(&[Datum::Int(since), Datum::Int(key)]) = row.as_deref() { Some((since, key)) } else { None })
    }
}

fn conjuncts(node: &Node, all: &mut Vec<Node>) {
    if node.op == Op::And { node.operands.iter().for_each(|part| conjuncts(part, all)) } else { all.push(node.clone()) }
}

/// Whether it holds for all of an execution's rows or for none.
fn concerns_heads(node: &Node) -> bool {
    match &node.op {
        Op::Column(_, name) => EXECUTION_HEADS.columns.iter().any(|(own, _)| own == name),
        Op::Subquery(..) => false,
        _ => node.operands.iter().all(concerns_heads),
    }
}
