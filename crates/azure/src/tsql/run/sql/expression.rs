//! Writes values and conditions.

use sqlfleet_engine::views::{Datum, FOLDED_JOB_NAME, Flavor, comparable};

use super::{Place, Writer, clause, sql_type, text_too_large, too_large, within_limit};
use crate::tsql::fault::{Fault, Result};
use crate::tsql::limits;
use crate::tsql::operators::like::Pattern;
use crate::tsql::operators::{Operator, to_datum};
use crate::tsql::tree::{Aggregate, Comparison, Node, Op, Query, Subquery, derived_column};
use crate::tsql::types::Type;
use crate::value::Value;

impl Writer {
    pub fn node(&mut self, Node { op, operands, of_type, .. }: &Node) -> Result<String> {
        within_limit(match op {
            Op::Constant(value) => self.constant(value, *of_type)?,
            Op::Column(source, name) => format!("s{source}.{name}"),
            Op::Apply(operator) => self.apply(operator, operands)?,
            Op::Compare(comparison) => format!("({})", self.keys(operands)?.join(symbol(*comparison))),
            Op::In => self.keys(operands).map(|keys| format!("({} in ({}))", keys[0], keys[1..].join(", ")))?,
            Op::And | Op::Or => self.logic(*op == Op::Or, operands)?,
            Op::Aggregate(aggregate) => self.aggregate(aggregate, operands, *of_type)?,
            Op::Subquery(kind, query) => self.subquery(*kind, query, operands)?,
            _ => self.each(operands, Self::node).map(|parts| self.plain(op, &parts))?,
        })
    }

    fn plain(&self, op: &Op, parts: &[String]) -> String {
        match op {
            Op::Not => format!("(not {})", parts[0]),
            Op::IsNull => format!("({} is null)", parts[0]),
            Op::Coalesce => format!("coalesce({})", parts.join(", ")),
            Op::Case => {
                let (arms, otherwise) = parts.as_chunks();
                let arms = String::from_iter(arms.iter().map(|[when, then]| format!(" when {when} then {then}")));
                format!("(case{arms} else {} end)", otherwise[0])
            }
            // PostgreSQL can't see that it is what the rows are grouped by.
            Op::GroupKey if self.flavor == Flavor::Postgres => format!("min({})", parts[0]),
            Op::GroupKey => parts[0].clone(),
            _ => unreachable!("what depends on no row is folded"),
        }
    }

    fn constant(&mut self, value: &Value, of_type: Type) -> Result<String> {
        Ok(match (to_datum(value.clone()), of_type) {
            (Datum::Null, _) => format!("cast(null as {})", sql_type(of_type)),
            (Datum::Int(truth), Type::Condition) => (truth != 0).to_string(),
            (Datum::Int(number), _) => format!("cast({number} as bigint)"),
            (Datum::Text(text), _) if text.contains('\0') => return Err(Fault::unsupported("a text here holds a NUL")),
            (Datum::Text(text), _) if text.len() > limits::QUERY_TEXT_BYTES => return Err(text_too_large()),
            _ if self.parameters.len() == limits::QUERY_PARAMETERS => return Err(too_large()),
            (datum, _) => {
                self.parameters.push(datum);
                format!("${}", self.parameters.len())
            }
        })
    }

    /// Leaves out the constants, as in `@name IS NULL OR job_name = @name`, which would keep SQLite from an index.
    pub(super) fn logic(&mut self, is_or: bool, operands: &[Node]) -> Result<String> {
        let is = |node: &Node, truth| node.op == Op::Constant(Value::Bit(truth));
        if operands.iter().any(|operand| is(operand, is_or)) {
            return Ok(is_or.to_string());
        }
        let mut parts = self.each(operands, Self::node)?;
        parts.retain(|part| *part != (!is_or).to_string());
        let joined = parts.join(if is_or { " or " } else { " and " });
        Ok(if parts.is_empty() { (!is_or).to_string() } else { format!("({joined})") })
    }

    /// The form in which it is compared, grouped and sorted.
    pub(super) fn key(&mut self, node: &Node) -> Result<String> {
        match &node.op {
            Op::Column(source, name) if self.stored_keys.contains(&(*source, name.clone())) => {
                Ok(format!("s{source}.{name}_key"))
            }
            _ => self.node(node).map(|sql| self.as_key(sql, node.of_type)),
        }
    }

    fn as_key(&self, sql: String, of_type: Type) -> String {
        match self.flavor {
            _ if !of_type.is_text() => sql,
            Flavor::Sqlite => format!("comparable({sql})"),
            Flavor::Postgres => format!("(lower(rtrim({sql})) collate \"C\")"),
        }
    }

    /// A job's name is stored folded too, with an index.
    pub(super) fn folded(&self, node: &Node) -> Option<Node> {
        match &node.op {
            Op::Column(source, name) if name == "job_name" => {
                let has_it = self.views.get(source).is_some_and(|view| view.has(FOLDED_JOB_NAME));
                has_it.then(|| Node::leaf(Op::Column(*source, FOLDED_JOB_NAME.to_owned()), node.of_type))
            }
            Op::Constant(Value::Text(text)) => Some(Node::constant(Value::Text(comparable(text)))),
            _ => None,
        }
    }

    /// Of what is compared with each other.
    fn keys(&mut self, nodes: &[Node]) -> Result<Vec<String>> {
        match nodes.iter().map(|node| self.folded(node)).collect::<Option<Vec<_>>>() {
            Some(folded) => self.each(&folded, Self::node),
            None => self.each(nodes, Self::key),
        }
    }

    fn apply(&mut self, operator: &Operator, operands: &[Node]) -> Result<String> {
        let only_selected = |what: &str| {
            Fault::unsupported(format_args!(
                "with a PostgreSQL job database, {what} works only among a result's columns"
            ))
        };
        let parts = match (operator, self.flavor) {
            (Operator::Cast(cast), _) if cast.changes_nothing() => return self.node(&operands[0]),
            (Operator::Concat, Flavor::Postgres) => {
                return Ok(format!("({})", self.each(operands, Self::node)?.join(" || ")));
            }
            (_, Flavor::Sqlite) => {
                let parts = self.each(operands, Self::node)?.join(", ");
                return Ok(self.call_back(operator, operands.iter().map(|operand| operand.of_type).collect(), &parts));
            }
            (Operator::Like, Flavor::Postgres) => {
                let value = |node: &Node| if let Op::Constant(value) = &node.op { Some(value.clone()) } else { None };
                let pattern: Option<Vec<_>> = operands[1..].iter().map(value).collect();
                let pattern = pattern.ok_or_else(|| only_selected("LIKE with a column in its pattern"))?;
                if pattern.contains(&Value::Null) {
                    return self.constant(&Value::Null, Type::Condition);
                }
                let expression = Node::constant(Value::Text(Pattern::new(&pattern)?.regular_expression()));
                vec![self.node(&operands[0])?, self.node(&expression)?]
            }
            (_, Flavor::Postgres) => self.each(operands, Self::node)?,
        };
        let template = operator.postgres().ok_or_else(|| only_selected("this function or conversion of a column"))?;
        let mut pieces = template.split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        let operand =
            |piece: &str| format!("{}{}", parts[usize::from(piece.as_bytes()[0] - b'0')], &piece["0}".len()..]);
        Ok(format!("({start}{})", String::from_iter(pieces.map(operand))))
    }

    fn call_back(&mut self, operator: &Operator, types: Vec<Type>, operands: &str) -> String {
        self.operators.push((operator.clone(), types));
        format!("compute({}, {operands})", self.operators.len() - 1)
    }

    fn aggregate(&mut self, aggregate: &Aggregate, operands: &[Node], of_type: Type) -> Result<String> {
        let Aggregate { function, is_distinct, partitions, descending, .. } = aggregate;
        let (arguments, keys) = operands.split_at(aggregate.arguments);
        let (partition_keys, order_keys) = keys.split_at(partitions.unwrap_or(0));
        let partition = clause("partition by ", &self.each(partition_keys, Self::key)?);
        let order = self.order(order_keys.iter().zip(descending.iter().copied()))?;
        let (order, over) = if partitions.is_some() {
            (String::new(), format!(" over ({partition}{order})"))
        } else {
            (order, String::new())
        };
        let list = self.each(arguments, Self::node)?.join(", ");
        Ok(match (*function, self.flavor) {
            ("count", _) if arguments.is_empty() => format!("count(*){over}"),
            ("min" | "max", Flavor::Sqlite) if of_type.is_text() => format!("{function}({list} collate nocase){over}"),
            ("min" | "max", Flavor::Postgres) if of_type.is_text() => {
                let key = self.as_key(list.clone(), of_type);
                format!(
                    "(({function}(array[{key}, {list}]) filter (where {list} is not null){over})[2] collate \"default\")"
                )
            }
            _ => {
                let list =
                    if *is_distinct { format!("distinct {}", self.as_key(list, arguments[0].of_type)) } else { list };
                format!("cast({function}({list}{order}){over} as {})", sql_type(of_type))
            }
        })
    }

    fn subquery(&mut self, kind: Subquery, query: &Query, operands: &[Node]) -> Result<String> {
        let (rows, column) = (self.select(query, Place::Subquery)?, derived_column(0));
        Ok(match kind {
            Subquery::Exists => format!("exists ({rows})"),
            Subquery::In => {
                let (sought, member) = (self.key(&operands[0])?, self.as_key(column, operands[0].of_type));
                format!("({sought} in (select {member} from ({rows}) as members))")
            }
            // SQLite would take the first of several rows.
            Subquery::Value if self.flavor == Flavor::Sqlite => {
                let check = self.call_back(&Operator::AtMostOne, vec![Type::BigInt], "count(*)");
                format!("(select case when {check} then min({column}) end from ({rows}))")
            }
            Subquery::Value => format!("({rows})"),
        })
    }
}

fn symbol(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => " = ",
        Comparison::Unequal => " <> ",
        Comparison::Less => " < ",
        Comparison::AtMost => " <= ",
        Comparison::Greater => " > ",
        Comparison::AtLeast => " >= ",
    }
}
