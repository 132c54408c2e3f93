//! One pass of maintenance over one table: what to merge and index, and whose the cleanup is. `maintain` makes one pass,
//! and a watcher or a server between its sweeps makes them again and again.
//!
//! The grace period keeps all that a pass rewrites. So while a table is busy, a pass does only what pays at once.

use std::collections::HashSet;
use std::time::Duration;

use super::executor::Steps;
use super::notices::{cleanup_left_to_sweeps, held_and_left_alone};
use crate::merge::DELETED_PERCENT;
use crate::{Batch, Error, Expiry, Facts, FactsOptions, Merger, Notice, Part, PartId, Result, Table, Timestamp};

/// The most that one pass of a watcher rewrites, so that the other tables get their turn.
const PASS_BYTES: u64 = 1 << 30;
/// An idle table is compacted in full if that leaves it with this many fewer parts.
const MANY_FEWER_PARTS: u64 = 8;
/// A busy table's part is rewritten once a third of its rows, and at least this many, are deleted.
const MANY_DELETED_ROWS: u64 = 32;
/// A busy table's indices are refreshed once they lack this many rows, or have lacked some for this long.
const REFRESH_ROWS: u64 = 256;
const REFRESH_AFTER: Duration = Duration::from_secs(10 * 60);

/// What is being maintained.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    /// A table whose catalog, if it has one, is unknown.
    Table {
        /// Whether its cleanup is left to the sweeps, if any visit it.
        leaves_cleanup_to_sweeps: bool,
    },
    /// A dataset of the maintainer's own catalog.
    Dataset {
        /// Whether the catalog has a reason for only sweeps to remove its snapshots.
        leaves_cleanup_to_sweeps: bool,
    },
}

impl Subject {
    /// Why the pass must not change the table at all, if it must not.
    pub fn is_left_alone(self, facts: &Facts) -> Option<Notice> {
        let is_held = matches!(self, Self::Table { .. }) && facts.is_held();
        is_held.then(held_and_left_alone).or_else(|| facts.change_blocker.clone())
    }

    /// Whether the pass may remove snapshots.
    pub fn may_clean_up(self, facts: &Facts) -> bool {
        let is_for_sweeps = match self {
            Self::Table { leaves_cleanup_to_sweeps } => leaves_cleanup_to_sweeps && facts.sweep_mark.is_some(),
            Self::Dataset { leaves_cleanup_to_sweeps } => leaves_cleanup_to_sweeps,
        };
        !is_for_sweeps && !facts.is_held() && facts.change_blocker.is_none()
    }

    /// What else the operator should know. The reports of a dataset's sweeps have that already.
    pub fn notices(self, facts: &Facts) -> Vec<Notice> {
        let Self::Table { leaves_cleanup_to_sweeps } = self else { return Vec::new() };
        let mark = facts.sweep_mark.as_deref().filter(|_| leaves_cleanup_to_sweeps);
        facts.notices.iter().cloned().chain(mark.map(cleanup_left_to_sweeps)).collect()
    }
}

/// When a pass is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Occasion {
    /// While the table's writers may be at work.
    #[default]
    Busy,
    /// So long after the last write that they are taken to have gone.
    Idle,
    /// Because an operator has asked for it.
    Request,
}

/// What a maintainer knows of a table beside its facts.
#[derive(Debug, Default)]
pub struct Situation {
    /// When the pass is made.
    pub occasion: Occasion,
    /// The parts that have lost rows since the last pass. A rewrite would race with the writer that is changing them.
    pub changing: HashSet<PartId>,
    /// Whether there is an allowance left for rewrites that do not pay at once.
    pub may_rewrite_early: bool,
    /// Whether new rows are to be added to the indices at all.
    pub refreshes_indices: bool,
    /// Whether there is an allowance left for that.
    pub may_refresh: bool,
    /// How long the indices have lacked rows.
    pub unindexed_for: Duration,
}

/// Gives parts to a merger, in as many sets as must stay apart.
pub type Grouping<'a> = &'a dyn Fn(&mut Merger, Vec<&Part>);

/// The work of one pass, apart from its cleanup.
#[derive(Debug, Default)]
pub struct Pass {
    /// The parts to merge.
    pub compact: Vec<Batch>,
    /// Whether that does not pay at once, and is to be taken from the allowance.
    pub rewrites_early: bool,
    /// Whether to add new rows to the indices.
    pub refresh_indices: bool,
    /// Whether work is left for a later pass, even if the table gets no further commit.
    pub has_more: bool,
    /// The bytes that a full compaction would rewrite, but for a disk that is nearly full.
    pub bytes_awaiting_room: u64,
    /// How many fewer parts a full compaction would leave.
    pub excess_parts: u64,
}

impl Pass {
    /// `facts` come from [`facts_in_groups`].
    pub fn plan(facts: &Facts, subject: Subject, situation: &Situation, group: Grouping<'_>) -> Self {
        if subject.is_left_alone(facts).is_some() {
            return Self::default();
        }
        let (is_idle, is_request) = (situation.occasion == Occasion::Idle, situation.occasion == Occasion::Request);
        let unindexed = if situation.refreshes_indices { facts.total(|part| part.unindexed_rows) } else { 0 };
        let is_refresh_due = is_idle || unindexed >= REFRESH_ROWS || situation.unindexed_for >= REFRESH_AFTER;
        let refresh_indices = unindexed > 0 && situation.may_refresh && is_refresh_due;
        let mut pass = Self { refresh_indices, has_more: unindexed > 0 && !refresh_indices, ..Self::default() };
        if facts.unattended_blocker.is_some() && !is_request {
            return pass;
        }

        let limit = if is_request { u64::MAX } else { PASS_BYTES };
        let budget = facts.room.map_or(limit, |room| room.min(limit));
        let mut in_full = Merger::new(Some(budget));
        group(&mut in_full, facts.parts.iter().collect());
        pass.bytes_awaiting_room = if budget < limit { in_full.deferred_bytes() } else { 0 };
        let in_full = in_full.into_batches();
        pass.excess_parts = in_full.iter().map(|batch| batch.parts() - batch.groups.len() as u64).sum();
        let is_worth_it = pass.excess_parts >= MANY_FEWER_PARTS || drops_many_deleted_rows(&in_full, facts);
        pass.has_more |= is_worth_it || pass.bytes_awaiting_room > 0;
        if is_request || is_worth_it && is_idle && situation.may_rewrite_early {
            return Self { compact: in_full, rewrites_early: true, ..pass };
        }

        let is_wasteful =
            |part: &Part| situation.may_rewrite_early && part.deleted_rows >= MANY_DELETED_ROWS.max(part.rows / 2);
        let calm = facts.parts.iter().filter(|part| is_wasteful(part) || !situation.changing.contains(&part.id));
        // Once they are in an index, merging parts means rewriting that index too.
        let (urgent, others): (Vec<_>, Vec<_>) =
            calm.partition(|part| is_wasteful(part) || refresh_indices && part.unindexed_rows > 0);
        let mut merger = Merger::new(Some(budget));
        group(&mut merger, urgent.clone());
        merger.only_what_pays(facts.merge_costs);
        group(&mut merger, others);
        let compact = merger.into_batches();
        let merged = parts_of(&compact);
        let rewrites_early = urgent.iter().any(|part| is_wasteful(part) && merged.contains(&part.id));
        Self { compact, rewrites_early, ..pass }
    }

    /// Whether it would commit nothing.
    pub fn is_empty(&self) -> bool {
        self.compact.is_empty() && !self.refresh_indices
    }

    /// How many parts it replaces.
    pub fn parts(&self) -> u64 {
        self.compact.iter().map(Batch::parts).sum()
    }

    /// The bytes that it rewrites.
    pub fn bytes(&self) -> u64 {
        self.compact.iter().map(Batch::bytes).sum()
    }

    /// The pass that leaves all of this one's work to a later one.
    #[must_use]
    pub fn put_off(self) -> Self {
        let has_more = self.has_more || !self.is_empty();
        Self {
            has_more,
            bytes_awaiting_room: self.bytes_awaiting_room,
            excess_parts: self.excess_parts,
            ..Self::default()
        }
    }

    /// Its steps, followed by a cleanup if a grace period is given.
    pub fn steps(&self, clean_up: Option<Duration>) -> Steps<'_> {
        Steps { compact: &self.compact, refresh_indices: self.refresh_indices, clean_up, ..Steps::default() }
    }
}

/// The parts that these batches replace.
pub fn parts_of(batches: &[Batch]) -> HashSet<PartId> {
    batches.iter().flat_map(|batch| &batch.groups).flat_map(|group| group.parts.iter().copied()).collect()
}

fn drops_many_deleted_rows(batches: &[Batch], facts: &Facts) -> bool {
    let merged = parts_of(batches);
    facts.parts.iter().any(|part| part.has_more_deleted_than(DELETED_PERCENT) && merged.contains(&part.id))
}

/// The table's facts, in which no two parts can be merged that its sweeps keep apart. No row counts as due in them.
///
/// Without `with_history`, they are the [current facts](Table::current_facts).
pub async fn facts_in_groups(table: &mut dyn Table, options: &FactsOptions, with_history: bool) -> Result<Facts> {
    let groups = match table.sweep_marks() {
        Some(marks) => marks.sweep_groups().await?,
        None => None,
    };
    let own_column = options.expiry.as_ref().map(|expiry| &expiry.column);
    let column = own_column.or(groups.as_ref().and_then(|groups| groups.time_column.as_ref()));
    // Only the parts' ranges of time are needed. A real cutoff would have the parts that straddle it read each time.
    let expiry = column.map(|column| Expiry::new(column.clone(), Timestamp::UNIX_EPOCH));
    let mut facts = match read(table, &FactsOptions { expiry, ..options.clone() }, with_history).await {
        // The table has lost the column since the sweep. The next sweep says so.
        Err(Error::BadTimeColumn { .. }) if own_column.is_none() => read(table, options, with_history).await?,
        facts => facts?,
    };
    if let Some(groups) = groups.filter(|_| facts.sweep_mark.is_some()) {
        groups.confine(&mut facts.parts);
    }
    Ok(facts)
}

async fn read(table: &mut dyn Table, options: &FactsOptions, with_history: bool) -> Result<Facts> {
    if with_history { table.facts(options).await } else { table.current_facts(options).await }
}

#[cfg(test)]
mod tests;
