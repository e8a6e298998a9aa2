//! Expressions and queries whose names are resolved, and whose operands have been converted to the types they need.

use std::cmp::Ordering;

use sqlfleet_engine::views::View;

use super::fault::{Fault, Result};
use super::operators::Operator;
use super::types::Type;
use crate::value::Value;

/// Numbers the queries of a statement and their sources, in the order in which they are bound. So whatever a query
/// takes from those around it has a lower number than itself.
pub type Id = u32;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Node>,
    pub of_type: Type,
    /// The lowest source on whose rows it depends. With none, it is computed here rather than in the job database.
    pub depends_on: Option<Id>,
    pub depth: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Constant(Value),
    Variable(usize),
    Global(Global),
    Column(Id, String),
    /// A column of the row that the job database returned.
    Fetched(usize),
    /// NULL if any operand is.
    Apply(Operator),
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    /// The first operand, among the others.
    In,
    /// Pairs of a condition and a value, and then the value for all else.
    Case,
    Coalesce,
    /// Its operand, which is the same in all of a group's rows.
    GroupKey,
    Aggregate(Box<Aggregate>),
    Subquery(Subquery, Box<Query>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subquery {
    Value,
    Exists,
    /// The operand, among its rows.
    In,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Global {
    Now,
    NewId,
    Database,
    User,
    RowCount,
    Error,
    FetchStatus,
    TransactionCount,
    TransactionState,
    CaughtNumber,
    CaughtMessage,
    CaughtSeverity,
    CaughtState,
    CaughtLine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// Or a window function. Its operands are its arguments, the partition's keys, and then the order's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aggregate {
    pub query: Id,
    /// As both engines call it.
    pub function: &'static str,
    pub is_distinct: bool,
    pub arguments: usize,
    /// `None` without `OVER`.
    pub partitions: Option<usize>,
    pub descending: Vec<bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub id: Id,
    pub columns: Vec<Node>,
    pub from: Vec<Source>,
    pub filter: Option<Node>,
    pub groups: Vec<Node>,
    pub having: Option<Node>,
    /// Each key with whether it descends.
    pub order: Vec<(Node, bool)>,
    pub top: Option<Node>,
    pub offset: Option<Node>,
    /// Whether it has groups, aggregates or windows.
    pub summarizes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub id: Id,
    pub join: Join,
    pub rows: Rows,
    pub on: Option<Node>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rows {
    View(&'static View),
    /// Those of each query. [`derived_column`] names their columns.
    Queries(Vec<Query>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    Inner,
    Left,
    Right,
    Full,
}

pub fn derived_column(index: usize) -> String {
    format!("c{index}")
}

impl Comparison {
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::Unequal => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }
}

impl Op {
    /// In the job database.
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Apply(Operator::Cast(cast)) => !cast.changes_nothing(),
            other => matches!(other, Self::Apply(_) | Self::Subquery(..)),
        }
    }
}

impl Node {
    pub fn new(mut op: Op, operands: Vec<Node>, of_type: Type) -> Self {
        let mut depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        let own = match &mut op {
            Op::Column(source, _) => Some(*source),
            Op::Aggregate(aggregate) => Some(aggregate.query),
            Op::Subquery(_, query) => {
                let (id, nodes) = (query.id, query.nodes());
                // A subquery takes as much stack as a few operators.
                depth = nodes.iter().map(|node| node.depth + 2).fold(depth, u32::max);
                nodes.iter().filter_map(|node| node.depends_on).min().filter(|lowest| *lowest < id)
            }
            _ => None,
        };
        let depends_on = operands.iter().filter_map(|operand| operand.depends_on).chain(own).min();
        Self { op, operands, of_type, depends_on, depth: depth + 1 }
    }

    pub fn leaf(op: Op, of_type: Type) -> Self {
        Self::new(op, Vec::new(), of_type)
    }

    pub fn constant(value: Value) -> Self {
        let of_type = Type::of(&value);
        Self::leaf(Op::Constant(value), of_type)
    }

    pub fn condition(op: Op, operands: Vec<Node>) -> Self {
        Self::new(op, operands, Type::Condition)
    }

    /// A filter, taken apart at each `AND`.
    pub fn conditions(filter: Option<&Self>) -> Vec<Self> {
        let (mut rest, mut conditions) = (Vec::from_iter(filter), Vec::new());
        while let Some(node) = rest.pop() {
            if node.op == Op::And { rest.extend(node.operands.iter().rev()) } else { conditions.push(node.clone()) }
        }
        conditions
    }

    /// Leaves a NULL in its place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::constant(Value::Null))
    }

    pub fn push(&mut self, operand: Self) {
        self.depends_on = self.depends_on.into_iter().chain(operand.depends_on).min();
        self.depth = self.depth.max(operand.depth + 1);
        self.operands.push(operand);
    }

    pub fn any(&mut self, is_sought: &impl Fn(&Op) -> bool) -> bool {
        is_sought(&self.op) || self.children().any(|child| child.any(is_sought))
    }

    /// Whether it computes nothing that can fail, and all of it is accepted.
    pub fn cannot_fail(&self, accepts: &impl Fn(&Op) -> bool) -> bool {
        !self.op.can_fail() && accepts(&self.op) && self.operands.iter().all(|operand| operand.cannot_fail(accepts))
    }

    /// Its operands, and the nodes of its subquery.
    pub fn children(&mut self) -> impl Iterator<Item = &mut Node> {
        let inner = if let Op::Subquery(_, query) = &mut self.op { query.nodes() } else { Vec::new() };
        self.operands.iter_mut().chain(inner)
    }

    /// About how much memory a copy takes, in nodes.
    pub fn size(&mut self) -> usize {
        let text = if let Op::Constant(Value::Text(text)) = &self.op { text.len() / size_of::<Self>() } else { 0 };
        1 + text + self.children().map(Self::size).sum::<usize>()
    }
}

impl Query {
    pub fn conditions(&self) -> Vec<Node> {
        Node::conditions(self.filter.as_ref())
    }

    /// How many rows it takes, and how many it skips first, once both are constants.
    pub fn window(&self) -> Result<(Option<i64>, i64)> {
        let count = |node: &Node| match &node.op {
            Op::Constant(value) if *value != Value::Null && value.whole() >= 0 => Ok(value.whole()),
            _ => Err(Fault::new(1014, "TOP, OFFSET and FETCH take a number from 0 up")),
        };
        Ok((self.top.as_ref().map(count).transpose()?, self.offset.as_ref().map_or(Ok(0), count)?))
    }

    /// The root of each of its expressions, and of those of the queries in its `FROM`.
    pub fn nodes(&mut self) -> Vec<&mut Node> {
        let Self { columns, from, filter, groups, having, order, top, offset, .. } = self;
        let mut nodes = Vec::from_iter(columns.iter_mut().chain(groups).chain(order.iter_mut().map(|(key, _)| key)));
        nodes.extend([filter, having, top, offset].into_iter().flatten());
        for source in from {
            nodes.extend(&mut source.on);
            if let Rows::Queries(queries) = &mut source.rows {
                nodes.extend(queries.iter_mut().flat_map(Self::nodes));
            }
        }
        nodes
    }
}
