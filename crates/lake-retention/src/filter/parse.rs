//! Turns a filter's text into the engine's neutral [`Condition`].

use lake_engine::{ColumnPath, Comparison, Condition, Literal, RowFilter};
use sqlparser::ast::{BinaryOperator, Expr, Ident, UnaryOperator, Value, ValueWithSpan};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::tokens::{FilterDialect, MAX_DEPTH, at, tokens};

/// The parser goes one level deeper for each `(`, `OR`, `AND` and `NOT` that it is within.
const MAX_STRETCH: usize = 100;
const PARSER_DEPTH: usize = 4 * MAX_DEPTH + 8;
/// In a debug build, that depth takes more stack than an ordinary thread has.
const STACK_BYTES: usize = 32 << 20;

/// `label` is what errors call the filter.
pub(crate) fn parse(label: String, text: &str) -> Result<RowFilter, lake_engine::Error> {
    match tokens(text).and_then(on_enough_stack) {
        Ok(condition) => Ok(RowFilter::new(label, condition)),
        Err(reason) => Err(lake_engine::Error::BadFilter { filter: label, reason }),
    }
}

fn on_enough_stack(tokens: Vec<TokenWithSpan>) -> Result<Condition, String> {
    let nests = |found: &&TokenWithSpan| match &found.token {
        Token::Word(word) => word.keyword == Keyword::NOT,
        other => *other == Token::LParen,
    };
    let is_shallow = tokens.iter().filter(nests).count() <= 2;
    let read = || expression(tokens).and_then(condition);
    if is_shallow {
        return read();
    }
    let reading = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(read);
    let read = reading.map_err(|error| format!("could not be read: {error}"))?.join();
    read.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn expression(tokens: Vec<TokenWithSpan>) -> Result<Expr, String> {
    if tokens.is_empty() {
        return Err("is empty".to_owned());
    }
    let mut parser = Parser::new(&FilterDialect).with_recursion_limit(PARSER_DEPTH).with_tokens_with_locations(tokens);
    let expression = parser.parse_expr().map_err(|error| match error {
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => mistake(&message),
        ParserError::RecursionLimitExceeded => "is nested too deeply".to_owned(),
    })?;
    match parser.peek_token() {
        end if end.token == Token::EOF => Ok(expression),
        extra => {
            Err(format!("has a mistake {}: expected AND, OR or the end, found {}", at(extra.span.start), extra.token))
        }
    }
}

/// Rewords the parser's `Expected: X, found: Y at Line: 1, Column: 5`.
fn mistake(message: &str) -> String {
    let (what, place) = message.rsplit_once(" at Line: ").unwrap_or((message, ""));
    let numbers = place.split_once(", Column: ").and_then(|(line, column)| line.parse().ok().zip(column.parse().ok()));
    let place = at(numbers.map_or(Location::empty(), |(line, column)| Location::new(line, column)));
    let what = what.replace("Expected:", "expected").replace("found: EOF", "found nothing").replace("found:", "found");
    format!("has a mistake {place}: {what}")
}

/// Where an expression starts. It does not recurse, since a chain of operators can be deep.
fn start_of(mut expression: &Expr) -> String {
    loop {
        expression = match expression {
            Expr::Identifier(name) => return at(name.span.start),
            Expr::CompoundIdentifier(names) if !names.is_empty() => return at(names[0].span.start),
            Expr::Value(value) => return at(value.span.start),
            Expr::TypedString(typed) => return at(typed.value.span.start),
            Expr::Tuple(items) if !items.is_empty() => &items[0],
            Expr::BinaryOp { left: inner, .. }
            | Expr::CompoundFieldAccess { root: inner, .. }
            | Expr::Nested(inner)
            | Expr::UnaryOp { expr: inner, .. }
            | Expr::InList { expr: inner, .. }
            | Expr::Between { expr: inner, .. }
            | Expr::Like { expr: inner, .. }
            | Expr::IsNull(inner)
            | Expr::IsNotNull(inner)
            | Expr::IsTrue(inner)
            | Expr::IsNotTrue(inner)
            | Expr::IsFalse(inner)
            | Expr::IsNotFalse(inner) => inner,
            _ => return at(Location::empty()),
        };
    }
}

fn column(expression: &Expr) -> Result<ColumnPath, String> {
    let path = |names: &[Ident]| ColumnPath(names.iter().map(|name| name.value.clone()).collect());
    match expression {
        Expr::Identifier(name) => Ok(path(std::slice::from_ref(name))),
        Expr::CompoundIdentifier(names) => Ok(path(names)),
        Expr::Nested(inner) => column(inner),
        other => Err(format!("needs a column {}; a name with spaces goes between backticks", start_of(other))),
    }
}

fn literal(expression: &Expr) -> Result<Literal, String> {
    let place = || start_of(expression);
    match expression {
        Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => Ok(Literal::Text(text.clone())),
        Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => Ok(Literal::Number(digits.clone())),
        Expr::Value(ValueWithSpan { value: Value::Boolean(value), .. }) => Ok(Literal::Boolean(*value)),
        Expr::Value(ValueWithSpan { value: Value::Null, .. }) => {
            Err(format!("compares with NULL {}, which no row matches; write IS NULL", place()))
        }
        Expr::TypedString(typed) => {
            let time = typed.value.value.clone().into_string().and_then(|text| Literal::time_in(&text));
            time.ok_or_else(|| format!("needs a time such as '2026-01-02 03:04:05' {}", place()))
        }
        Expr::Nested(inner) => literal(inner),
        _ => Err(format!("needs a value {}; text goes between quotes, as in 'free'", place())),
    }
}

/// The search for such a stretch takes its length times that of the cell.
fn has_a_long_stretch(pattern: &str) -> bool {
    let (mut stretches, mut rest) = (vec![(0, false)], pattern.chars());
    while let (Some(character), Some((length, has_any))) = (rest.next(), stretches.last_mut()) {
        (*length, *has_any) = (*length + usize::from(character != '%'), *has_any || character == '_');
        match character {
            '%' => stretches.push((0, false)),
            '\\' => _ = rest.next(),
            _ => {}
        }
    }
    stretches.pop();
    stretches.iter().skip(1).any(|(length, has_any)| *has_any && *length > MAX_STRETCH)
}

fn negated(is_negated: bool, condition: Condition) -> Condition {
    if is_negated { Condition::Not(Box::new(condition)) } else { condition }
}

fn comparison(left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result<Condition, String> {
    let is_flipped = literal(left).is_ok() && column(right).is_ok();
    let (name, value) = if is_flipped { (right, left) } else { (left, right) };
    let comparison = match (operator, is_flipped) {
        (BinaryOperator::Eq | BinaryOperator::NotEq, _) => Comparison::Equal,
        (BinaryOperator::Lt, false) | (BinaryOperator::Gt, true) => Comparison::Less,
        (BinaryOperator::LtEq, false) | (BinaryOperator::GtEq, true) => Comparison::AtMost,
        (BinaryOperator::Gt, false) | (BinaryOperator::Lt, true) => Comparison::Greater,
        (BinaryOperator::GtEq, false) | (BinaryOperator::LtEq, true) => Comparison::AtLeast,
        _ => return Err(format!("cannot have `{operator}` {}", start_of(right))),
    };
    Ok(negated(*operator == BinaryOperator::NotEq, Condition::Compare(column(name)?, comparison, literal(value)?)))
}

/// The operands of `a OR b OR c`, which the parser nests to the left.
fn operands(mut chain: Expr, operator: &BinaryOperator) -> Result<Vec<Condition>, String> {
    let mut all = Vec::new();
    loop {
        match chain {
            Expr::BinaryOp { left, op, right } if op == *operator => {
                all.push(*right);
                chain = *left;
            }
            first => return std::iter::once(first).chain(all.into_iter().rev()).map(condition).collect(),
        }
    }
}

fn condition(expression: Expr) -> Result<Condition, String> {
    Ok(match expression {
        Expr::BinaryOp { op: BinaryOperator::And, .. } => Condition::And(operands(expression, &BinaryOperator::And)?),
        Expr::BinaryOp { op: BinaryOperator::Or, .. } => Condition::Or(operands(expression, &BinaryOperator::Or)?),
        Expr::Nested(inner) => condition(*inner)?,
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => negated(true, condition(*expr)?),
        other => test_of_a_column(&other)?,
    })
}

fn test_of_a_column(expression: &Expr) -> Result<Condition, String> {
    let is = |name: &Expr, value| {
        Ok::<_, String>(Condition::Compare(column(name)?, Comparison::Equal, Literal::Boolean(value)))
    };
    // Unlike `= TRUE`, this is false for a null, and so its negation is true.
    let is_surely = |name: &Expr, value| {
        Ok::<_, String>(Condition::And(vec![negated(true, Condition::IsNull(column(name)?)), is(name, value)?]))
    };
    Ok(match expression {
        Expr::BinaryOp { left, op, right } => comparison(left, op, right)?,
        Expr::IsNull(name) => Condition::IsNull(column(name)?),
        Expr::IsNotNull(name) => negated(true, Condition::IsNull(column(name)?)),
        Expr::IsTrue(name) => is_surely(name, true)?,
        Expr::IsFalse(name) => is_surely(name, false)?,
        Expr::IsNotTrue(name) => negated(true, is_surely(name, true)?),
        Expr::IsNotFalse(name) => negated(true, is_surely(name, false)?),
        Expr::InList { expr, list, negated: not } => {
            negated(*not, Condition::In(column(expr)?, list.iter().map(literal).collect::<Result<_, _>>()?))
        }
        Expr::Between { expr, negated: not, low, high } => {
            let ends = [(BinaryOperator::GtEq, low), (BinaryOperator::LtEq, high)];
            let ends = ends.iter().map(|(operator, end)| comparison(expr, operator, end));
            negated(*not, Condition::And(ends.collect::<Result<_, _>>()?))
        }
        Expr::Like { negated: not, expr, pattern, escape_char: None, .. } => match literal(pattern)? {
            Literal::Text(text) if has_a_long_stretch(&text) => {
                return Err(format!(
                    "has a pattern {} with a `_` among over {MAX_STRETCH} characters between two `%`",
                    start_of(pattern)
                ));
            }
            Literal::Text(text) => negated(*not, Condition::Like(column(expr)?, text)),
            _ => return Err(format!("needs a pattern such as 'eu-%' {}", start_of(pattern))),
        },
        name => is(name, true)?,
    })
}

#[cfg(test)]
mod tests {
    use super::{MAX_DEPTH, parse};

    fn refusal(text: &str) -> String {
        parse("it".to_owned(), text).unwrap_err().to_string()
    }

    #[test]
    fn spellings_of_one_filter_are_equal() {
        for (one, other) in [
            ("user == \"a'b\" and -5 < `order`", "(user = 'a''b') AND order > - 5 -- a note"),
            ("meta.in <> 1", "NOT (`meta`.`in` = 1)"),
            ("n NOT BETWEEN 1 AND 2", "not (n >= 1 and n <= 2)"),
            ("is_paid", "is_paid = true"),
            ("date < date '2026-01-02'", "date < TIMESTAMP '2026-01-02 00:00:00'"),
        ] {
            assert_eq!(parse(String::new(), one).unwrap(), parse(String::new(), other).unwrap(), "{one}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_position() {
        for (text, message) in [
            ("", "is empty"),
            ("plan = free", "needs a value at position 8"),
            ("\"plan\" = 'free'", "needs a column at position 1"),
            ("plan = 'free", "at position 8: unterminated string"),
            ("plan = ‘free’", "curly quote at position 8"),
            ("plan = 'a' AND", "at its end: expected an expression"),
            ("plan = 'a'\n  AND b c", "at line 2, position 9"),
            ("plan ILIKE 'a'", "at position 6: expected AND, OR or the end"),
            ("plan = 'a'; DROP TABLE t", "cannot have `;` at position 11"),
            ("lower(plan) = 'a'", "the function `lower` at position 1"),
            ("id IN (SELECT 1)", "subquery at position 8"),
            ("id IN (1, NULL)", "NULL at position 11"),
            ("id * 2 = 4", "cannot have `*` at position 4"),
            ("ts < date '01/02/2026'", "needs a time such as"),
        ] {
            assert!(refusal(text).contains(message), "{text}: {}", refusal(text));
        }
    }

    #[test]
    fn a_filter_is_read_up_to_its_limits_and_refused_beyond_them() {
        let nested = |depth| "a = 1 OR b = 1 AND NOT (".repeat(depth) + "c = 1" + &")".repeat(depth);
        let chain = |count| vec!["a = 1"; count].join(" OR ");
        let list = |count| format!("t IN ({})", vec!["'tenant-0123456789'"; count].join(", "));
        for (within, beyond, message) in [
            (nested(MAX_DEPTH), nested(MAX_DEPTH + 1), "more than 16 deep"),
            (
                format!("{}c = 1 OR a.b = 1", "a.".repeat(63)),
                format!("{}c = 1", "a.".repeat(64)),
                "more than 64 levels",
            ),
            (
                format!("c LIKE '%_{0}%{0}{0}%'", "a".repeat(99)),
                format!("c LIKE '%_{}%'", "a".repeat(100)),
                "over 100 characters",
            ),
            (chain(1000), chain(1001), "more than 1000 conditions"),
            (list(40_000), list(50_000), "the limit is 1 MiB"),
            ("NOT ".repeat(60) + "a", "NOT ".repeat(100_000) + "a", "nested too deeply"),
        ] {
            parse(String::new(), &within).unwrap();
            assert!(refusal(&beyond).contains(message), "{}", refusal(&beyond));
        }
        assert!(refusal(&nested(MAX_DEPTH).replace("c = 1", "c = ")).contains("has a mistake"));
        assert!(refusal(&format!("a{}", " = 1".repeat(1000))).contains("needs a column"));
    }
}
