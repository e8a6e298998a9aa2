//! Binds `CROSS APPLY` and `OUTER APPLY`. SQLite has no lateral joins, so each column becomes a subquery of its own,
//! which takes a query of at most one row.

use super::Binder;
use super::sources::column_names;
use crate::tsql::fault::{Fault, Result};
use crate::tsql::parse::syntax::{self, Derived, Expression, Form};
use crate::tsql::tree::{Id, Node, Op, Query, Subquery};
use crate::tsql::types::Type;
use crate::value::Value;

impl Binder {
    /// Its columns, and the condition that it has a row.
    pub(super) fn applied(&mut self, id: Id, derived: &Derived) -> Result<(Vec<(String, Node)>, Node)> {
        let bound = self.inner_query(&derived.query)?;
        let (names, mut query) = (column_names(derived, &bound.names)?, bound.query);
        if !has_one_row(&derived.query, &mut query) {
            if !takes_one_row(&derived.query) {
                return Err(Fault::unsupported(
                    "APPLY takes a query of one row: with TOP 1, with aggregates and no GROUP BY, or with no FROM",
                ));
            }
            // Among rows that tie, each column must come from the same one.
            for column in query.columns.iter().filter(|column| column.depends_on.is_some()) {
                query.order.push((self.copy(column)?, false));
            }
        }
        let mut row = self.over(id, vec![query], false, Vec::new())?;
        let columns = std::mem::take(&mut row.columns);
        let mut read = |kind, column: Node, of_type| {
            let query = Box::new(Query { columns: vec![column], ..row.clone() });
            let mut node = self.node(Op::Subquery(kind, query), Vec::new(), of_type)?;
            self.count(node.size()).map(|()| node)
        };
        let has_a_row = read(Subquery::Exists, Node::constant(Value::Int(1)), Type::Condition)?;
        let values = columns.into_iter().map(|column| read(Subquery::Value, column.clone(), column.of_type));
        Ok((names.into_iter().zip(values.collect::<Result<Vec<_>>>()?).collect(), has_a_row))
    }
}

/// At most, whatever the views hold.
fn has_one_row(written: &syntax::Query, query: &mut Query) -> bool {
    let id = query.id;
    let sums_up = |op: &Op| matches!(op, Op::Aggregate(it) if it.query == id && it.partitions.is_none());
    let is_total = query.groups.is_empty() && query.columns.iter_mut().any(|column| column.any(&sums_up));
    written.unions.is_empty() && (written.first.from.is_empty() || is_total)
}

fn takes_one_row(query: &syntax::Query) -> bool {
    let count = query.fetch.as_ref().or(query.first.top.as_ref().filter(|_| query.unions.is_empty()));
    matches!(count, Some(Expression { form: Form::Literal(Value::Int(1), _), .. }))
}
