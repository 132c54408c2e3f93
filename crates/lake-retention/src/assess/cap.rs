//! Finds the rows that a dataset's cap takes.

use lake_engine::{CapCutoff, Capability, Facts, Part, PartId, Table, Timestamp};

use crate::Result;
use crate::plan::cap::{Eviction, bytes_not_due, settled_parts, target};
use crate::plan::table_policy::TablePolicy;

#[derive(Default)]
pub(super) struct Cap {
    /// The rows that it takes, if it takes any.
    pub(super) cutoff: Option<CapCutoff>,
    /// If it cannot be met: by how much the table exceeds it.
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
    let facts = table.facts(&with_overhead).await?;
    let (parts, table) = (settled_parts(&facts, policy), table.rules().ok_or(Capability::Rules)?);
    let mut settled: u64 = parts.iter().map(|part| part.bytes_of(part.rows)).sum();
    // The rows that a part has lost may have been far wider than those that stay.
    for part in parts.iter().filter(|part| part.deleted_rows > 0) {
        if settled > cap {
            let weight: f64 = table.cap_rows(part.id, &expiry, row_rules).await?.iter().map(|row| row.weight).sum();
            settled = settled - part.bytes_of(part.rows) + (weight * part.bytes as f64) as u64;
        }
    }
    if settled <= cap {
        return Ok(Cap::default());
    }

    let mut eviction = Eviction::new(settled - target(cap), &facts.parts, policy.now);
    let may_lose_rows = |part: &&Part| eviction.may_take_from(part, policy.expires_column.is_some());
    let mut by_first_due: Vec<_> =
        parts.iter().filter(may_lose_rows).filter_map(|part| Some((policy.due_range(part)?.min, part))).collect();
    by_first_due.sort_by_key(|(first_due, part)| (*first_due, part.id));
    for (first_due, part) in by_first_due {
        if eviction.take_before(first_due, part.id) {
            break;
        }
        eviction.add(part, &table.cap_rows(part.id, &expiry, row_rules).await?);
    }
    eviction.take_before(Timestamp::MAX_UTC, PartId::default());
    Ok(match eviction.shortfall() > cap - target(cap) {
        true => Cap { cutoff: None, bytes_over: settled - cap },
        false => Cap { cutoff: eviction.cutoff(), bytes_over: 0 },
    })
}
