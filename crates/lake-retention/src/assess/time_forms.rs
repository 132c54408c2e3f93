//! Finds the rows whose time is text in another form than ISO 8601, in a dataset for which nobody has confirmed that such
//! rows may expire. Migration 0016 marks those datasets.

use std::sync::Arc;

use lake_catalog::Dataset;
use lake_engine::{ColumnKind, ColumnPath, Condition, Error, Facts, Keeper, RowFilter, Table};

use crate::Result;
use crate::plan::shares_of;
use crate::plan::table_policy::TablePolicy;

/// The only white space within ISO 8601 is one plain space in place of the `T`. Every other form has more.
const PATTERNS: [&str; 7] = ["% % %", "%T% %", "%t% %", "%\t%", "%\n%", "%\u{a0}%", "%\u{202f}%"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OtherForms {
    None,
    NotDue,
    Due,
}

pub(super) async fn find(
    table: &mut dyn Table,
    dataset: Option<&Dataset>,
    facts: &Facts,
    policy: &TablePolicy,
) -> Result<OtherForms> {
    let is_unconfirmed = dataset.is_some_and(|dataset| dataset.sweep_state.has_unconfirmed_time_forms);
    let Some(column) = policy.time_column.as_ref().filter(|_| is_unconfirmed) else { return Ok(OtherForms::None) };
    if column.is_written() {
        // An idle table's own time column is not read, and may be again.
        return Ok(if policy.idle_since.is_some() { OtherForms::NotDue } else { OtherForms::None });
    }
    let (columns, name) = (table.columns().await?, column.name.replace('`', ""));
    if columns.iter().any(|found| found.name.replace('`', "") == name && found.kind != ColumnKind::Text) {
        return Ok(OtherForms::None);
    }

    // The table is read again with a hold on those rows. Any that were due no longer are.
    let (mut options, path) = (policy.facts_options(), ColumnPath(name.split('.').map(str::to_owned).collect()));
    let in_other_forms =
        Condition::Or(PATTERNS.map(|pattern| Condition::Like(path.clone(), pattern.to_owned())).into());
    let rules = Arc::make_mut(options.row_rules.get_or_insert_default());
    rules.lifetime = policy.lifetime;
    rules.holds.insert(0, RowFilter::new("the check of the time column's forms", in_other_forms));
    let (due, may_have_some) = match table.facts(&options).await {
        Ok(held) if table.rules().is_some() && held.unread_parts.is_none() => {
            (held.total(|part| part.due_rows), shares_of(&held).iter().any(|share| share.keeper == Keeper::Hold(0)))
        }
        // Any row may be one of them.
        Ok(_) | Err(Error::BadFilter { .. }) => (0, true),
        Err(error) => return Err(error.into()),
    };
    Ok(match (may_have_some, due < facts.total(|part| part.due_rows) && !policy.is_held(facts)) {
        (false, _) => OtherForms::None,
        (true, false) => OtherForms::NotDue,
        (true, true) => OtherForms::Due,
    })
}
