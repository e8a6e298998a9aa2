//! Binds values and conditions.

use super::Binder;
use crate::tsql::fault::{Fault, Result};
use crate::tsql::operators::{Cast, Operator, Part, result_type};
use crate::tsql::parse::syntax::{self, Case, Expression, Form};
use crate::tsql::tree::{Comparison, Global, Node, Op, Subquery};
use crate::tsql::types::{TEXT, Type};
use crate::value::Value;

impl Binder {
    pub fn value(&mut self, expression: &Expression) -> Result<Node> {
        let node = self.either(expression)?;
        if node.of_type == Type::Condition {
            return Err(Fault::syntax("a condition is no value; put it in CASE WHEN or IIF").at(expression.line));
        }
        Ok(node)
    }

    pub fn value_as(&mut self, expression: &Expression, to: Type) -> Result<Node> {
        let node = self.value(expression)?;
        self.convert(node, to).map_err(|fault| fault.at(expression.line))
    }

    pub fn condition(&mut self, expression: &Expression) -> Result<Node> {
        let node = self.either(expression)?;
        if node.of_type != Type::Condition {
            return Err(Fault::new(4145, "a value is no condition; compare it, as in `= 1`").at(expression.line));
        }
        Ok(node)
    }

    pub(super) fn values(&mut self, expressions: &[Expression]) -> Result<Vec<Node>> {
        expressions.iter().map(|expression| self.value(expression)).collect()
    }

    fn either(&mut self, Expression { form, line }: &Expression) -> Result<Node> {
        self.nested(1, |binder| binder.form(form)).map_err(|fault| fault.at(*line))
    }

    /// Each form has its own function, which keeps the frames of this recursion small.
    fn form(&mut self, form: &Form) -> Result<Node> {
        match form {
            Form::Literal(value, of_type) => self.literal(value, *of_type),
            Form::Variable(name) => self.variable(name),
            Form::Name(parts) => self.column(parts),
            Form::Chain(first, rest) => self.chain(first, rest),
            Form::Negative(operand) => self.value(operand).and_then(|operand| self.negative(operand)),
            Form::Compare(comparison, operands) => self.test(Op::Compare(*comparison), &operands[..]),
            Form::Between(operands) => self.between(operands),
            Form::Like(operands) => self.like(operands),
            Form::In(operands) => self.test(Op::In, operands),
            Form::IsNull(operand) => self.test(Op::IsNull, std::slice::from_ref(operand)),
            Form::Not(operand) => self.logic(Op::Not, std::slice::from_ref(operand)),
            Form::And(operands) => self.logic(Op::And, operands),
            Form::Or(operands) => self.logic(Op::Or, operands),
            Form::Case(case) => self.case(case),
            Form::Cast { operand, to, style, only_tries } => self.value(operand).and_then(|operand| {
                self.cast(Cast { from: operand.of_type, to: *to, style: *style, only_tries: *only_tries }, operand)
            }),
            Form::Call(call) => self.call(call),
            Form::InQuery(operand, query) => self.subquery(Subquery::In, Some(operand), query),
            Form::Subquery(query) => self.subquery(Subquery::Value, None, query),
            Form::Exists(query) => self.subquery(Subquery::Exists, None, query),
        }
    }

    fn literal(&mut self, value: &Value, of_type: Type) -> Result<Node> {
        self.copy(&Node::leaf(Op::Constant(value.clone()), of_type))
    }

    fn variable(&mut self, name: &str) -> Result<Node> {
        let global = match name.to_ascii_lowercase().as_str() {
            "@@rowcount" => Global::RowCount,
            "@@error" => Global::Error,
            "@@fetch_status" => Global::FetchStatus,
            "@@trancount" => Global::TransactionCount,
            other if other.starts_with("@@") => {
                let unknown = || Fault::unsupported(format_args!("{name} is not supported"));
                return super::call::fact(other).map(Node::constant).ok_or_else(unknown);
            }
            _ => return self.slot(name).and_then(|slot| self.node(Op::Variable(slot), vec![], self.variables[slot])),
        };
        self.node(Op::Global(global), Vec::new(), Type::Int)
    }

    fn chain(&mut self, first: &Expression, rest: &[(char, Expression)]) -> Result<Node> {
        let mut left = self.value(first)?;
        for (symbol, right) in rest {
            let right = self.value(right)?;
            left = self.arithmetic(*symbol, left, right)?;
        }
        Ok(left)
    }

    pub(super) fn arithmetic(&mut self, symbol: char, mut left: Node, right: Node) -> Result<Node> {
        match (left.of_type.common(right.of_type), symbol) {
            // One node for a whole chain, as scripts build a command from hundreds of parts.
            (Type::Text { .. }, '+') if left.op == Op::Apply(Operator::Concat) => {
                left.push(self.convert(right, TEXT)?);
                Ok(left)
            }
            (Type::Text { .. }, '+') => {
                let operands = vec![self.convert(left, TEXT)?, self.convert(right, TEXT)?];
                self.apply(Operator::Concat, operands, TEXT)
            }
            (Type::DateTime, '+' | '-') if right.of_type.is_whole() => {
                let days = if symbol == '-' { self.negative(right)? } else { right };
                self.add_to_date(Part::named("day").expect("it is a part"), days, left)
            }
            (common, _) if common == Type::Null || (common.is_number() && (common, symbol) != (Type::Float, '%')) => {
                let own = |node: &Node| if node.of_type.is_number() { node.of_type } else { common.max(Type::Bit) };
                let result = result_type(symbol, own(&left), own(&right));
                let operands = self.unite(vec![left, right])?.0;
                self.apply(Operator::Arithmetic(symbol, result), operands, result)
            }
            (common, _) => {
                let advice = if common.is_time() { "; use DATEADD or DATEDIFF" } else { "; CAST it first" };
                Err(Fault::new(402, format_args!("{symbol} does not work on {common}{advice}")))
            }
        }
    }

    pub(super) fn negative(&mut self, operand: Node) -> Result<Node> {
        self.arithmetic('-', Node::constant(Value::Int(0)), operand)
    }

    fn test(&mut self, op: Op, operands: &[Expression]) -> Result<Node> {
        let operands = self.values(operands)?;
        self.test_nodes(op, operands)
    }

    pub(super) fn test_nodes(&mut self, op: Op, operands: Vec<Node>) -> Result<Node> {
        let operands = self.unite(operands)?.0;
        self.node(op, operands, Type::Condition)
    }

    fn logic(&mut self, op: Op, operands: &[Expression]) -> Result<Node> {
        let operands = operands.iter().map(|operand| self.condition(operand)).collect::<Result<_>>()?;
        self.node(op, operands, Type::Condition)
    }

    fn between(&mut self, [operand, low, high]: &[Expression; 3]) -> Result<Node> {
        let operand = self.value(operand)?;
        let (above, below) = (vec![self.copy(&operand)?, self.value(low)?], vec![operand, self.value(high)?]);
        let above = self.test_nodes(Op::Compare(Comparison::AtLeast), above)?;
        let below = self.test_nodes(Op::Compare(Comparison::AtMost), below)?;
        self.node(Op::And, vec![above, below], Type::Condition)
    }

    fn like(&mut self, operands: &[Expression]) -> Result<Node> {
        let operands: Vec<_> = operands.iter().map(|operand| self.value_as(operand, TEXT)).collect::<Result<_>>()?;
        self.apply(Operator::Like, operands, Type::Condition)
    }

    fn case(&mut self, Case { operand, arms, otherwise }: &Case) -> Result<Node> {
        let operand = operand.as_ref().map(|operand| self.value(operand)).transpose()?;
        let (mut conditions, mut values) = (Vec::new(), Vec::new());
        for (when, then) in arms {
            conditions.push(match &operand {
                Some(operand) => {
                    let operands = vec![self.copy(operand)?, self.value(when)?];
                    self.test_nodes(Op::Compare(Comparison::Equal), operands)?
                }
                None => self.condition(when)?,
            });
            values.push(self.value(then)?);
        }
        values.push(otherwise.as_ref().map_or(Ok(Node::constant(Value::Null)), |value| self.value(value))?);
        self.choice(conditions, values)
    }

    /// There is one more value than there are conditions.
    pub(super) fn choice(&mut self, conditions: Vec<Node>, values: Vec<Node>) -> Result<Node> {
        let ((values, of_type), mut conditions) = (self.unite(values)?, conditions.into_iter());
        let operands = values.into_iter().flat_map(|value| conditions.next().into_iter().chain([value]));
        self.node(Op::Case, operands.collect(), of_type)
    }

    fn subquery(&mut self, kind: Subquery, operand: Option<&Expression>, query: &syntax::Query) -> Result<Node> {
        let mut operands = Vec::from_iter(operand.map(|operand| self.value(operand)).transpose()?);
        let mut query = Box::new(self.inner_query(query)?.query);
        if kind != Subquery::Exists && query.columns.len() != 1 {
            return Err(Fault::new(116, "only a subquery after EXISTS may have several columns"));
        }
        let of_type = if kind == Subquery::Value { query.columns[0].of_type } else { Type::Condition };
        match kind {
            Subquery::In => {
                operands.append(&mut query.columns);
                operands = self.unite(operands)?.0;
                query.columns.extend(operands.pop());
            }
            // A second row shows that there are too many.
            Subquery::Value => drop(query.top.get_or_insert(Node::constant(Value::Int(2)))),
            Subquery::Exists => {
                query.top.get_or_insert(Node::constant(Value::Int(1)));
                if !query.summarizes {
                    query.columns = vec![Node::constant(Value::Int(1))];
                }
            }
        }
        self.node(Op::Subquery(kind, query), operands, of_type)
    }
}
