//! Writes a query in the job database's SQL. No name or text of the user's enters it: texts are parameters.

mod expression;
mod sources;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use sqlfleet_engine::views::{Datum, Flavor, View, ViewQuery};

use crate::tsql::fault::{Fault, Result};
use crate::tsql::limits;
use crate::tsql::operators::{Operator, from_datum, to_datum};
use crate::tsql::tree::{Id, Node, Op, Query, derived_column};
use crate::tsql::types::Type;
use crate::value::Value;

/// Takes queries in which all that depends on no row is a constant.
pub struct Writer {
    flavor: Flavor,
    /// Whether the views hide other workspaces' rows.
    is_limited: bool,
    /// A planner may compute a filter before the one that hides a row, and an error would then tell of that row.
    fences_views: bool,
    views: HashMap<Id, &'static View>,
    /// The texts whose source also has their comparable form, as `{name}_key`.
    stored_keys: HashSet<(Id, String)>,
    /// For each column of a subquery in `FROM`, how long its SQL is. A planner copies that to each use.
    lengths: HashMap<String, usize>,
    parameters: Vec<Datum>,
    /// What SQLite calls back for, each with its operands' types.
    operators: Vec<(Operator, Vec<Type>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outermost,
    Source(Id),
    Subquery,
}

impl Writer {
    pub fn new(flavor: Flavor, is_limited: bool) -> Self {
        Self {
            flavor,
            is_limited,
            fences_views: false,
            views: HashMap::new(),
            stored_keys: HashSet::new(),
            lengths: HashMap::new(),
            parameters: Vec::new(),
            operators: Vec::new(),
        }
    }

    /// Also returns where the fault will be, if an operator that SQLite calls fails.
    pub fn finish(self, sql: String, width: usize) -> Result<(ViewQuery, Arc<OnceLock<Fault>>)> {
        if self.expanded_length(&sql) > limits::QUERY_BYTES {
            return Err(too_large());
        }
        let Self { views, parameters, operators, .. } = self;
        let (mut views, failure) = (Vec::from_iter(views.into_values()), Arc::new(OnceLock::new()));
        views.sort_by_key(|view| view.name);
        views.dedup();
        let kept = failure.clone();
        let compute = move |mut datums: Vec<Datum>| {
            let Datum::Int(index) = datums.remove(0) else { return None };
            let (operator, types) = &operators[index as usize];
            let operands: Result<Vec<_>> =
                datums.into_iter().zip(types).map(|(datum, own)| from_datum(datum, *own)).collect();
            operands
                .and_then(|operands| apply_within_limit(operator, &operands))
                .map(to_datum)
                .map_err(|fault| kept.set(fault))
                .ok()
        };
        Ok((ViewQuery { sql, width, views, parameters, compute: Arc::new(compute) }, failure))
    }

    pub fn statement(&mut self, query: &Query) -> Result<String> {
        self.fences_views = self.is_limited && query.clone().nodes().into_iter().any(|node| node.any(&Op::can_fail));
        self.select(query, Place::Outermost)
    }

    pub fn view(&mut self, source: Id, view: &'static View) -> String {
        self.views.insert(source, view);
        format!("{} as s{source}", view.alias())
    }

    fn select(&mut self, query: &Query, place: Place) -> Result<String> {
        let (mut rest, mut columns) = (String::new(), Vec::new());
        for position in 0..query.from.len() {
            rest += &self.source(query, position)?;
        }
        for (index, column) in query.columns.iter().enumerate() {
            let sql = match (self.node(column)?, column.of_type) {
                (sql, _) if place != Place::Outermost => sql,
                (sql, Type::Condition) => format!("cast(cast({sql} as integer) as bigint)"),
                (sql, of_type) => format!("cast({sql} as {})", sql_type(of_type)),
            };
            if let Place::Source(id) = place {
                let length = self.expanded_length(&sql);
                let total = self.lengths.entry(format!("s{id}.{}", derived_column(index))).or_default();
                *total = total.saturating_add(length);
            }
            columns.push(format!("{sql} as {}", derived_column(index)));
        }
        rest += &clause(" where ", &self.each(query.filter.as_slice(), Self::node)?);
        rest += &clause(" group by ", &self.each(&query.groups, Self::key)?);
        rest += &clause(" having ", &self.each(query.having.as_slice(), Self::node)?);
        rest += &self.order(query.order.iter().map(|(key, is_descending)| (key, *is_descending)))?;
        match query.window()? {
            (None, 0) => {}
            (top, offset) => rest += &format!(" limit {} offset {offset}", top.unwrap_or(i64::MAX - offset)),
        }
        within_limit(format!("select {}{rest}", columns.join(", ")))
    }

    fn expanded_length(&self, sql: &str) -> usize {
        let words = sql.split(|character: char| !character.is_ascii_alphanumeric() && character != '.');
        words.filter_map(|word| self.lengths.get(word).copied()).fold(sql.len(), usize::saturating_add)
    }

    fn order<'a>(&mut self, keys: impl Iterator<Item = (&'a Node, bool)>) -> Result<String> {
        let key =
            |(key, is_descending)| Ok(self.key(key)? + if is_descending { " desc nulls last" } else { " nulls first" });
        Ok(clause(" order by ", &keys.map(key).collect::<Result<Vec<_>>>()?))
    }

    fn each(&mut self, nodes: &[Node], write: fn(&mut Self, &Node) -> Result<String>) -> Result<Vec<String>> {
        let mut bytes = 0;
        let one = |node| {
            let sql = write(self, node)?;
            bytes += sql.len();
            if bytes > limits::QUERY_BYTES { Err(too_large()) } else { Ok(sql) }
        };
        nodes.iter().map(one).collect()
    }
}

fn clause(start: &str, parts: &[String]) -> String {
    if parts.is_empty() { String::new() } else { format!("{start}{}", parts.join(", ")) }
}

fn sql_type(of_type: Type) -> &'static str {
    match of_type {
        Type::Condition => "boolean",
        Type::Text { .. } | Type::Guid => "text",
        Type::Decimal { .. } | Type::Float => "double precision",
        _ => "bigint",
    }
}

fn within_limit(sql: String) -> Result<String> {
    if sql.len() > limits::QUERY_BYTES { Err(too_large()) } else { Ok(sql) }
}

/// SQLite may hold a result for each call in the query at once.
fn apply_within_limit(operator: &Operator, operands: &[Value]) -> Result<Value> {
    let longest = operands.iter().map(|operand| operand.text().len()).fold(limits::QUERY_TEXT_BYTES, usize::max);
    operator
        .apply(operands)
        .and_then(|value| if value.text().len() > longest { Err(text_too_large()) } else { Ok(value) })
}

fn text_too_large() -> Fault {
    Fault::limit(format_args!("the job database computes with texts of up to {} KiB", limits::QUERY_TEXT_BYTES >> 10))
}

fn too_large() -> Fault {
    Fault::limit("this query is too large for the job database; shorten its lists and expressions")
}
