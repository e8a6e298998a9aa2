//! Expressions and queries as they are written, before their names and types are known.

use crate::tsql::tree::{Comparison, Join};
use crate::tsql::types::Type;
use crate::value::Value;

pub struct Expression {
    pub form: Form,
    pub line: u32,
}

pub enum Form {
    Literal(Value, Type),
    Variable(String),
    /// A column, or a part of a date.
    Name(Vec<String>),
    /// Operators of one precedence, from left to right. A list, so that a long one takes no stack.
    Chain(Box<Expression>, Vec<(char, Expression)>),
    Negative(Box<Expression>),
    Compare(Comparison, Box<[Expression; 2]>),
    Between(Box<[Expression; 3]>),
    /// The text, the pattern, and perhaps the escape.
    Like(Vec<Expression>),
    /// The operand, and then the list.
    In(Vec<Expression>),
    InQuery(Box<Expression>, Box<Query>),
    IsNull(Box<Expression>),
    Not(Box<Expression>),
    And(Vec<Expression>),
    Or(Vec<Expression>),
    Case(Box<Case>),
    Cast {
        operand: Box<Expression>,
        to: Type,
        style: Option<u16>,
        only_tries: bool,
    },
    Call(Box<Call>),
    Subquery(Box<Query>),
    Exists(Box<Query>),
}

pub struct Case {
    pub operand: Option<Expression>,
    pub arms: Vec<(Expression, Expression)>,
    pub otherwise: Option<Expression>,
}

#[derive(Default)]
pub struct Call {
    /// In lower case.
    pub name: String,
    /// None for `COUNT(*)`.
    pub arguments: Vec<Expression>,
    pub is_distinct: bool,
    pub within_group: Vec<Order>,
    pub over: Option<Over>,
}

pub struct Over {
    pub partitions: Vec<Expression>,
    pub order: Vec<Order>,
}

pub struct Order {
    pub key: Expression,
    pub is_descending: bool,
}

pub struct Query {
    pub first: Select,
    /// Each with whether it is `UNION ALL`.
    pub unions: Vec<(bool, Select)>,
    pub order: Vec<Order>,
    pub offset: Option<Expression>,
    pub fetch: Option<Expression>,
}

#[derive(Default)]
pub struct Select {
    pub line: u32,
    pub is_distinct: bool,
    pub top: Option<Expression>,
    pub items: Vec<Item>,
    pub from: Vec<Source>,
    pub filter: Option<Expression>,
    pub groups: Vec<Expression>,
    pub having: Option<Expression>,
}

pub enum Item {
    /// `*`, after the name of a source if it has one.
    All(Vec<String>),
    Column(Expression, Option<String>),
    Assignment(String, Expression),
}

pub struct Source {
    pub line: u32,
    pub join: Join,
    pub table: Table,
    pub alias: Option<String>,
    pub on: Option<Expression>,
}

pub enum Table {
    Named(Vec<String>),
    Derived(Box<Derived>),
    /// After `APPLY`, where it sees the sources before it. `OUTER` is a left join.
    Applied(Box<Derived>),
}

pub struct Derived {
    pub query: Query,
    /// Empty where the query's own names hold.
    pub columns: Vec<String>,
}

/// A query with its `WITH` clause.
pub struct Statement {
    pub named: Vec<(String, Derived)>,
    pub query: Query,
}
