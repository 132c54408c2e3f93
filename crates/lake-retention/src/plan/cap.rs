//! Works out which rows a cap takes: those that would come due first, until the rest fit.

use std::collections::{BTreeMap, HashSet};

use chrono::TimeDelta;
use lake_engine::{CapCutoff, CapRow, Facts, Merger, Part, PartId, Timestamp};

use super::table_policy::TablePolicy;
use super::{after_expiry, compaction};

/// A cap spares the rows that are younger than this.
const FRESH: TimeDelta = TimeDelta::days(1);

/// What a cap limits.
pub(crate) fn live_bytes(facts: &Facts) -> u64 {
    facts.total(|part| part.bytes_of(part.rows))
}

/// The bytes of the rows that are not due.
pub(crate) fn bytes_not_due(facts: &Facts) -> u64 {
    facts.total(|part| part.bytes_of(part.rows - part.due_rows))
}

/// A table that is over its cap is brought this far under it. The sizes of rewritten parts are estimates, and an error
/// in them must not make the next sweep delete again.
pub(crate) fn target(cap: u64) -> u64 {
    cap - cap / 100 - (cap / 20).min(4096)
}

/// The parts without their due rows and dropped columns, and without the overhead that the sweep's merges will save. Otherwise a table of
/// one-row commits would lose rows to bytes that compaction is about to free.
pub(crate) fn settled_parts(facts: &Facts, policy: &TablePolicy) -> Vec<Part> {
    let (mut parts, mut merger): (Vec<_>, _) =
        (facts.parts.iter().filter_map(after_expiry).collect(), Merger::new(None));
    compaction::merge(&mut merger, &parts, policy);
    let groups = merger.into_batches().into_iter().flat_map(|batch| batch.groups);
    let absorbed: HashSet<_> = groups.flat_map(|group| group.parts.into_iter().skip(1)).collect();
    for part in parts.iter_mut().filter(|part| absorbed.contains(&part.id)) {
        part.bytes -= part.overhead_bytes.min(part.bytes);
    }
    parts.iter_mut().for_each(|part| part.bytes -= part.dropped_bytes.min(part.bytes));
    parts
}

/// Takes rows in the order of their due times, and tied ones in the order in which they are stored. Add the parts in the
/// order of their first.
pub(crate) struct Eviction {
    excess: f64,
    /// It takes every row that a cap does not spare.
    limit: CapCutoff,
    /// The bytes of each row that is not taken yet.
    candidates: BTreeMap<(Timestamp, PartId, u32), f64>,
    last_taken: Option<(Timestamp, PartId, u32)>,
}

impl Eviction {
    /// `parts` are all the table's.
    pub(crate) fn new(excess: u64, parts: &[Part], now: Timestamp) -> Self {
        let mut limit = CapCutoff::new(Timestamp::MAX_UTC, now - FRESH);
        let new = parts.iter().filter(|part| part.written_at >= Some(limit.older_than)).map(|part| part.id);
        let next = parts.iter().map(|part| PartId(part.id.0 + 1)).max();
        limit.first_new_part = new.chain(next).min().unwrap_or_default();
        Self { excess: excess as f64, limit, candidates: BTreeMap::new(), last_taken: None }
    }

    /// Whether some row of the part may be old enough, by its time or by its commit.
    pub(crate) fn may_take_from(&self, part: &Part, has_own_expiry: bool) -> bool {
        part.time.is_some_and(|time| time.min < self.limit.older_than)
            || has_own_expiry && part.id < self.limit.first_new_part
    }

    pub(crate) fn add(&mut self, part: &Part, rows: &[CapRow]) {
        for row in rows.iter().filter(|row| self.limit.takes(part.id, row)) {
            self.candidates.extend(row.due.map(|due| ((due, part.id, row.position), row.weight * part.bytes as f64)));
        }
    }

    /// Takes the rows that come before this due time and part while it has to. Returns whether enough are taken.
    pub(crate) fn take_before(&mut self, due: Timestamp, part: PartId) -> bool {
        while self.excess > 0.0
            && let Some(first) = self.candidates.first_entry().filter(|first| *first.key() < (due, part, 0))
        {
            let (row, bytes) = first.remove_entry();
            (self.excess, self.last_taken) = (self.excess - bytes, Some(row));
        }
        self.excess <= 0.0
    }

    /// The rows that it has taken.
    pub(crate) fn cutoff(&self) -> Option<CapCutoff> {
        let ((due, part, position), mut cutoff) = (self.last_taken?, self.limit);
        (cutoff.due_before, cutoff.last_tied) = (due, Some((part, position)));
        Some(cutoff)
    }

    /// The bytes that it could not take.
    pub(crate) fn shortfall(&self) -> u64 {
        self.excess as u64
    }
}
