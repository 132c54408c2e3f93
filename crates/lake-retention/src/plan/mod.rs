pub(crate) mod cold_moves;
pub(crate) mod compaction;
pub(crate) mod erasure;

use std::collections::HashSet;
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::Dataset;
use lake_engine::{
    Batch, Expiry, Facts, FactsOptions, Fate, Location, Merger, Part, PartId, Snapshot, TimeColumn, Timestamp, Work,
};

use crate::datasets::time_column::column_of;
use crate::{Erasure, Result, Tiering};

/// How one dataset is to be kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rules {
    /// The time that rows' ages are counted from.
    pub now: Timestamp,
    /// Without one, no row expires.
    pub time_column: Option<TimeColumn>,
    /// How long a row lives.
    pub lifetime: TimeDelta,
    /// How long a version is kept after it was superseded.
    pub grace: Duration,
    /// Whether new rows are added to the indices.
    pub refresh_indices: bool,
    /// The most that compaction may rewrite.
    pub max_rewrite_bytes: Option<u64>,
    /// Without it, nothing moves.
    pub tiering: Option<Tiering>,
    /// Whether it is on hold. It is then compacted and indexed, and loses no row, version or file.
    pub held: bool,
    /// Without it, expired rows stay in the files until their versions go.
    pub erasure: Option<Erasure>,
}

impl Rules {
    /// Rules with no grace period, no cold tier and no cap on compaction.
    pub fn new(now: Timestamp, time_column: Option<TimeColumn>, lifetime: TimeDelta) -> Self {
        Self {
            now,
            time_column,
            lifetime,
            grace: Duration::ZERO,
            refresh_indices: true,
            max_rewrite_bytes: None,
            tiering: None,
            held: false,
            erasure: None,
        }
    }

    pub(crate) fn for_dataset(dataset: &Dataset, now: Timestamp, grace: Option<Duration>) -> Result<Self> {
        let time_column = dataset.registration.time_column.as_ref().map(column_of).transpose()?;
        let window = dataset.policy.window;
        let tier =
            dataset.cold_tier.as_ref().filter(|_| time_column.is_some() && window.hot_days() < window.cold_days());
        Ok(Self {
            tiering: tier.map(|tier| Tiering::new(Location::new(tier), TimeDelta::days(window.hot_days().into()))),
            grace: grace.unwrap_or(Duration::from_secs(dataset.grace_seconds)),
            refresh_indices: dataset.registration.refresh_indices,
            held: !dataset.holds.is_empty(),
            erasure: Erasure::of(dataset),
            ..Self::new(now, time_column, TimeDelta::days(window.cold_days().into()))
        })
    }

    /// Whether the catalog or the table itself says that it is on hold.
    pub(crate) fn holds(&self, facts: &Facts) -> bool {
        self.held || !facts.holds.is_empty()
    }

    fn moves(&self, part: &Part) -> bool {
        self.tiering.as_ref().and_then(|tiering| tiering.moves_at(part)).is_some_and(|at| at < self.now)
    }

    /// The facts that a plan needs.
    pub fn facts_options(&self) -> FactsOptions {
        let mut options = FactsOptions::default();
        (options.expiry, options.cold_tier) =
            (self.expiry(), self.tiering.as_ref().map(|tiering| tiering.tier.clone()));
        options
    }

    /// The rows that are expired.
    pub fn expiry(&self) -> Option<Expiry> {
        self.time_column.clone().map(|column| Expiry::new(column, self.now - self.lifetime))
    }
}

/// What a sweep does to one table, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The rows to delete, if any is due.
    pub expire: Option<Expiry>,
    /// The parts to merge.
    pub compact: Vec<Batch>,
    /// The bytes of compaction that the cap leaves to a later sweep.
    pub deferred_bytes: u64,
    /// Whether to leave no trace of the deleted rows in the newest version.
    pub scrub: bool,
    /// Whether to add rows to the indices.
    pub refresh_indices: bool,
    /// The parts that each commit moves to the cold tier. A group that is compacted first stands as its first part.
    pub moves: Vec<Vec<PartId>>,
    /// Whether to clean up and reconcile.
    pub clean_up: bool,
    /// Whether that cleanup removes the versions from before the last scrub, whatever their count.
    pub erase: bool,
    /// Every snapshot that there will be by the cleanup, and its fate.
    pub fates: Vec<(Snapshot, Fate)>,
    /// What all this comes to. The counts are exact if there is no scrub and nobody else writes; `bytes_written` is an
    /// estimate, and `bytes_freed` needs facts with [usage](lake_engine::FactsOptions::usage). The moves take each
    /// compacted group for one part.
    pub forecast: Work,
    /// The parts that must be compacted before they move.
    uncompacted: HashSet<PartId>,
}

impl Plan {
    /// Whether it has no step.
    pub fn is_empty(&self) -> bool {
        !self.clean_up && !self.refresh_indices && self.compact.is_empty()
    }

    /// [`Plan::moves`], by the ids in `facts` from after the compaction. A part that was not compacted after all stays.
    pub fn moves_after_compaction(&self, facts: &Facts, rules: &Rules) -> Vec<Vec<PartId>> {
        let remaining: Vec<_> = facts.parts.iter().filter_map(after_expiry).collect();
        let due: Vec<_> = remaining.iter().filter(|part| rules.moves(part)).collect();
        cold_moves::moves(&due, &[], &self.uncompacted).into_iter().map(|batch| batch.parts).collect()
    }
}

/// Decides what to do to a table. `clock` is the real time, which grace periods run on.
pub fn plan(facts: &Facts, rules: &Rules, clock: Timestamp) -> Plan {
    if rules.holds(facts) {
        return held(facts, rules, clock);
    }
    let Some(erasure) = rules.erasure else { return steps(facts, rules, false, clock) };
    let (scrub, mut facts) = (erasure.is_scrub_due(facts, rules), facts.clone());
    facts.snapshots.iter_mut().filter(|snapshot| scrub || snapshot.has_remains).for_each(|old| old.spared_for = 0);
    let mut plan = steps(&facts, rules, scrub, clock);
    plan.erase = scrub || erasure.unfinished || facts.snapshots.iter().any(|snapshot| snapshot.has_remains);
    plan.clean_up |= plan.erase;
    plan
}

/// A move would free nothing while no version goes, so there is none.
fn held(facts: &Facts, rules: &Rules, clock: Timestamp) -> Plan {
    let mut facts = facts.clone();
    facts.parts.iter_mut().for_each(|part| part.due_rows = 0);
    let mut plan = steps(&facts, &Rules { tiering: None, ..rules.clone() }, false, clock);
    for (_, fate) in plan.fates.iter_mut().filter(|(_, fate)| !matches!(fate, Fate::Current | Fate::Pinned(_))) {
        *fate = Fate::Held;
    }
    let Work { versions_removed, versions_kept_by_grace, bytes_freed, .. } = &mut plan.forecast;
    (*versions_removed, *versions_kept_by_grace, *bytes_freed, plan.clean_up) = (0, 0, 0, false);
    plan
}

fn steps(facts: &Facts, rules: &Rules, scrub: bool, clock: Timestamp) -> Plan {
    let rows_expired = facts.total(|part| part.due_rows);
    let remaining: Vec<_> = facts.parts.iter().filter_map(after_expiry).collect();

    // What moves is compacted apart from what stays, so that no old row is kept hot by a newer one.
    let (due, staying): (Vec<_>, Vec<_>) = remaining.iter().partition(|part| rules.moves(part));
    let merge = |budget| {
        let mut merger = Merger::new(budget);
        for parts in [&due, &staying] {
            match rules.time_column {
                Some(_) => compaction::by_time(&mut merger, parts, rules.now, rules.lifetime),
                None => merger.merge(parts.iter().copied()),
            }
        }
        (merger.deferred_bytes(), merger.into_batches())
    };
    let (deferred_bytes, compact) = merge(rules.max_rewrite_bytes);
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

    let indexing = rules.refresh_indices && !facts.indices.is_empty();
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
    let (fates, mut forecast) = facts.forecast_cleanup(commits, dropped + rewritten + moved, rules.grace, clock);
    forecast.rows_expired = rows_expired;
    forecast.rows_indexed = rows_indexed;
    forecast.parts_compacted = compact.iter().map(Batch::parts).sum();
    forecast.bytes_written = rewritten;
    forecast.parts_moved = moves.iter().map(|batch| batch.parts.len() as u64).sum();
    forecast.bytes_moved = moved;

    Plan {
        expire: rules.expiry().filter(|_| rows_expired > 0),
        // Other writers may add rows while the earlier steps run.
        refresh_indices: indexing && commits > 0,
        clean_up: commits > 0
            || forecast.versions_removed > 0
            || facts.unreconciled
            || facts.leftovers_due.is_some_and(|due| due <= clock),
        moves: moves.into_iter().map(|batch| batch.parts).collect(),
        scrub,
        erase: false,
        compact,
        deferred_bytes,
        fates,
        forecast,
        uncompacted: &waiting | &merged,
    }
}

fn parts_of(batches: &[Batch]) -> HashSet<PartId> {
    batches.iter().flat_map(|batch| &batch.groups).flat_map(|group| group.parts.iter().copied()).collect()
}

/// The part once its due rows are deleted, if any row is left. Its oldest time stays what it was.
fn after_expiry(part: &Part) -> Option<Part> {
    let mut left = part.clone();
    left.rows = part.rows.checked_sub(part.due_rows).filter(|rows| *rows > 0 || part.due_rows == 0)?;
    left.deleted_rows += part.due_rows;
    left.unindexed_rows = part.unindexed_rows.min(left.rows);
    left.time = part.time.filter(|_| left.rows > part.null_times + part.unreadable_times);
    Some(left)
}
