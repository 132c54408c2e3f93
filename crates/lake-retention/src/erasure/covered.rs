//! The expired rows that an erasure covers. The ledger stores the terms that they expired by, since those can change.

use std::sync::Arc;

use chrono::TimeDelta;
use lake_catalog::{CoveredRows, CoveredRules, Dataset, TimeColumnSetting};
use lake_engine::{Error, Expiry, Facts, FactsOptions, RowRule, RowRules, Table, TimeColumn};

use super::machine::LiveRows;
use crate::Result;
use crate::datasets::time_column::{column_of, setting_of};
use crate::filter::parse;
use crate::notices::Notice;
use crate::plan::table_policy::TablePolicy;

/// The rows that the policy expires, apart from those that a cap takes.
pub(crate) fn covered_by(dataset: &Dataset, policy: &TablePolicy) -> Option<CoveredRows> {
    let Expiry { column, cutoff, .. } = policy.expiry()?;
    let TimeColumnSetting { name, unit, .. } = setting_of(&column);
    let row_rules = policy.row_rules.as_ref().map(|row_rules| CoveredRules {
        keep_days: row_rules.lifetime.num_days() as u32,
        rules: dataset
            .rules()
            .filter(|_| policy.idle_since.is_none())
            .map(|rule| (rule.filter.clone(), rule.keep_days))
            .collect(),
        holds: dataset.filtered_holds().filter_map(|hold| hold.filter.clone()).collect(),
        optional_columns: row_rules.optional_columns.clone(),
        expires_column: policy.expires_column.as_ref().map(setting_of).map(|column| (column.name, column.unit)),
    });
    let matter = |rules: &CoveredRules| rules.rules.len() + rules.holds.len() > 0 || rules.expires_column.is_some();
    Some(CoveredRows { column: name, unit, cutoff, rules: row_rules.filter(matter) })
}

fn column(name: &str, unit: Option<&String>) -> Result<TimeColumn> {
    Ok(column_of(&TimeColumnSetting::new(name, unit.cloned()))?)
}

fn row_rules(stored: &CoveredRules) -> Result<RowRules> {
    let (mut rules, days) = (RowRules::default(), |days: u32| TimeDelta::days(days.into()));
    let filter = |text: &String| parse("a filter that the rows expired by".to_owned(), text);
    (rules.lifetime, rules.optional_columns) = (days(stored.keep_days), stored.optional_columns.clone());
    for (text, keep_days) in &stored.rules {
        rules.rules.push(RowRule::new(filter(text)?, days(*keep_days)));
    }
    rules.holds = stored.holds.iter().map(filter).collect::<Result<_, _>>()?;
    rules.expires_column =
        stored.expires_column.as_ref().map(|(name, unit)| column(name, unit.as_ref())).transpose()?;
    Ok(rules)
}

/// The table's facts, with the covered rows as its due ones.
pub(crate) async fn facts_of_covered(table: &mut dyn Table, rows: &CoveredRows) -> Result<Facts> {
    let mut options = FactsOptions::default();
    options.expiry = Some(Expiry::new(column(&rows.column, rows.unit.as_ref())?, rows.cutoff));
    options.row_rules = rows.rules.as_ref().map(row_rules).transpose()?.map(Arc::new);
    Ok(table.facts(&options).await?)
}

/// Whether any of the `covered` rows is live in `facts`, which have the rows of `expired_now` as their due ones.
pub(super) async fn live_rows(
    table: &mut dyn Table,
    covered: &CoveredRows,
    expired_now: Option<&CoveredRows>,
    facts: &Facts,
) -> Result<LiveRows> {
    let read = if Some(covered) == expired_now { Ok(facts.clone()) } else { facts_of_covered(table, covered).await };
    let facts = match read {
        Err(crate::Error::Engine { source: error @ (Error::BadTimeColumn { .. } | Error::BadFilter { .. }) }) => {
            return Ok(LiveRows::Blocked(Notice::column_lost(&error)));
        }
        read => read?,
    };
    let are_due = expired_now.is_some_and(|now| {
        now.cutoff >= covered.cutoff && CoveredRows { cutoff: covered.cutoff, ..now.clone() } == *covered
    });
    Ok(match (facts.total(|part| part.due_rows), facts.expiry_blocker, facts.unread_parts) {
        (.., Some(reason)) => LiveRows::Blocked(Notice::cold_tier_unreadable(&reason)),
        (0, ..) => LiveRows::None,
        (_, Some(blocker), _) if are_due => LiveRows::Blocked(blocker.into()),
        (rows, None, _) if are_due => LiveRows::Due(rows),
        _ => LiveRows::Kept,
    })
}
