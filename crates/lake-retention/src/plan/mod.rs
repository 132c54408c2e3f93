//! Decides what a sweep does to one table. Everything here is a pure function of the table's facts and its policy.

pub(crate) mod cap;
pub(crate) mod cold_moves;
pub(crate) mod compaction;
pub(crate) mod erasure;
pub(crate) mod holds;
mod idle;
mod lifetimes;
pub(crate) mod reasons;
mod splits;
pub(crate) mod table_policy;

use std::borrow::Cow;
use std::collections::HashSet;

use lake_engine::internal::executor::Selection;
use lake_engine::internal::maintenance::parts_of;
use lake_engine::{Batch, Facts, Fate, Merger, Part, PartId, Share, Snapshot, Timestamp, Work};

use self::erasure::Erasure;
use self::table_policy::TablePolicy;

/// What a sweep does to one table, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The rows to delete, if any is due.
    pub expire: Option<Selection>,
    /// The parts to merge.
    pub compact: Vec<Batch>,
    /// The bytes of compaction that the cap leaves to a later sweep.
    pub deferred_bytes: u64,
    /// Whether to scrub: to make a version that has no trace of the deleted rows.
    pub scrub: bool,
    /// Whether to add rows to the indices.
    pub refresh_indices: bool,
    /// The parts that each commit moves to the cold tier. The id of its first part stands for a group that is
    /// compacted before it moves.
    pub moves: Vec<Vec<PartId>>,
    /// Whether to clean up and reconcile.
    pub clean_up: bool,
    /// Whether an erasure is under way, so that the table must be checked after the cleanup.
    pub erase: bool,
    /// Every snapshot that there will be by the cleanup, and its fate.
    pub fates: Vec<(Snapshot, Fate)>,
    /// The work that the plan adds up to. The counts are exact if there is no scrub and nobody else writes; `bytes_written` is an
    /// estimate, and `bytes_freed` needs facts with [usage](lake_engine::FactsOptions::usage). The moves count each
    /// compacted group as one part.
    pub forecast: Work,
    /// With row rules: the table's shares, whose due rows are those that it expires.
    pub(crate) shares: Vec<Share>,
    /// The parts that must be compacted before they move.
    uncompacted: HashSet<PartId>,
}

impl Plan {
    /// The plan of a sweep that skips the table, and so keeps every snapshot as a hold would.
    pub(crate) fn skipping(facts: &Facts) -> Self {
        let fate = |snapshot: &Snapshot| if snapshot.superseded_at.is_some() { Fate::Held } else { Fate::Current };
        let fates = facts.snapshots.iter().map(|snapshot| (snapshot.clone(), fate(snapshot))).collect();
        let (expire, compact, moves, forecast, shares, uncompacted) = Default::default();
        let (deferred_bytes, scrub, refresh_indices, clean_up, erase) = Default::default();
        Self {
            expire,
            compact,
            deferred_bytes,
            scrub,
            refresh_indices,
            moves,
            clean_up,
            erase,
            fates,
            forecast,
            shares,
            uncompacted,
        }
    }

    /// Whether the plan has no step.
    pub fn is_empty(&self) -> bool {
        !self.clean_up && !self.refresh_indices && self.compact.is_empty()
    }

    /// [`Plan::moves`], by the ids in `facts` from after the compaction. A part whose compaction did not happen stays
    /// hot.
    pub fn moves_after_compaction(&self, facts: &Facts, policy: &TablePolicy) -> Vec<Vec<PartId>> {
        let remaining: Vec<_> = facts.parts.iter().filter_map(after_expiry).collect();
        let due: Vec<_> = remaining.iter().filter(|part| policy.is_due_to_move(part)).collect();
        cold_moves::moves(&due, &[], &self.uncompacted).into_iter().map(|batch| batch.parts).collect()
    }
}

/// Decides what to do to a table. `clock` is the real time, which grace periods run on.
pub fn plan(facts: &Facts, policy: &TablePolicy, clock: Timestamp) -> Plan {
    if facts.change_blocker.is_some() {
        return Plan::skipping(facts);
    }
    if policy.is_held(facts) {
        return plan_when_held(facts, policy, clock);
    }
    let facts =
        &*if facts.expiry_blocker.is_some() { Cow::Owned(without_due_rows(facts)) } else { Cow::Borrowed(facts) };
    if policy.erasure.is_none() && !policy.requested.scrub && !policy.requested.cleanup {
        return plan_steps(facts, policy, false, clock);
    }
    let is_due = |erasure: Erasure| erasure.is_scrub_due(erasure::first_expired(facts, policy), facts, policy);
    let (scrub, mut facts) = (policy.requested.scrub || policy.erasure.is_some_and(is_due), facts.clone());
    if scrub {
        facts.snapshots = erasure::snapshots_after_a_scrub(&facts);
    }
    let mut plan = plan_steps(&facts, policy, scrub, clock);
    let is_unfinished = policy.requested.cleanup || policy.erasure.is_some_and(|erasure| erasure.unfinished);
    plan.erase = scrub || is_unfinished || facts.snapshots.iter().any(|snapshot| snapshot.has_remains);
    plan.clean_up |= plan.erase;
    plan
}

/// A held table is only compacted and indexed. A move would free no space while no version is removed, so nothing moves.
fn plan_when_held(facts: &Facts, policy: &TablePolicy, clock: Timestamp) -> Plan {
    let mut plan = plan_steps(&without_due_rows(facts), &TablePolicy { tiering: None, ..policy.clone() }, false, clock);
    for (_, fate) in plan.fates.iter_mut().filter(|(_, fate)| !matches!(fate, Fate::Current | Fate::Pinned(_))) {
        *fate = Fate::Held;
    }
    let Work { versions_removed, versions_kept_by_grace, bytes_freed, .. } = &mut plan.forecast;
    (*versions_removed, *versions_kept_by_grace, *bytes_freed, plan.clean_up) = (0, 0, 0, false);
    plan
}

fn without_due_rows(facts: &Facts) -> Facts {
    let mut facts = facts.clone();
    for part in &mut facts.parts {
        part.due_rows = 0;
        part.shares.iter_mut().for_each(|share| (share.due_rows, share.capped_rows) = (0, 0));
    }
    facts
}

fn plan_steps(facts: &Facts, policy: &TablePolicy, scrub: bool, clock: Timestamp) -> Plan {
    let rows_expired = facts.total(|part| part.due_rows);
    let remaining: Vec<_> = facts.parts.iter().filter_map(after_expiry).collect();

    let due: Vec<_> = remaining.iter().filter(|part| policy.is_due_to_move(part)).collect();
    let merge = |budget| {
        let mut merger = Merger::new(budget);
        compaction::merge(&mut merger, &remaining, policy);
        (merger.deferred_bytes(), merger.into_batches())
    };
    let budget = policy.max_rewrite_bytes.into_iter().chain(facts.room).min();
    let (deferred_bytes, mut compact) = merge(budget);
    splits::add_splits(&mut compact, &remaining, policy);
    let mut waiting = HashSet::new();
    if deferred_bytes > 0 && !due.is_empty() {
        let (all, afforded) = (merge(None).1, parts_of(&compact));
        let unfinished = all
            .iter()
            .flat_map(|batch| &batch.groups)
            .filter(|group| !group.parts.iter().all(|id| afforded.contains(id)));
        waiting.extend(unfinished.flat_map(|group| &group.parts));
    }
    let moves = cold_moves::moves(&due, &compact, &waiting);
    let moved: u64 = moves.iter().map(|batch| batch.bytes).sum();
    let rewritten: u64 = compact.iter().map(Batch::bytes).sum();

    let indexing = policy.refresh_indices && !facts.indices.is_empty();
    let merged = parts_of(&compact);
    let unindexed =
        |part: &Part| if part.rewrite_unindexes && merged.contains(&part.id) { part.rows } else { part.unindexed_rows };
    let rows_indexed = if indexing { remaining.iter().map(unindexed).sum() } else { 0 };
    let commits = u64::from(rows_expired > 0)
        + compact.iter().map(|batch| batch.snapshots).sum::<u64>()
        + u64::from(rows_indexed > 0)
        + if scrub { 1 + facts.indices.len() as u64 } else { 0 }
        + if moves.is_empty() { 0 } else { facts.snapshots_before_a_move + moves.len() as u64 };
    let dropped = facts.total(|part| part.bytes) - remaining.iter().map(|part| part.bytes).sum::<u64>();
    let (fates, mut forecast) = facts.forecast_cleanup(commits, dropped + rewritten + moved, policy.grace, clock);
    forecast.rows_expired = rows_expired;
    forecast.rows_indexed = rows_indexed;
    forecast.indices_retrained = u64::from(indexing && facts.has_drifted_index && !scrub);
    forecast.parts_compacted = compact.iter().map(Batch::parts).sum();
    forecast.bytes_written = rewritten;
    forecast.parts_moved = moves.iter().map(|batch| batch.parts.len() as u64).sum();
    forecast.bytes_moved = moved;
    forecast.bytes_awaiting_room = if budget == policy.max_rewrite_bytes { 0 } else { deferred_bytes };

    Plan {
        expire: policy.selection().filter(|_| rows_expired > 0),
        // Other writers may add rows while the earlier steps run.
        refresh_indices: indexing && (commits > 0 || facts.indices_need_refresh),
        clean_up: commits > 0
            || forecast.versions_removed > 0
            || facts.unreconciled
            || policy.requested.orphans
            || facts.leftovers_due.is_some_and(|due| due <= clock),
        moves: moves.into_iter().map(|batch| batch.parts).collect(),
        scrub,
        erase: false,
        compact,
        deferred_bytes: deferred_bytes - forecast.bytes_awaiting_room,
        fates,
        forecast,
        shares: shares_of(facts),
        uncompacted: &waiting | &merged,
    }
}

/// The table's rows by what keeps them. It is empty without row rules.
pub(crate) fn shares_of(facts: &Facts) -> Vec<Share> {
    Share::sum(facts.parts.iter().flat_map(|part| part.shares.iter().copied()))
}

/// The part once its due rows are deleted, if any row is left. Its oldest time stays what it was.
fn after_expiry(part: &Part) -> Option<Part> {
    let mut left = part.clone();
    left.rows = part.rows.checked_sub(part.due_rows).filter(|rows| *rows > 0 || part.due_rows == 0)?;
    left.deleted_rows += part.due_rows;
    left.unindexed_rows = part.unindexed_rows.min(left.rows);
    left.time = part.time.filter(|_| left.rows > part.null_times + part.unreadable_times);
    left.shares.iter_mut().for_each(|share| share.rows -= share.due_rows);
    left.shares.retain(|share| share.rows > 0);
    Some(left)
}
