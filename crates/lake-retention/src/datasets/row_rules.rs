//! Tells an engine which rows of a dataset have other lifetimes than its cold days.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::TimeDelta;
use lake_catalog::{Change, Dataset, DatasetId};
use lake_engine::{Capability, Column, ColumnPath, Condition, Error, RowFilter, RowRules, Table};

use super::time_column::column_of;
use crate::Result;
use crate::filter::parsed;

/// How long a row that matches no rule lives. If rows have only their own expiry, that is counted from the expiry.
pub(crate) fn lifetime_of(dataset: &Dataset) -> TimeDelta {
    match (&dataset.registration.time_column, &dataset.registration.expires_column) {
        (None, Some(_)) => TimeDelta::zero(),
        _ => TimeDelta::days(dataset.policy.window.cold_days().into()),
    }
}

/// `None` if one cutoff serves all its rows. The rules and the holds are in the dataset's order.
pub(crate) fn row_rules_of(dataset: &Dataset) -> Result<Option<Arc<RowRules>>> {
    let (expires_column, is_capped) = (&dataset.registration.expires_column, dataset.policy.max_bytes.is_some());
    if dataset.inherited_filters.is_empty() && dataset.own_filters.is_empty() && expires_column.is_none() && !is_capped
    {
        return Ok(None);
    }
    let (inherited, own) = (parsed(&dataset.inherited_filters)?, parsed(&dataset.own_filters)?);
    let mut rules = RowRules::default();
    rules.lifetime = lifetime_of(dataset);
    (rules.rules, rules.holds) =
        ([&inherited.rules[..], &own.rules].concat(), [&inherited.holds[..], &own.holds].concat());
    // A filter of the environment or of a policy file leaves out a table that has never had its column. A table that has lost it must fail.
    rules.optional_columns = &(&(&inherited.columns | &own.columns) - &dataset.seen_columns) - &own.required;
    rules.expires_column = expires_column.as_ref().map(column_of).transpose()?;
    Ok(Some(Arc::new(rules)))
}

/// The [keys](lake_engine::ColumnPath::key) of a table's columns.
pub(crate) fn keys_of(columns: &[Column]) -> BTreeSet<String> {
    columns.iter().map(|column| column.name.replace('`', "").to_lowercase()).collect()
}

/// The columns of a filter that the table lacks.
pub(crate) async fn missing_columns(table: &mut dyn Table, filter: &RowFilter) -> Result<Vec<ColumnPath>> {
    let (table, mut missing) = (table.rules().ok_or(Capability::Rules)?, Vec::new());
    for column in filter.columns() {
        match table.check_filter(&RowFilter::new(filter.label(), Condition::IsNull(column.clone()))).await {
            Err(Error::NoSuchColumn { .. }) => missing.push(column.clone()),
            checked => checked?,
        }
    }
    Ok(missing)
}

/// The [optional columns](RowRules::optional_columns) that the table lacks, for a dataset whose facts do not say so.
pub(crate) async fn absent_columns(table: &mut dyn Table, rules: &RowRules) -> Result<BTreeSet<String>> {
    let filters = rules.holds.iter().chain(rules.rules.iter().map(|rule| &rule.filter));
    let optional = filters.flat_map(RowFilter::columns).filter(|path| rules.optional_columns.contains(&path.key()));
    let any = Condition::Or(BTreeSet::from_iter(optional).into_iter().cloned().map(Condition::IsNull).collect());
    Ok(missing_columns(table, &RowFilter::new("", any)).await?.iter().map(ColumnPath::key).collect())
}

/// The keys of the columns that a dataset's rules and holds name.
pub(crate) fn filter_columns(dataset: &Dataset) -> Result<BTreeSet<String>> {
    Ok(&parsed(&dataset.inherited_filters)?.columns | &parsed(&dataset.own_filters)?.columns)
}

/// Records that the table has these columns, as far as its filters name them.
pub(crate) async fn note_columns(change: &mut Change, id: &DatasetId, present: &BTreeSet<String>) -> Result<()> {
    if !present.is_empty() {
        let dataset = change.dataset(id).await?;
        let seen = &(&dataset.seen_columns | present) & &filter_columns(&dataset)?;
        if seen != dataset.seen_columns {
            change.set_seen_columns(id, &seen).await?;
        }
    }
    Ok(())
}
