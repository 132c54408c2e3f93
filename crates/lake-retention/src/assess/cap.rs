//! Finds the rows that a dataset's cap takes.

use lake_engine::{CapCutoff, Capability, Facts, Table, Timestamp};

use crate::Result;
use crate::plan::cap::{Eviction, FRESH, bytes_not_due, settled_parts, target};
use crate::plan::table_policy::TablePolicy;

#[derive(Default)]
pub(super) struct Cap {
    /// The rows that it takes, if it takes any.
    pub(super) cutoff: Option<CapCutoff>,
    /// By how much the rows that it may not take exceed it.
    pub(super) bytes_over: u64,
}

/// It reads nothing if the table is under its cap.
pub(super) async fn measure(table: &mut dyn Table, facts: &Facts, policy: &TablePolicy) -> Result<Cap> {
    let Some(cap) = policy.max_bytes.filter(|cap| bytes_not_due(facts) > *cap) else { return Ok(Cap::default()) };
    // Rows that cannot be read may be the first to come due, so no others go in their place.
    let (Some(expiry), Some(row_rules), None) = (policy.expiry(), &policy.row_rules, &facts.unread_parts) else {
        return Ok(Cap { cutoff: None, bytes_over: bytes_not_due(facts) - cap });
    };
    let mut with_overhead = policy.facts_options();
    with_overhead.overhead = true;
    let parts = settled_parts(&table.facts(&with_overhead).await?, policy);
    let settled: u64 = parts.iter().map(|part| part.bytes_of(part.rows)).sum();
    if settled <= cap {
        return Ok(Cap::default());
    }

    let (older_than, mut eviction) = (policy.now - FRESH, Eviction::new(settled - target(cap)));
    let may_lose_rows = parts
        .iter()
        .filter(|part| policy.expires_column.is_some() || part.time.is_some_and(|time| time.min < older_than));
    let mut by_first_due: Vec<_> = may_lose_rows.filter_map(|part| Some((policy.due_range(part)?.min, part))).collect();
    by_first_due.sort_by_key(|(first_due, _)| *first_due);
    let table = table.rules().ok_or(Capability::Rules)?;
    for (first_due, part) in by_first_due {
        if eviction.take_before(first_due) {
            break;
        }
        eviction.add(part, table.due_times(part.id, &expiry, row_rules, older_than).await?);
    }
    eviction.take_before(Timestamp::MAX_UTC);
    Ok(Cap {
        cutoff: eviction.due_before().map(|due_before| CapCutoff::new(due_before, older_than)),
        bytes_over: eviction.shortfall().saturating_sub(cap - target(cap)),
    })
}
