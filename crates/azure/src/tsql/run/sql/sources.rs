//! Writes what a query reads from, and fences a source off from the planner where that is safer or quicker.

use super::{Place, Writer};
use crate::tsql::fault::Result;
use crate::tsql::tree::{Comparison, Id, Join, Node, Op, Query, Rows, Source};
use crate::tsql::types::Type;
use sqlfleet_engine::views::Flavor;

impl Writer {
    pub(super) fn source(&mut self, query: &Query, position: usize) -> Result<String> {
        let source @ Source { id, join, rows, on } = &query.from[position];
        // `APPLY` writes one source once for each column.
        self.stored_keys.retain(|(own, _)| own != id);
        let mut sql = match rows {
            Rows::View(view) => self.view(*id, view),
            Rows::Queries(queries) => {
                let part = |query: &Query| {
                    let (sql, is_plain) =
                        (self.select(query, Place::Source(*id))?, query.top.is_none() || queries.len() == 1);
                    Ok(if is_plain { sql } else { format!("select * from ({sql}) as part") })
                };
                format!("({}) as s{id}", queries.iter().map(part).collect::<Result<Vec<_>>>()?.join(" union all "))
            }
        };
        let keys = self.keys_without_index(query, position);
        if !keys.is_empty() || (self.fences_views && matches!(rows, Rows::View(_))) {
            sql = self.fenced(query, source, &sql, keys)?;
        }
        let join = match join {
            _ if position == 0 => return Ok(format!(" from {sql}")),
            Join::Inner => "join",
            Join::Left => "left join",
            Join::Right => "right join",
            Join::Full => "full join",
        };
        Ok(format!(" {join} {sql} on {}", on.as_ref().map_or(Ok("true".to_owned()), |on| self.node(on))?))
    }

    /// The texts by which a source is matched with each earlier or outer row, if it has no index for that.
    ///
    /// SQLite would read it anew for each such row, since it builds an index only on a column, never on an expression.
    fn keys_without_index(&self, query: &Query, position: usize) -> Vec<String> {
        let Source { id, on, .. } = &query.from[position];
        let is_earlier =
            |op: &Op| !matches!(op, Op::Column(of, _) if query.from[position..].iter().any(|it| it.id == *of));
        let (mut keys, conditions) = (Vec::new(), [query.conditions(), Node::conditions(on.as_ref())].concat());
        for equality in conditions.iter().filter(|node| node.op == Op::Compare(Comparison::Equal)) {
            for (own, other) in equality.operands.iter().zip(equality.operands.iter().rev()) {
                let Op::Column(of, name) = &own.op else { continue };
                if of != id || other.depends_on.is_none() || other.clone().any(&|op| !is_earlier(op)) {
                    continue;
                }
                let is_indexed_id = own.of_type == Type::Guid && name == "job_execution_id";
                if is_indexed_id || [own, other].iter().all(|node| self.folded(node).is_some()) {
                    return Vec::new();
                }
                if own.of_type.is_text() && self.flavor == Flavor::Sqlite && !keys.contains(name) {
                    keys.push(name.clone());
                }
            }
        }
        keys
    }

    /// Neither planner moves a filter past a limit, so the harmless ones are repeated within, for the indexes.
    fn fenced(&mut self, query: &Query, source: &Source, rows: &str, keys: Vec<String>) -> Result<String> {
        let (id, keeps_unmatched) = (source.id, |source: &Source| matches!(source.join, Join::Right | Join::Full));
        let mut conditions = query.conditions();
        conditions.retain(|condition| source.join == Join::Inner || refuses_null(condition, id));
        conditions.extend(Node::conditions(source.on.as_ref()));
        let is_own = |op: &Op| !matches!(op, Op::Column(source, _) if *source != id);
        conditions.retain(|condition| !query.from.iter().any(keeps_unmatched) && condition.cannot_fail(&is_own));
        let filter = self.logic(false, &conditions)?;
        let columns = String::from_iter(keys.iter().map(|name| format!(", comparable({name}) as {name}_key")));
        self.stored_keys.extend(keys.into_iter().map(|name| (id, name)));
        Ok(format!("(select *{columns} from {rows} where {filter} limit {} offset 0) as s{id}", i64::MAX))
    }
}

/// Whether it is false for the row that a left join makes up.
fn refuses_null(condition: &Node, source: Id) -> bool {
    let is_own = |node: &Node| matches!(&node.op, Op::Column(of, _) if *of == source);
    matches!(condition.op, Op::Compare(_) | Op::In) && is_own(&condition.operands[0])
}
