//! Checks filters against a table's columns, and then finds each row's rule or hold. All engines can share it, so that
//! a filter means the same in each.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::discriminant;

use uuid::Uuid;

use super::like::Pattern;
use super::{ColumnPath, Comparison, Condition, Keeper, Literal, RowFilter, RowRules};
use crate::{Error, Result};

/// How a filter sees a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueType {
    /// Read as [`Value::Text`].
    Text,
    /// Read as [`Value::Number`], multiplied by 10 to this power. It is 0 for integers.
    Decimal(u8),
    /// Read with [`Value::float`]. A literal is rounded to 32 bits first.
    Float32,
    /// Read with [`Value::float`].
    Float64,
    /// Read as [`Value::Number`], 0 or 1.
    Boolean,
    /// Read as [`Value::Number`], in nanoseconds since 1970. A date counts as its first instant in UTC.
    Time {
        /// The nanoseconds in the column's unit. A finer literal is refused, since engines round it in different ways.
        unit: u64,
        /// Whether the column has another zone than UTC. A literal then needs an offset.
        is_zoned: bool,
    },
    /// A place in a JSON document. Read as [`Value::Text`], [`Value::Boolean`] or with [`Value::json_number`].
    Json,
    /// Read with [`Value::uuid`].
    Uuid,
    /// Only `IS NULL` applies. Any value but [`Value::Null`] will do for the other rows.
    Other,
}

/// One row's value in one column.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A null.
    Null,
    /// Anything but text, as a number that sorts as the values do.
    Number(i128),
    /// Text, which sorts by its bytes.
    Text(Cow<'a, str>),
    /// True or false in JSON.
    Boolean(bool),
    /// The items of a list. A condition is true if it is true of any.
    List(Vec<Self>),
    /// It cannot be read, so each condition has the result that keeps the row longest.
    Unknown,
}

impl Value<'_> {
    /// A float. The two zeros are equal, and a NaN is beyond every number on the side of its sign.
    pub fn float(value: f64) -> Self {
        let magnitude = i128::from(value.abs().to_bits());
        Self::Number(if value.is_sign_negative() { -magnitude } else { magnitude })
    }

    /// A number in JSON, as it is written there. It is exact to nine decimal places.
    pub fn json_number(text: &str) -> Self {
        let rounded = || text.parse().map_or(Self::Unknown, |number: f64| Self::Number((number * 1e9).round() as i128));
        value_of(&Literal::Number(text.to_owned()), ValueType::Decimal(9)).unwrap_or_else(rounded)
    }

    /// Applies `test`, which gives `None` for a value of another kind than its literal. `None` is SQL's unknown.
    fn satisfies(&self, in_doubt: bool, test: &impl Fn(&Self) -> Option<bool>) -> Option<bool> {
        match self {
            Self::Null => None,
            Self::Unknown => Some(in_doubt),
            Self::List(items) => Some(items.iter().any(|item| item.satisfies(in_doubt, test) == Some(true))),
            value => test(value).or(Some(in_doubt)),
        }
    }

    /// A UUID.
    pub fn uuid(bytes: [u8; 16]) -> Self {
        Self::Number(i128::from_be_bytes(bytes) ^ i128::MIN)
    }
}

/// `None` if a column of this type cannot have the literal as a value.
fn value_of(literal: &Literal, value_type: ValueType) -> Option<Value<'static>> {
    Some(match (value_type, literal) {
        (ValueType::Text | ValueType::Json, Literal::Text(text)) => Value::Text(text.clone().into()),
        (ValueType::Decimal(scale), Literal::Number(number)) => {
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
            Value::Number(format!("{whole}{fraction:0<scale$}").parse().ok().filter(|_| fraction.len() <= scale)?)
        }
        (ValueType::Float32, Literal::Number(number)) => Value::float(number.parse::<f32>().ok()?.into()),
        (ValueType::Float64, Literal::Number(number)) => Value::float(number.parse().ok()?),
        (ValueType::Boolean, Literal::Boolean(value)) => Value::Number((*value).into()),
        (ValueType::Time { unit, is_zoned }, _) => {
            let time = match literal {
                Literal::Text(text) => Literal::time_in(text)?,
                other => other.clone(),
            };
            let ((Literal::Time(time), _) | (Literal::LocalTime(time), false)) = (time, is_zoned) else { return None };
            let nanos = i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
            (nanos % i128::from(unit) == 0).then_some(Value::Number(nanos))?
        }
        (ValueType::Json, Literal::Number(number)) => Value::json_number(number),
        (ValueType::Json, Literal::Boolean(value)) => Value::Boolean(*value),
        (ValueType::Uuid, Literal::Text(text)) => Value::uuid(Uuid::try_parse(text).ok()?.into_bytes()),
        _ => return None,
    })
}

impl Literal {
    /// The time that an ISO 8601 date, or date and time, stands for in a filter.
    pub fn time_in(text: &str) -> Option<Self> {
        let local =
            || ["Z", ":00Z", "T00:00:00Z"].into_iter().find_map(|ending| format!("{text}{ending}").parse().ok());
        text.parse().ok().map(Self::Time).or_else(|| local().map(Self::LocalTime))
    }
}

/// A [`Condition`] whose columns are positions in a row, and whose literals are values.
#[derive(Debug)]
enum Test {
    Compare(usize, Comparison, Value<'static>),
    In(usize, HashSet<Value<'static>>),
    Like(usize, Pattern),
    IsNull(usize),
    Not(Box<Self>),
    /// `OR` if the flag is true, and `AND` if it is false: one inner test with that result decides.
    Any(bool, Vec<Self>),
}

impl Test {
    /// `None` is SQL's unknown. `in_doubt` is the result where it hangs on a value that cannot be read or compared.
    fn of(&self, row: &[Value<'_>], in_doubt: bool) -> Option<bool> {
        let are_alike = |a: &Value<'_>, b: &Value<'_>| discriminant(a) == discriminant(b);
        Some(match self {
            Self::Compare(column, comparison, literal) => row.get(*column)?.satisfies(in_doubt, &|value| {
                let order = are_alike(value, literal).then(|| value.cmp(literal))?;
                Some(match comparison {
                    Comparison::Equal => order.is_eq(),
                    Comparison::Less => order.is_lt(),
                    Comparison::AtMost => order.is_le(),
                    Comparison::Greater => order.is_gt(),
                    Comparison::AtLeast => order.is_ge(),
                })
            })?,
            Self::In(_, literals) if literals.is_empty() => false,
            Self::In(column, literals) => row.get(*column)?.satisfies(in_doubt, &|value| {
                literals.iter().any(|literal| are_alike(value, literal)).then(|| literals.contains(value))
            })?,
            Self::Like(column, pattern) => row.get(*column)?.satisfies(in_doubt, &|value| match value {
                Value::Text(text) => Some(pattern.matches(text)),
                _ => None,
            })?,
            Self::IsNull(column) => match row.get(*column)? {
                Value::Unknown => in_doubt,
                value => *value == Value::Null,
            },
            Self::Not(inner) => !inner.of(row, !in_doubt)?,
            Self::Any(deciding, tests) => {
                let mut is_known = true;
                for test in tests {
                    match test.of(row, in_doubt) {
                        Some(result) if result == *deciding => return Some(result),
                        result => is_known &= result.is_some(),
                    }
                }
                is_known.then_some(!deciding)?
            }
        })
    }
}

struct FoundColumn {
    position: usize,
    value_type: ValueType,
    type_name: String,
}

/// The filters of some [`RowRules`], checked against one table. `C` is whatever the engine reads a column by.
#[derive(Debug)]
pub struct Classifier<C> {
    columns: Vec<C>,
    absent: BTreeSet<String>,
    /// In the order in which they outrank each other, each with whether a match keeps a row longer.
    tests: Vec<(Keeper, Test, bool)>,
}

impl<C> Classifier<C> {
    /// `find` gives a column with its type and that type's name, or `None` if the table lacks it.
    ///
    /// It fails with [`Error::BadFilter`] if a filter does not suit the table.
    pub fn new(rules: &RowRules, find: impl Fn(&ColumnPath) -> Option<(C, ValueType, String)>) -> Result<Self> {
        let mut by_length: Vec<_> = rules.rules.iter().enumerate().collect();
        by_length.sort_by_key(|(_, rule)| Reverse(rule.lifetime));
        let holds = rules.holds.iter().enumerate().map(|(position, filter)| (Keeper::Hold(position), filter));
        let filters = holds.chain(by_length.into_iter().map(|(position, rule)| (Keeper::Rule(position), &rule.filter)));

        let mut classifier = Self { columns: Vec::new(), absent: BTreeSet::new(), tests: Vec::new() };
        let mut found = HashMap::new();
        for (keeper, filter) in filters {
            let (keeps_longer, mut is_whole) =
                (rules.lifetime_of(keeper).is_none_or(|days| days >= rules.lifetime), true);
            for path in filter.columns().filter(|path| !found.contains_key(path)).collect::<Vec<_>>() {
                match find(path) {
                    Some((column, value_type, type_name)) => {
                        found.insert(path, FoundColumn { position: classifier.columns.len(), value_type, type_name });
                        classifier.columns.push(column);
                    }
                    None if rules.optional_columns.contains(&path.key()) => {
                        classifier.absent.insert(path.key());
                        is_whole = false;
                    }
                    None => return Err(refusal(filter, format!("names the column `{path}`, which the table lacks"))),
                }
            }
            if is_whole || keeps_longer {
                let test = bind(filter.condition(), &found).map_err(|reason| refusal(filter, reason))?;
                classifier.tests.extend(test.map(|test| (keeper, test, keeps_longer)));
            }
        }
        Ok(classifier)
    }

    /// The columns whose values [`Classifier::keeper`] needs, in that order.
    pub fn columns(&self) -> &[C] {
        &self.columns
    }

    /// The [optional columns](RowRules::optional_columns) that the table lacks.
    pub fn absent_columns(&self) -> &BTreeSet<String> {
        &self.absent
    }

    /// The first hold that the row matches, or else its longest rule. The row's own expiry is left to the caller.
    pub fn keeper(&self, row: &[Value<'_>]) -> Keeper {
        let matching = self.tests.iter().find(|(_, test, keeps_longer)| test.of(row, *keeps_longer) == Some(true));
        matching.map_or(Keeper::Lifetime, |(keeper, ..)| *keeper)
    }
}

fn refusal(filter: &RowFilter, reason: String) -> Error {
    Error::BadFilter { filter: filter.label().to_owned(), reason }
}

/// Leaves out the conditions whose column is not in `found`, and gives `None` if none is left.
fn bind(condition: &Condition, found: &HashMap<&ColumnPath, FoundColumn>) -> Result<Option<Test>, String> {
    let value = |path: &ColumnPath, literal: &Literal| {
        let FoundColumn { value_type, type_name, .. } = &found[path];
        let advice = match value_type {
            ValueType::Time { is_zoned: true, .. } => {
                "; give a time with its offset, and no finer than the column's unit"
            }
            ValueType::Time { .. } => "; give a time that is no finer than the column's unit",
            _ => "",
        };
        let mismatch =
            || format!("compares the column `{path}`, which has the type {type_name}, with {literal}{advice}");
        value_of(literal, *value_type).ok_or_else(mismatch)
    };
    let any = |deciding, all: &[Condition]| {
        let tests: Vec<_> = all.iter().filter_map(|inner| bind(inner, found).transpose()).collect::<Result<_, _>>()?;
        Ok((all.is_empty() || !tests.is_empty()).then_some(Test::Any(deciding, tests)))
    };
    Ok(Some(match condition {
        Condition::Not(inner) => return Ok(bind(inner, found)?.map(|test| Test::Not(Box::new(test)))),
        Condition::And(all) => return any(false, all),
        Condition::Or(all) => return any(true, all),
        Condition::Compare(path, ..) | Condition::In(path, _) | Condition::Like(path, _) | Condition::IsNull(path)
            if !found.contains_key(path) =>
        {
            return Ok(None);
        }
        Condition::Compare(path, comparison, literal) => {
            Test::Compare(found[path].position, *comparison, value(path, literal)?)
        }
        Condition::In(path, literals) => {
            let values = literals.iter().map(|literal| value(path, literal));
            Test::In(found[path].position, values.collect::<Result<_, _>>()?)
        }
        Condition::Like(path, pattern) => match &found[path] {
            FoundColumn { position, value_type: ValueType::Text | ValueType::Json, .. } => {
                Test::Like(*position, Pattern::new(pattern))
            }
            FoundColumn { type_name, .. } => {
                return Err(format!(
                    "uses LIKE on the column `{path}`, which has the type {type_name} and is not text"
                ));
            }
        },
        Condition::IsNull(path) => Test::IsNull(found[path].position),
    }))
}

#[cfg(test)]
mod tests {
    use super::{Literal, Value, ValueType, value_of};

    #[test]
    fn a_number_suits_a_column_only_if_the_column_can_hold_it_exactly() {
        let of = |number: &str, scale| value_of(&Literal::Number(number.to_owned()), ValueType::Decimal(scale));
        assert_eq!([of("-1.5", 2), of("7.0", 0), of(".25", 2)], [-150, 7, 25].map(|n| Some(Value::Number(n))));
        assert_eq!([of("1.5", 0), of("1e3", 0), of("0.125", 2)], [None, None, None]);
    }

    #[test]
    fn floats_keep_their_order() {
        let sorted =
            [-f64::NAN, f64::NEG_INFINITY, -2.5, -1e-300, 0.0, 1e-300, 2.5, f64::INFINITY, f64::NAN].map(Value::float);
        assert!(sorted.is_sorted_by(|a, b| a < b));
        assert_eq!(Value::float(-0.0), Value::float(0.0));
    }

    #[test]
    fn a_time_is_in_utc_unless_it_has_an_offset_and_a_zoned_column_needs_one() {
        let of =
            |text: &str, is_zoned| value_of(&Literal::Text(text.to_owned()), ValueType::Time { unit: 1000, is_zoned });
        let same = ["2026-01-02", "2026-01-02 00:00", "2026-01-02T00:00:00.0", "2026-01-02 01:00:00+01:00"];
        assert!(same.iter().all(|text| of(text, false) == Some(Value::Number(1_767_312_000_000_000_000))));
        assert_eq!(same.map(|text| of(text, true).is_some()), [false, false, false, true]);
        assert_eq!([of("01/02/2026", false), of("2026-01-02 00:00:00.0000001", false)], [None, None]);
    }
}
