//! Works out which rows a cap takes: those that would come due first, until the rest fit.

use std::collections::{BTreeMap, HashSet};

use chrono::TimeDelta;
use lake_engine::{Facts, Merger, Part, Timestamp};

use super::table_policy::TablePolicy;
use super::{after_expiry, compaction};

/// A cap spares the rows that are younger than this.
pub(crate) const FRESH: TimeDelta = TimeDelta::days(1);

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

/// The parts without their due rows, and without the overhead that the sweep's merges will save. Otherwise a table of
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
    parts
}

/// Takes rows in the order of their due times. Add the parts in the order of their first.
pub(crate) struct Eviction {
    excess: f64,
    /// The bytes at each due time that is not taken yet.
    candidates: BTreeMap<Timestamp, f64>,
    last_taken: Option<Timestamp>,
}

impl Eviction {
    pub(crate) fn new(excess: u64) -> Self {
        Self { excess: excess as f64, candidates: BTreeMap::new(), last_taken: None }
    }

    /// All rows of a part count as the same size.
    pub(crate) fn add(&mut self, part: &Part, due_times: Vec<Timestamp>) {
        let row_bytes = part.bytes as f64 / (part.rows + part.deleted_rows) as f64;
        due_times.into_iter().for_each(|due| *self.candidates.entry(due).or_default() += row_bytes);
    }

    /// Takes the rows that are due before `limit` while it has to. Returns whether enough are taken.
    pub(crate) fn take_before(&mut self, limit: Timestamp) -> bool {
        while self.excess > 0.0
            && let Some(first) = self.candidates.first_entry().filter(|first| *first.key() < limit)
        {
            let (due, bytes) = first.remove_entry();
            (self.excess, self.last_taken) = (self.excess - bytes, Some(due));
        }
        self.excess <= 0.0
    }

    /// The taken rows are due before this time.
    pub(crate) fn due_before(&self) -> Option<Timestamp> {
        self.last_taken.map(|last| last + TimeDelta::nanoseconds(1))
    }

    /// The bytes that it could not take.
    pub(crate) fn shortfall(&self) -> u64 {
        self.excess as u64
    }
}
