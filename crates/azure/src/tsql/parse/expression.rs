//! Reads values and conditions alike, as a parenthesis can open either. The binder tells them apart.

use super::syntax::{Call, Case, Expression, Form, Over};
use super::{Kind, Parser, Token};
use crate::tsql::fault::{Fault, Result};
use crate::tsql::tree::Comparison;
use crate::tsql::types::{MOST_DIGITS, TEXT, Type};
use crate::value::Value;

const CAST_LENGTH: u16 = 30;
const COMPARISONS: [(&str, Comparison); 6] = [
    ("=", Comparison::Equal),
    ("<> !=", Comparison::Unequal),
    ("<", Comparison::Less),
    ("<= !>", Comparison::AtMost),
    (">", Comparison::Greater),
    (">= !<", Comparison::AtLeast),
];

impl Parser<'_> {
    pub fn expression(&mut self) -> Result<Expression> {
        self.joined("or", Form::Or, |parser| parser.joined("and", Form::And, Self::negation))
    }

    fn joined(
        &mut self,
        word: &str,
        form: fn(Vec<Expression>) -> Form,
        part: fn(&mut Self) -> Result<Expression>,
    ) -> Result<Expression> {
        let (line, mut parts) = (self.peek().line, vec![part(self)?]);
        while self.accept(word) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Expression { form: form(parts), line } })
    }

    fn negation(&mut self) -> Result<Expression> {
        if self.accept("not") { self.nested(Self::negation).map(not) } else { self.predicate() }
    }

    fn predicate(&mut self) -> Result<Expression> {
        let (line, operand) = (self.peek().line, self.sum()?);
        self.refuse("collate", "text always compares without case")?;
        self.refuse("at time zone", "all times are UTC, and DATEADD can shift one")?;
        let is_negated = self.sees("is not") || (self.ahead(1).is_one_of("in like between") && self.accept("not"));
        let form = if let Some((_, comparison)) = COMPARISONS.iter().find(|(symbols, _)| self.accept_one_of(symbols)) {
            ["any", "all", "some"].iter().try_for_each(|word| self.refuse(word, "use IN or EXISTS"))?;
            Form::Compare(*comparison, Box::new([operand, self.sum()?]))
        } else if self.accept("is null") || self.accept("is not null") {
            Form::IsNull(Box::new(operand))
        } else if self.accept("between") {
            Form::Between(Box::new([operand, self.sum()?, self.expect("and").and_then(|()| self.sum())?]))
        } else if self.accept("like") {
            Form::Like([operand, self.sum()?].into_iter().chain(self.after("escape", Self::sum)?).collect())
        } else if self.accept("in") {
            self.in_parentheses(|parser| parser.members(operand))?
        } else {
            return Ok(operand);
        };
        Ok(if is_negated { not(Expression { form, line }) } else { Expression { form, line } })
    }

    fn members(&mut self, operand: Expression) -> Result<Form> {
        if self.sees("select") {
            return Ok(Form::InQuery(Box::new(operand), self.query()?));
        }
        Ok(Form::In([operand].into_iter().chain(self.list(Self::sum)?).collect()))
    }

    pub fn sum(&mut self) -> Result<Expression> {
        self.chain("+ -", |parser| parser.chain("* / %", Self::signed))
    }

    fn chain(&mut self, operators: &str, operand: fn(&mut Self) -> Result<Expression>) -> Result<Expression> {
        let (line, first, mut rest) = (self.peek().line, operand(self)?, Vec::new());
        while self.peek().is_one_of(operators) {
            rest.push((char::from(self.take().text.as_bytes()[0]), operand(self)?));
        }
        Ok(if rest.is_empty() { first } else { Expression { form: Form::Chain(Box::new(first), rest), line } })
    }

    pub fn signed(&mut self) -> Result<Expression> {
        let line = self.peek().line;
        if self.accept("+") {
            self.nested(Self::signed)
        } else if self.accept("-") {
            Ok(Expression { form: Form::Negative(Box::new(self.nested(Self::signed)?)), line })
        } else if self.sees("(") && !self.sees("( select") {
            self.in_parentheses(Self::expression)
        } else {
            Ok(Expression { form: self.operand()?, line })
        }
    }

    fn operand(&mut self) -> Result<Form> {
        let token = self.peek();
        let is_called = self.ahead(1).is("(") && (token.is_name() || token.is_one_of("left right coalesce nullif"));
        match token.kind {
            Kind::String => Ok(Form::Literal(Value::Text(self.take().content()), TEXT)),
            Kind::Number => number(self.take()),
            Kind::Variable => Ok(Form::Variable(self.take().content())),
            _ if self.accept("null") => Ok(Form::Literal(Value::Null, Type::Null)),
            _ if self.sees("(") => self.in_parentheses(Self::query).map(Form::Subquery),
            _ if self.accept("exists") => self.in_parentheses(Self::query).map(Form::Exists),
            _ if self.accept("case") => self.nested(Self::case),
            _ if self.ahead(1).is("(") && self.accept_one_of("cast try_cast convert try_convert") => {
                self.in_parentheses(|parser| parser.cast(token))
            }
            _ if self.accept_one_of("current_timestamp current_user session_user system_user user") => {
                Ok(Form::Call(Box::new(Call { name: token.text.to_lowercase(), ..Call::default() })))
            }
            _ if is_called => self.call(),
            _ if token.is_name() => self.dotted_name().map(Form::Name),
            _ => Err(self.unexpected("a value")),
        }
    }

    fn case(&mut self) -> Result<Form> {
        let (operand, mut arms) = ((!self.sees("when")).then(|| self.sum()).transpose()?, Vec::new());
        while arms.is_empty() || self.sees("when") {
            self.expect("when")?;
            arms.push((self.expression()?, self.expect("then").and_then(|()| self.sum())?));
        }
        let otherwise = self.after("else", Self::sum)?;
        self.expect("end").map(|()| Form::Case(Box::new(Case { operand, arms, otherwise })))
    }

    fn cast(&mut self, word: Token<'_>) -> Result<Form> {
        let (operand, to, style);
        if word.is_one_of("cast try_cast") {
            (operand, to, style) = (self.sum()?, self.expect("as").and_then(|()| self.type_name(CAST_LENGTH))?, None);
        } else {
            (to, operand) = (self.type_name(CAST_LENGTH)?, self.expect(",").and_then(|()| self.sum())?);
            style = self.after(",", Self::small_number)?;
        }
        Ok(Form::Cast { operand: Box::new(operand), to, style, only_tries: word.is_one_of("try_cast try_convert") })
    }

    fn call(&mut self) -> Result<Form> {
        let mut call = Box::new(Call { name: self.take().content().to_lowercase(), ..Call::default() });
        let counts_rows = call.name.starts_with("count") && self.accept("( * )");
        if !counts_rows && !self.accept("( )") {
            call.arguments = self.in_parentheses(|parser| {
                call.is_distinct = !parser.accept("all") && parser.accept("distinct");
                parser.list(Self::expression)
            })?;
        }
        if self.accept("within group") {
            call.within_group = self.in_parentheses(Self::order)?;
        }
        call.over = self.after("over", |parser| parser.in_parentheses(Self::over))?;
        Ok(Form::Call(call))
    }

    fn over(&mut self) -> Result<Over> {
        let partitions = self.after("partition by", |parser| parser.list(Self::sum))?.unwrap_or_default();
        let order = self.order()?;
        self.refuse("rows", "").and(self.refuse("range", "")).map(|()| Over { partitions, order })
    }
}

fn not(condition: Expression) -> Expression {
    Expression { line: condition.line, form: Form::Not(Box::new(condition)) }
}

fn number(Token { text, line, .. }: Token<'_>) -> Result<Form> {
    let too_large = || Fault::overflow("a number").at(line);
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        let whole: i64 = text.parse().map_err(|_| too_large())?;
        let value = whole.try_into().map_or(Value::BigInt(whole), Value::Int);
        return Ok(Form::Literal(value.clone(), Type::of(&value)));
    }
    let value = Value::Float(text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(too_large)?);
    match text.split_once('.').filter(|_| !text.contains(['e', 'E'])) {
        Some(_) if text.len() > usize::from(MOST_DIGITS) => Err(too_large()),
        Some((whole, fraction)) => {
            let (whole, scale) = (whole.trim_start_matches('0').len() as u8, fraction.len() as u8);
            Ok(Form::Literal(value, Type::Decimal { precision: (whole + scale).max(1), scale }))
        }
        None => Ok(Form::Literal(value, Type::Float)),
    }
}
