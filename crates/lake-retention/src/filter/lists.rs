//! Compares the `IN` lists of two filters, so that a plan can show what has changed in a long one.

use std::collections::BTreeSet;

use lake_engine::{Condition, Literal};

use super::parse;

fn as_written(literal: &Literal) -> String {
    match literal {
        Literal::Number(digits) => digits.clone(),
        Literal::Text(text) => format!("'{}'", text.escape_debug()),
        other => other.to_string(),
    }
}

/// Each value of each list, with its column.
fn add_values(condition: &Condition, values: &mut BTreeSet<(String, String)>) {
    match condition {
        Condition::In(column, literals) => {
            values.extend(literals.iter().map(|literal| (column.key(), as_written(literal))))
        }
        Condition::Not(inner) => add_values(inner, values),
        Condition::And(all) | Condition::Or(all) => all.iter().for_each(|inner| add_values(inner, values)),
        _ => {}
    }
}

/// The values that only `after` lists, and those that only `before` does.
pub(crate) fn list_changes((before, after): (&str, &str)) -> [Vec<String>; 2] {
    let [before, after] = [before, after].map(|text| {
        let mut values = BTreeSet::new();
        parse(String::new(), text).iter().for_each(|filter| add_values(filter.condition(), &mut values));
        values
    });
    [&after - &before, &before - &after].map(|values| values.into_iter().map(|(_, value)| value).collect())
}
