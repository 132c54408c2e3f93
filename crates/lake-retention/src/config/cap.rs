//! Applies a dataset's cap to its open table, so that the rows over the cap count as due.

use std::sync::Arc;

use lake_engine::{CapCutoff, Facts, FactsOptions, RowRules, Table, Timestamp};

use crate::Result;
use crate::plan::cap::{Eviction, FRESH, bytes_not_due, settled_parts, target};
use crate::plan::rules::Rules;

/// Updates `rules`, the table and `facts`, which were read with `options`. It reads nothing if the table is under its cap.
pub(crate) async fn apply_cap(
    table: &mut dyn Table,
    facts: &mut Facts,
    rules: &mut Rules,
    options: &FactsOptions,
) -> Result<()> {
    let Some(cap) = rules.max_bytes.filter(|cap| bytes_not_due(facts) > *cap) else { return Ok(()) };
    // Rows that cannot be read may be the first to come due, so no others go in their place.
    let (Some(expiry), Some(row_rules), None) = (rules.expiry(), rules.row_rules.clone(), &facts.unread_parts) else {
        rules.bytes_over_cap = bytes_not_due(facts) - cap;
        return Ok(());
    };
    let mut with_overhead = rules.facts_options();
    with_overhead.overhead = true;
    let parts = settled_parts(&table.facts(&with_overhead).await?, rules);
    let settled: u64 = parts.iter().map(|part| part.bytes_of(part.rows)).sum();
    if settled <= cap {
        return Ok(());
    }

    let (older_than, mut eviction) = (rules.now - FRESH, Eviction::new(settled - target(cap)));
    let may_lose_rows = parts
        .iter()
        .filter(|part| rules.expires_column.is_some() || part.time.is_some_and(|time| time.min < older_than));
    let mut by_first_due: Vec<_> = may_lose_rows.filter_map(|part| Some((rules.due_range(part)?.min, part))).collect();
    by_first_due.sort_by_key(|(first_due, _)| *first_due);
    for (first_due, part) in by_first_due {
        if eviction.take_before(first_due) {
            break;
        }
        eviction.add(part, table.due_times(part.id, &expiry, older_than).await?);
    }
    eviction.take_before(Timestamp::MAX_UTC);
    rules.bytes_over_cap = eviction.shortfall().saturating_sub(cap - target(cap));

    if let Some(due_before) = eviction.due_before() {
        let mut capped = RowRules::clone(&row_rules);
        capped.cap = Some(CapCutoff::new(due_before, older_than));
        table.set_row_rules(rules.row_rules.insert(Arc::new(capped)).clone())?;
        *facts = table.facts(options).await?;
    }
    Ok(())
}
