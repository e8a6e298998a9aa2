//! Resolves the names in expressions and queries, and settles their types.

mod aggregate;
mod applied;
mod call;
mod expression;
mod query;
mod sources;

use std::collections::HashMap;
use std::rc::Rc;

use sqlfleet_core::definitions::folded;

use super::fault::{Fault, Result};
use super::limits;
use super::operators::{Cast, Operator};
use super::parse::syntax::Derived;
use super::tree::{Id, Node, Op};
use super::types::Type;
use crate::value::Value;
pub use query::Bound;
use sources::Scope;
pub use sources::folded_without_database;

#[derive(Default)]
pub struct Binder {
    /// The type of each variable.
    pub variables: Vec<Type>,
    slots: HashMap<String, usize>,
    /// Of the queries around what is being bound, the innermost last.
    scopes: Vec<Scope>,
    /// The statement's `WITH` queries. Each use binds one anew.
    named: Vec<Rc<(String, Derived)>>,
    last_id: Id,
    nodes: usize,
    nesting: u32,
}

impl Binder {
    pub fn declare(&mut self, name: &str, of_type: Type) -> Result<usize> {
        if name.starts_with("@@") || self.slots.insert(folded(name), self.variables.len()).is_some() {
            return Err(Fault::new(134, format_args!("the variable {name} is declared already")));
        }
        self.variables.push(of_type);
        Ok(self.variables.len() - 1)
    }

    pub fn slot(&self, name: &str) -> Result<usize> {
        let unknown = || Fault::new(137, format_args!("{name} is not declared; a variable lasts until the next GO"));
        self.slots.get(&folded(name)).copied().ok_or_else(unknown)
    }

    pub fn convert(&mut self, node: Node, to: Type) -> Result<Node> {
        self.cast(Cast::implicit(node.of_type, to), node)
    }

    fn cast(&mut self, cast: Cast, node: Node) -> Result<Node> {
        cast.check()?;
        match node.of_type {
            from if from == cast.to => Ok(node),
            Type::Null => Ok(Node::leaf(Op::Constant(Value::Null), cast.to)),
            _ => self.apply(Operator::Cast(cast), vec![node], cast.to),
        }
    }

    /// Converts them all to the type in which they meet.
    fn unite(&mut self, nodes: Vec<Node>) -> Result<(Vec<Node>, Type)> {
        let common = nodes.iter().map(|node| node.of_type).reduce(Type::common).unwrap_or(Type::Null);
        Ok((nodes.into_iter().map(|node| self.convert(node, common)).collect::<Result<_>>()?, common))
    }

    fn apply(&mut self, operator: Operator, operands: Vec<Node>, result: Type) -> Result<Node> {
        self.node(Op::Apply(operator), operands, result)
    }

    fn node(&mut self, op: Op, operands: Vec<Node>, of_type: Type) -> Result<Node> {
        let node = Node::new(op, operands, of_type);
        if node.depth > limits::DEPTH {
            return Err(too_deep());
        }
        self.count(1).map(|()| node)
    }

    fn copy(&mut self, node: &Node) -> Result<Node> {
        let mut copy = node.clone();
        self.count(copy.size()).map(|()| copy)
    }

    fn count(&mut self, nodes: usize) -> Result<()> {
        self.nodes += nodes;
        if self.nodes > limits::NODES {
            return Err(Fault::limit("the batch is too complex; simplify its expressions, or split it with GO"));
        }
        Ok(())
    }

    /// The parser has bounded the depth of what is written, but `WITH` queries add up theirs.
    fn nested<T>(&mut self, levels: u32, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.nesting += levels;
        if self.nesting > limits::DEPTH {
            return Err(too_deep());
        }
        bind(self).inspect(|_| self.nesting -= levels)
    }

    fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }
}

fn too_deep() -> Fault {
    Fault::limit(format_args!("operators and subqueries go more than {} deep here; use variables", limits::DEPTH))
}
