//! Reads `SELECT`.

use super::syntax::{Derived, Expression, Form, Item, Order, Query, Select, Source, Statement, Table};
use super::{Kind, Parser};
use crate::tsql::fault::{Fault, Result};
use crate::tsql::tree::Join;

/// No read here takes or waits for a lock, so these change nothing.
const TABLE_HINTS: &str = "nolock readuncommitted readcommitted readpast";
const JOINS: [(&str, Join); 8] = [
    ("join", Join::Inner),
    ("inner join", Join::Inner),
    ("left join", Join::Left),
    ("left outer join", Join::Left),
    ("right join", Join::Right),
    ("right outer join", Join::Right),
    ("full join", Join::Full),
    ("full outer join", Join::Full),
];
const APPLIES: [(&str, Join); 2] = [("cross apply", Join::Inner), ("outer apply", Join::Left)];

impl Parser<'_> {
    pub fn query_statement(&mut self) -> Result<Statement> {
        let named = |parser: &mut Self| {
            let (name, columns) = (parser.name()?, parser.column_names()?);
            parser.expect("as")?;
            Ok((name, Derived { query: *parser.in_parentheses(Self::query)?, columns }))
        };
        let named = self.after("with", |parser| parser.list(named))?.unwrap_or_default();
        let query = *self.query()?;
        self.after("option", |parser| parser.in_parentheses(|parser| parser.list(Self::query_hint)))?;
        self.refuse("for xml", "").and(self.refuse("for json", ""))?;
        self.refuse("limit", "write SELECT TOP n").map(|()| Statement { named, query })
    }

    /// Those that can't change a result.
    fn query_hint(&mut self) -> Result<()> {
        if self.accept("maxdop") {
            return self.expect_kind(Kind::Number, "a number").map(drop);
        }
        if self.accept("recompile") { Ok(()) } else { Err(self.unexpected("`RECOMPILE` or `MAXDOP`")) }
    }

    /// The rows of `VALUES`, as a `UNION ALL`.
    fn listed_rows(&mut self) -> Result<Box<Query>> {
        let row = |parser: &mut Self| {
            let line = parser.peek().line;
            let values = parser.in_parentheses(|parser| parser.list(Self::sum))?;
            let items = values.into_iter().map(|value| Item::Column(value, None)).collect();
            Ok(Select { line, items, ..Select::default() })
        };
        let mut rows = self.list(row)?;
        let (first, unions) = (rows.remove(0), rows.into_iter().map(|row| (true, row)).collect());
        Ok(Box::new(Query { first, unions, order: Vec::new(), offset: None, fetch: None }))
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        let (first, mut unions) = (self.select()?, Vec::new());
        while self.accept("union") {
            unions.push((self.accept("all"), self.select()?));
        }
        self.refuse("except", "use NOT EXISTS").and(self.refuse("intersect", "use EXISTS"))?;
        let order = self.order()?;
        let rows = |parser: &mut Self| {
            let count = parser.sum()?;
            if parser.accept_one_of("row rows") { Ok(count) } else { Err(parser.unexpected("`ROWS`")) }
        };
        let offset = if order.is_empty() { None } else { self.after("offset", rows)? };
        // With FROM or a name after it, it is the statement that reads a cursor.
        let is_fetched =
            offset.is_some() && !self.ahead(2).is("from") && (self.accept("fetch next") || self.accept("fetch first"));
        let fetch = is_fetched.then(|| rows(self).and_then(|count| self.expect("only").map(|()| count))).transpose()?;
        self.refuse("for xml", "STRING_AGG joins texts")?;
        Ok(Box::new(Query { first, unions, order, offset, fetch }))
    }

    pub fn order(&mut self) -> Result<Vec<Order>> {
        let key = |parser: &mut Self| {
            Ok(Order { key: parser.sum()?, is_descending: !parser.accept("asc") && parser.accept("desc") })
        };
        Ok(self.after("order by", |parser| parser.list(key))?.unwrap_or_default())
    }

    fn select(&mut self) -> Result<Select> {
        let line = self.peek().line;
        self.expect("select")?;
        let is_distinct = !self.accept("all") && self.accept("distinct");
        let top = self.after("top", Self::signed)?;
        self.refuse("percent", "").and(self.refuse("with ties", ""))?;
        let items = self.list(Self::item)?;
        self.refuse("into", "the job database holds no tables of yours")?;
        Ok(Select {
            line,
            is_distinct,
            top,
            items,
            from: self.after("from", Self::sources)?.unwrap_or_default(),
            filter: self.after("where", Self::expression)?,
            groups: self.after("group by", |parser| parser.list(Self::sum))?.unwrap_or_default(),
            having: self.after("having", Self::expression)?,
        })
    }

    fn item(&mut self) -> Result<Item> {
        let first = self.peek();
        if self.accept("*") {
            return Ok(Item::All(Vec::new()));
        }
        if first.kind == Kind::Variable && self.ahead(1).is_one_of("= += -= *= /= %=") {
            return self.assignment().map(|(variable, value)| Item::Assignment(variable, value));
        }
        if (first.is_name() || first.kind == Kind::String) && self.ahead(1).is("=") {
            let (alias, _) = (self.take().content(), self.take());
            return Ok(Item::Column(self.expression()?, Some(alias)));
        }
        match self.expression()? {
            Expression { form: Form::Name(source), .. } if self.accept(". *") => Ok(Item::All(source)),
            value => Ok(Item::Column(value, self.alias()?)),
        }
    }

    /// `@name = value`, or with `+=` and its kin.
    pub fn assignment(&mut self) -> Result<(String, Expression)> {
        let (line, name) = (self.peek().line, self.expect_kind(Kind::Variable, "a variable")?.content());
        if !self.peek().is_one_of("+= -= *= /= %=") {
            return self.expect("=").and_then(|()| self.expression()).map(|value| (name, value));
        }
        let before = Box::new(Expression { form: Form::Variable(name.clone()), line });
        let change = (char::from(self.take().text.as_bytes()[0]), self.expression()?);
        Ok((name, Expression { form: Form::Chain(before, vec![change]), line }))
    }

    fn alias(&mut self) -> Result<Option<String>> {
        let is_announced = self.accept("as");
        let is_label = self.ahead(1).is(":");
        if self.peek().kind == Kind::String {
            return Ok(Some(self.take().content()));
        }
        (is_announced || (self.peek().is_name() && !is_label)).then(|| self.name()).transpose()
    }

    fn column_names(&mut self) -> Result<Vec<String>> {
        let is_list = self.sees("(") && self.ahead(1).is_name();
        if is_list { self.in_parentheses(|parser| parser.list(Self::name)) } else { Ok(Vec::new()) }
    }

    fn sources(&mut self) -> Result<Vec<Source>> {
        let (mut sources, mut is_loose) = (vec![self.source(Join::Inner)?], false);
        loop {
            self.refuse("pivot", "")?;
            is_loose |= self.sees(",") || APPLIES.iter().any(|(words, _)| self.sees(words));
            if let Some(&(_, join)) = APPLIES.iter().find(|(words, _)| self.accept(words)) {
                let source = self.source(join)?;
                let Table::Derived(derived) = source.table else {
                    return Err(Fault::unsupported("APPLY takes a subquery in parentheses").at(source.line));
                };
                sources.push(Source { table: Table::Applied(derived), ..source });
                continue;
            }
            if self.accept(",") || self.accept("cross join") {
                sources.push(self.source(Join::Inner)?);
                continue;
            }
            let Some(&(_, join)) = JOINS.iter().find(|(words, _)| self.accept(words)) else { return Ok(sources) };
            // Sources are joined from left to right, but a comma would bind less tightly than these. And what is
            // applied would not turn NULL.
            if is_loose && matches!(join, Join::Right | Join::Full) {
                return Err(
                    Fault::unsupported("a RIGHT or FULL JOIN can't follow a comma or APPLY").at(self.peek().line)
                );
            }
            let source = self.source(join)?;
            self.expect("on")?;
            sources.push(Source { on: Some(self.expression()?), ..source });
        }
    }

    fn source(&mut self, join: Join) -> Result<Source> {
        let line = self.peek().line;
        if self.sees("(") {
            let rows = |parser: &mut Self| if parser.accept("values") { parser.listed_rows() } else { parser.query() };
            let (query, alias) = (*self.in_parentheses(rows)?, self.alias()?);
            let alias = Some(alias.ok_or_else(|| self.unexpected("a name for the subquery"))?);
            let table = Table::Derived(Box::new(Derived { query, columns: self.column_names()? }));
            return Ok(Source { line, join, table, alias, on: None });
        }
        let name = self.dotted_name()?;
        if self.sees("(") && !self.ahead(1).is_one_of(TABLE_HINTS) && !self.sees("( select") {
            return Err(Fault::unsupported(format_args!("the function {} is not supported", name.join("."))).at(line));
        }
        let alias = self.alias()?;
        if (self.sees("with (") && self.accept("with")) || self.ahead(1).is_one_of(TABLE_HINTS) {
            let hint = |parser: &mut Self| {
                if parser.accept_one_of(TABLE_HINTS) { Ok(()) } else { Err(parser.unexpected("`NOLOCK`")) }
            };
            self.in_parentheses(|parser| parser.list(hint))?;
        }
        Ok(Source { line, join, table: Table::Named(name), alias, on: None })
    }
}
