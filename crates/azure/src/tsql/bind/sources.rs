//! Binds what a query reads, and finds its columns. Nothing but the views has a name here.

use sqlfleet_core::definitions::folded;
use sqlfleet_engine::views::{Kind, VIEWS, View};

use super::Binder;
use super::aggregate::Allowed;
use crate::tsql::fault::{Fault, Result};
use crate::tsql::limits;
use crate::tsql::parse::syntax::{self, Derived, Table};
use crate::tsql::tree::{Id, Join, Node, Op, Rows, Source, derived_column};
use crate::tsql::types::{DATETIME2, TEXT, Type};

/// Looking through so many takes about as long as making a node.
pub const COLUMNS_PER_NODE: usize = 64;

#[derive(Default)]
pub struct Scope {
    pub query: Id,
    pub allowed: Allowed,
    pub has_aggregates: bool,
    pub has_windows: bool,
    sources: Vec<Visible>,
}

struct Visible {
    /// Its alias, or its schema and name. Folded.
    name: Vec<String>,
    columns: Vec<(String, Node)>,
}

impl Scope {
    pub fn of(query: Id) -> Self {
        Self { query, ..Self::default() }
    }

    fn columns<'a>(&'a self, source: &[String]) -> impl Iterator<Item = &'a (String, Node)> {
        let source = folded_without_database(source);
        self.sources.iter().filter(move |own| own.name.ends_with(&source)).flat_map(|own| &own.columns)
    }
}

pub fn is_called(own: &str, folded_name: &str) -> bool {
    if own.is_ascii() { own.eq_ignore_ascii_case(folded_name) } else { folded(own) == folded_name }
}

/// There is one database, whatever it is called.
pub fn folded_without_database(name: &[String]) -> Vec<String> {
    name[usize::from(name.len() == 3)..].iter().map(|part| folded(part)).collect()
}

impl Binder {
    pub(super) fn column(&mut self, parts: &[String]) -> Result<Node> {
        let searched = self.scopes.iter().flat_map(|scope| &scope.sources).map(|source| source.columns.len());
        self.count(searched.sum::<usize>() / COLUMNS_PER_NODE)?;
        let mut node = self.find_column(parts)?;
        self.count(node.size()).map(|()| node)
    }

    fn find_column(&self, parts: &[String]) -> Result<Node> {
        let (name, source) = parts.split_last().expect("a name has a part");
        let name = folded(name);
        for scope in self.scopes.iter().rev() {
            let mut found = scope.columns(source).filter(|(own, _)| is_called(own, &name));
            match (found.next(), found.next()) {
                (Some((_, node)), None) => return Ok(node.clone()),
                (Some(_), Some(_)) => {
                    return Err(Fault::new(209, format_args!("several sources have a column {name}; say whose")));
                }
                // An inner alias hides an outer one.
                _ if !source.is_empty() && scope.columns(source).next().is_some() => break,
                _ => {}
            }
        }
        Err(Fault::new(207, format_args!("there is no column {}; text goes in single quotes", parts.join("."))))
    }

    /// For `*` and `source.*`.
    pub(super) fn all_columns(&mut self, source: &[String]) -> Result<Vec<(String, Node)>> {
        let mut columns =
            Vec::from_iter(self.scopes.last().into_iter().flat_map(|scope| scope.columns(source)).cloned());
        if columns.is_empty() {
            return Err(Fault::new(263, "this * has no source in FROM"));
        }
        self.count(columns.iter_mut().map(|(_, node)| node.size()).sum()).map(|()| columns)
    }

    /// Adds it to `from`, or what it asks of a row to `conditions`.
    pub(super) fn source(
        &mut self,
        syntax::Source { join, table, alias, on, .. }: &syntax::Source,
        from: &mut Vec<Source>,
        conditions: &mut Vec<Node>,
    ) -> Result<()> {
        let id = self.next_id();
        let (name, (rows, columns)) = match table {
            Table::Derived(derived) => (Vec::new(), self.derived(id, derived, self.scopes.len() - 1)?),
            Table::Named(name) => self.named_source(id, name)?,
            Table::Applied(derived) => {
                let (columns, has_a_row) = self.applied(id, derived)?;
                conditions.extend((*join == Join::Inner).then_some(has_a_row));
                return self.make_visible(Vec::new(), alias, columns);
            }
        };
        self.make_visible(name, alias, columns)?;
        from.push(Source { id, join: *join, rows, on: on.as_ref().map(|on| self.condition(on)).transpose()? });
        Ok(())
    }

    fn make_visible(&mut self, name: Vec<String>, alias: &Option<String>, columns: Vec<(String, Node)>) -> Result<()> {
        let name = alias.as_ref().map_or(name, |alias| vec![folded(alias)]);
        let sources = &mut self.scopes.last_mut().expect("a query is being bound").sources;
        if sources.iter().any(|other| other.name.last() == name.last()) {
            return Err(Fault::new(1013, format_args!("two sources are called {}; give one an alias", name.join("."))));
        }
        if sources.len() == limits::SOURCES {
            return Err(Fault::limit(format_args!("a query joins at most {} sources", limits::SOURCES)));
        }
        sources.push(Visible { name, columns });
        Ok(())
    }

    fn named_source(&mut self, id: Id, written: &[String]) -> Result<(Vec<String>, Contents)> {
        let name = folded_without_database(written);
        if let Some(position) = self.named.iter().position(|named| name == [folded(&named.0)]) {
            // It sees only those before it, so none is recursive.
            let mut later = self.named.split_off(position);
            let contents = self.derived(id, &later[0].1, 0)?;
            self.named.append(&mut later);
            return Ok((name, contents));
        }
        let view = VIEWS.into_iter().find(|view| name == [view.schema, view.name]).ok_or_else(|| no_view(written))?;
        let column = |&(name, kind): &(&str, Kind)| {
            (name.to_owned(), Node::leaf(Op::Column(id, name.to_owned()), type_of(kind)))
        };
        self.count(view.columns.len())?;
        Ok((name, (Rows::View(view), view.columns.iter().map(column).collect())))
    }

    /// It sees the columns of only so many of the queries around it.
    fn derived(&mut self, id: Id, derived: &Derived, scopes: usize) -> Result<Contents> {
        let mut hidden = self.scopes.split_off(scopes);
        let bound = self.inner_query(&derived.query)?;
        self.scopes.append(&mut hidden);
        let columns =
            column_names(derived, &bound.names)?.into_iter().zip(columns_of(id, &bound.query.columns)).collect();
        Ok((Rows::Queries(vec![bound.query]), columns))
    }
}

type Contents = (Rows, Vec<(String, Node)>);

/// Those after its alias, or else its own.
pub fn column_names(derived: &Derived, own: &[String]) -> Result<Vec<String>> {
    let names = if derived.columns.is_empty() { own } else { &derived.columns };
    if names.len() != own.len() || names.iter().any(String::is_empty) {
        return Err(Fault::new(8155, "each column of a subquery in FROM or WITH needs one name"));
    }
    Ok(names.to_vec())
}

/// The columns of a subquery in `FROM`, from outside.
pub fn columns_of(source: Id, inner: &[Node]) -> Vec<Node> {
    let column = |(index, inner): (usize, &Node)| Node::leaf(Op::Column(source, derived_column(index)), inner.of_type);
    inner.iter().enumerate().map(column).collect()
}

fn type_of(kind: Kind) -> Type {
    match kind {
        Kind::Flag => Type::Bit,
        Kind::Int => Type::Int,
        Kind::Float => Type::Float,
        Kind::Text => TEXT,
        Kind::Id => Type::Guid,
        Kind::Time => DATETIME2,
    }
}

fn no_view(name: &[String]) -> Fault {
    let public = |view: &&View| (view.schema == "jobs").then(|| format!("jobs.{}", view.name));
    let views = Vec::from_iter(VIEWS.iter().filter_map(public)).join(", ");
    Fault::new(208, format_args!("there is no view {}; a query can read {views}", name.join(".")))
}
