//! Decides what a watcher does to a table between sweeps.
//!
//! A sweep runs once a day, and can afford to leave a table tidy. A watcher decides again after every few commits, and
//! the grace period keeps all that it rewrites. So while a table is busy it does only what pays at once.

use std::collections::HashSet;
use std::time::Duration;

use lake_engine::{Batch, Facts, Merger, Part, PartId};

use super::compaction::{self, DELETED_PERCENT};
use super::parts_of;
use super::rules::Rules;

/// The most that one visit rewrites, so that the other tables get their turn.
const VISIT_BYTES: u64 = 1 << 30;
/// An idle table is tidied if that leaves it with this many fewer parts.
const TIDY_PARTS: u64 = 8;
/// A busy table's part is rewritten once a third of its rows, and at least this many, are deleted.
const MANY_DELETED_ROWS: u64 = 32;
/// A busy table's indices are refreshed once they lack this many rows, or have lacked some for this long.
const REFRESH_ROWS: u64 = 256;
const REFRESH_AFTER: Duration = Duration::from_secs(10 * 60);

/// What a watcher knows of a table beside its facts.
#[derive(Debug, Default)]
pub(crate) struct Situation {
    /// Whether the table has had no write for so long that its writers are taken to have gone.
    pub(crate) is_idle: bool,
    /// The parts that have lost rows since the last visit. A rewrite would race with the writer that is changing them.
    pub(crate) changing: HashSet<PartId>,
    /// Whether there is an allowance left for rewrites that do not pay at once.
    pub(crate) may_tidy: bool,
    /// The same for index refreshes.
    pub(crate) may_refresh: bool,
    pub(crate) unindexed_for: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Upkeep {
    pub(crate) compact: Vec<Batch>,
    /// Whether `compact` is to be taken from the allowance.
    pub(crate) is_tidying: bool,
    pub(crate) refresh_indices: bool,
    /// Whether work is left for a later visit, even if the table gets no further commit.
    pub(crate) has_more: bool,
    /// The bytes that a sweep would compact, but for a disk that is nearly full.
    pub(crate) bytes_awaiting_room: u64,
}

impl Upkeep {
    pub(crate) fn is_empty(&self) -> bool {
        self.compact.is_empty() && !self.refresh_indices
    }

    /// The plan that leaves all of this one's work to a later visit.
    pub(crate) fn put_off(self) -> Self {
        Self {
            has_more: self.has_more || !self.is_empty(),
            bytes_awaiting_room: self.bytes_awaiting_room,
            ..Self::default()
        }
    }
}

pub(crate) fn upkeep(facts: &Facts, rules: &Rules, situation: &Situation) -> Upkeep {
    let unindexed = if rules.refresh_indices { facts.total(|part| part.unindexed_rows) } else { 0 };
    let is_refresh_due = situation.is_idle || unindexed >= REFRESH_ROWS || situation.unindexed_for >= REFRESH_AFTER;
    let refresh_indices = unindexed > 0 && situation.may_refresh && is_refresh_due;
    let mut upkeep = Upkeep { refresh_indices, has_more: unindexed > 0 && !refresh_indices, ..Upkeep::default() };
    if facts.unattended_blocker.is_some() {
        return upkeep;
    }

    let budget = facts.room.map_or(VISIT_BYTES, |room| room.min(VISIT_BYTES));
    let mut as_a_sweep = Merger::new(Some(budget));
    compaction::merge(&mut as_a_sweep, &facts.parts, rules);
    upkeep.bytes_awaiting_room = if budget < VISIT_BYTES { as_a_sweep.deferred_bytes() } else { 0 };
    let tidy = as_a_sweep.into_batches();
    let is_untidy = is_worth_it(&tidy, facts);
    upkeep.has_more |= is_untidy || upkeep.bytes_awaiting_room > 0;
    if is_untidy && situation.is_idle && situation.may_tidy {
        return Upkeep { compact: tidy, is_tidying: true, ..upkeep };
    }

    let is_wasteful = |part: &Part| situation.may_tidy && part.deleted_rows >= MANY_DELETED_ROWS.max(part.rows / 2);
    let calm = facts.parts.iter().filter(|part| is_wasteful(part) || !situation.changing.contains(&part.id));
    // Once they are in an index, merging parts means rewriting that index too.
    let (urgent, others): (Vec<_>, Vec<_>) =
        calm.partition(|part| is_wasteful(part) || refresh_indices && part.unindexed_rows > 0);
    let mut merger = Merger::new(Some(budget));
    compaction::merge(&mut merger, urgent.iter().copied(), rules);
    merger.only_what_pays();
    compaction::merge(&mut merger, others, rules);
    let compact = merger.into_batches();
    let merged = parts_of(&compact);
    Upkeep { is_tidying: urgent.iter().any(|part| is_wasteful(part) && merged.contains(&part.id)), compact, ..upkeep }
}

fn is_worth_it(batches: &[Batch], facts: &Facts) -> bool {
    let (merged, groups) = (parts_of(batches), batches.iter().map(|batch| batch.groups.len()).sum::<usize>());
    (merged.len() - groups) as u64 >= TIDY_PARTS
        || facts.parts.iter().any(|part| part.has_more_deleted_than(DELETED_PERCENT) && merged.contains(&part.id))
}

#[cfg(test)]
mod tests;
