//! The expired rows that an erasure covers. The ledger stores the terms that they expired by, since those can change.

use std::sync::Arc;

use chrono::TimeDelta;
use lake_catalog::{CoveredRows, CoveredRules, Dataset, TimeColumnSetting};
use lake_engine::{Expiry, Facts, FactsOptions, RowRule, RowRules, Table, TimeColumn};

use crate::Result;
use crate::datasets::time_column::{column_of, setting_of};
use crate::filter::parse;
use crate::plan::rules::Rules;

/// The rows that these rules expire, apart from those that a cap takes.
pub(crate) fn covered_by(dataset: &Dataset, rules: &Rules) -> Option<CoveredRows> {
    let Expiry { column, cutoff, .. } = rules.expiry()?;
    let TimeColumnSetting { name, unit, iso_8601_only, .. } = setting_of(&column);
    let row_rules = rules.row_rules.as_ref().map(|row_rules| CoveredRules {
        keep_days: row_rules.lifetime.num_days() as u32,
        rules: dataset.rules().map(|rule| (rule.filter.clone(), rule.keep_days)).collect(),
        holds: dataset.filtered_holds().filter_map(|hold| hold.filter.clone()).collect(),
        optional_columns: row_rules.optional_columns.clone(),
        expires_column: dataset.registration.expires_column.clone().map(|column| (column.name, column.unit)),
    });
    let matter = |rules: &CoveredRules| rules.rules.len() + rules.holds.len() > 0 || rules.expires_column.is_some();
    Some(CoveredRows {
        column: name,
        unit,
        reads_common_forms: !iso_8601_only,
        cutoff,
        rules: row_rules.filter(matter),
    })
}

fn column(name: &str, unit: Option<&String>, reads_common_forms: bool) -> Result<TimeColumn> {
    let mut setting = TimeColumnSetting::new(name, unit.cloned());
    setting.iso_8601_only = !reads_common_forms;
    Ok(column_of(&setting)?)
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
        stored.expires_column.as_ref().map(|(name, unit)| column(name, unit.as_ref(), true)).transpose()?;
    Ok(rules)
}

/// The table's facts, with the covered rows as its due ones. Afterwards the table follows `rules` again.
pub(crate) async fn facts_of_covered(table: &mut dyn Table, rows: &CoveredRows, rules: &Rules) -> Result<Facts> {
    let mut options = FactsOptions::default();
    options.expiry = Some(Expiry::new(column(&rows.column, rows.unit.as_ref(), rows.reads_common_forms)?, rows.cutoff));
    if rows.rules.is_none() && rules.row_rules.is_none() {
        return Ok(table.facts(&options).await?);
    }
    table.set_row_rules(Arc::new(rows.rules.as_ref().map(row_rules).transpose()?.unwrap_or_default()))?;
    let facts = table.facts(&options).await;
    table.set_row_rules(rules.row_rules.clone().unwrap_or_default())?;
    Ok(facts?)
}
