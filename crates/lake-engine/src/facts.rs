use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Expiry, Location, MergeCosts, Notice, RowRules, Share, Timestamp};

/// What to find out about a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FactsOptions {
    /// Fills in each part's time range and its counts of due, null and unreadable rows.
    pub expiry: Option<Expiry>,
    /// With an expiry: counts each row as due by its own due time, and fills in [`Part::shares`]. lake gives them only to a
    /// table that has [`Rules`](crate::Rules).
    pub row_rules: Option<Arc<RowRules>>,
    /// Accounts for every stored byte. It may read every snapshot, so it is for people, not for each sweep.
    pub usage: bool,
    /// Fills in each part's movable bytes, and what a move to this tier needs first.
    pub cold_tier: Option<Location>,
    /// Fills in each part's [`Part::overhead_bytes`]. It may read a little of each small part.
    pub overhead: bool,
    /// Fills in [`Facts::unfinished_write_at`]. It may list every file.
    pub unfinished_writes: bool,
    /// Fills in [`Facts::room`], which changes even if the table does not.
    pub room: bool,
    /// Fills in [`Facts::last_write_at`].
    pub last_write: bool,
}

/// A table at one moment. Plans are made from this alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Facts {
    /// The parts of the current snapshot.
    pub parts: Vec<Part>,
    /// Every snapshot, oldest first. The last is the current one.
    pub snapshots: Vec<Snapshot>,
    /// The names of its [holds](crate::Holds::hold).
    pub holds: Vec<String>,
    /// Whether a writer has brought back values of rows that the last [scrub](crate::Erasure::scrub) removed.
    pub needs_scrub: bool,
    /// The [serial number](Snapshot::serial) of the snapshot that the last scrub made, if the current one descends from it.
    pub last_scrub: Option<u64>,
    /// Why no row may expire, if none may although the table has no hold. The due rows are still counted.
    pub expiry_blocker: Option<Notice>,
    /// Why the table must be left exactly as it is, if it must. Every step then fails with [`Error::Refused`](crate::Error).
    pub change_blocker: Option<Notice>,
    /// Why no part may be merged while no operator is there to see what that does to the table's writers, if none may.
    pub unattended_blocker: Option<Notice>,
    /// If a sweep has [marked](crate::SweepMarks::mark_as_swept) the table: the mark's path in it. The table's grace period
    /// is then in some catalog, and maintenance that has no catalog removes no snapshot.
    pub sweep_mark: Option<String>,
    /// The table's [id](crate::Copies::id).
    pub table_id: Option<String>,
    /// When the current snapshot was made.
    pub changed_at: Option<Timestamp>,
    /// With [`FactsOptions::last_write`] and [`Lifecycle`](crate::Lifecycle): no earlier than the last change that was not
    /// lake's maintenance. An undo, a rollback and a repair count as such changes.
    pub last_write_at: Option<Timestamp>,
    /// Whether the snapshot of that change is gone, so that it may have been much earlier.
    pub is_last_write_a_bound: bool,
    /// With [`FactsOptions::unfinished_writes`]: when a file was last written that is newer than the current snapshot.
    pub unfinished_write_at: Option<Timestamp>,
    /// Whether the engine can see that a write is about to be committed, as [`Timing`](crate::Timing) may ask it to.
    pub shows_writes_coming: bool,
    /// With [`FactsOptions::room`]: how many bytes can be written before the table's disk is nearly full, if it is on one.
    pub room: Option<u64>,
    /// With an expiry: the [optional columns](crate::RowRules::optional_columns) that the table lacks.
    pub absent_columns: BTreeSet<String>,
    /// What leaving parts apart costs, and what merging them does.
    pub merge_costs: MergeCosts,
    /// The names of the indices.
    pub indices: Vec<String>,
    /// Whether a refresh of the indices has work even if none lacks a row.
    pub indices_need_refresh: bool,
    /// Whether the next refresh will try to [train an index anew](crate::OpenOptions::retrains_indices).
    pub has_drifted_index: bool,
    /// The bytes of all files, old snapshots and cold tiers included.
    pub stored_bytes: u64,
    /// The share of `stored_bytes` that is in a cold tier.
    pub stored_cold_bytes: u64,
    /// The share of `stored_bytes` in the files that list each snapshot's parts, which Lance calls manifests.
    pub manifest_bytes: u64,
    /// Whether the current snapshot, or a pinned one, needs a cold tier to be read.
    pub needs_cold_tier: bool,
    /// How many snapshots the next move makes to set up the cold tier, before it moves any part.
    pub snapshots_before_a_move: u64,
    /// Why some cold parts cannot be read, if any cannot. A row whose time is therefore unknown does not count as due.
    pub unread_parts: Option<String>,
    /// When, by the real clock, cleanup may next be able to delete an orphan: a file that an unfinished write left behind.
    pub leftovers_due: Option<Timestamp>,
    /// With [`FactsOptions::usage`]: the bytes of all orphans.
    pub leftover_bytes: u64,
    /// With [`FactsOptions::usage`]: the share of `leftover_bytes` that cleanup would remove now.
    pub leftover_bytes_due: u64,
    /// Whether [`Table::reconcile`](crate::Table::reconcile) may have work, even if no snapshot is removed.
    pub unreconciled: bool,
    /// What the table's operator should know.
    pub notices: Vec<Notice>,
}

impl Facts {
    /// Whether the table itself has a [hold](crate::Holds::hold), so that no row or snapshot may be removed from it.
    pub fn is_held(&self) -> bool {
        !self.holds.is_empty()
    }

    /// The sum of `count` over all parts.
    pub fn total(&self, count: impl Fn(&Part) -> u64) -> u64 {
        self.parts.iter().map(count).sum()
    }

    /// The [serial number](Snapshot::serial) of the current snapshot.
    pub fn serial(&self) -> Option<u64> {
        self.snapshots.last()?.serial
    }

    /// The time of the oldest row.
    pub fn oldest(&self) -> Option<Timestamp> {
        self.parts.iter().filter_map(|part| part.time).map(|time| time.min).min()
    }
}

/// Names a part within one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartId(pub u64);

/// Rows that are stored together, and can be dropped or rewritten together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// The id stays the same when some of the part's rows are deleted.
    pub id: PartId,
    /// Live rows.
    pub rows: u64,
    /// Deleted rows that are still stored.
    pub deleted_rows: u64,
    /// The bytes that its live and deleted rows take.
    pub bytes: u64,
    /// The share of `bytes` that is in a cold tier.
    pub cold_bytes: u64,
    /// With [`FactsOptions::cold_tier`]: the share of `bytes` that a move would take there.
    pub movable_bytes: u64,
    /// The range of its live rows' times, if any has one.
    pub time: Option<TimeRange>,
    /// Live rows that are due: those before the cutoff, unless the table has [row rules](crate::RowRules).
    pub due_rows: u64,
    /// Live rows whose time is null.
    pub null_times: u64,
    /// Live rows whose time is neither null nor readable.
    pub unreadable_times: u64,
    /// Live rows that some index lacks.
    pub unindexed_rows: u64,
    /// Only parts of one class can be merged. A part with none must not be rewritten.
    pub merge_class: Option<u64>,
    /// How many snapshots, beyond its own, a compaction makes when it includes this part.
    pub extra_snapshots: u64,
    /// Whether some index loses the part's rows when it is rewritten.
    pub rewrite_unindexes: bool,
    /// Whether a compaction can [split](crate::Group::split) the part's rows.
    pub can_split: bool,
    /// With [`FactsOptions::overhead`]: the share of `bytes` that holds no value, and that a merge would save.
    pub overhead_bytes: u64,
    /// With [`FactsOptions::overhead`]: the share of `bytes` in columns that were dropped.
    pub dropped_bytes: u64,
    /// With [`FactsOptions::overhead`]: a time by which all its rows had been written, if the engine knows one.
    pub written_at: Option<Timestamp>,
    /// With an expiry and [row rules](crate::RowRules): its live rows by what keeps them, in the order of their keepers.
    /// `null_times` and `unreadable_times` then count the rows that are in no share.
    pub shares: Vec<Share>,
}

impl Part {
    /// Whether more than `percent` of its stored rows are deleted.
    pub fn has_more_deleted_than(&self, percent: u64) -> bool {
        self.deleted_rows * 100 > (self.rows + self.deleted_rows) * percent
    }

    /// The share of the part's bytes that `rows` of its stored rows take, if all are the same size.
    pub fn bytes_of(&self, rows: u64) -> u64 {
        let stored = u128::from(self.rows + self.deleted_rows).max(1);
        u64::try_from(u128::from(self.bytes) * u128::from(rows) / stored).unwrap_or(self.bytes)
    }
}

/// The oldest and the newest of some times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    /// The oldest.
    pub min: Timestamp,
    /// The newest.
    pub max: Timestamp,
}

impl TimeRange {
    /// The smallest range that contains both.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

/// One version of a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// For display only. A recreated table may use it again.
    pub id: String,
    /// With [`Erasure`](crate::Erasure): a number that is greater in each later snapshot.
    pub serial: Option<u64>,
    /// When the next snapshot was made. The current one has none.
    pub superseded_at: Option<Timestamp>,
    /// How many more snapshots must be made before the engine's own policy lets this one go.
    pub spared_for: u64,
    /// Whether it is from before the last [scrub](crate::Erasure::scrub), and so may hold rows that are to be erased. The
    /// engine's version count then no longer keeps it, though pins and the grace period do.
    pub has_remains: bool,
    /// The tags and branches that keep it regardless of policy.
    pub pins: Vec<Pin>,
    /// With [`FactsOptions::usage`]: the bytes of the files that this snapshot will be the last to name.
    pub bytes: u64,
    /// With usage: the share of `bytes` in indices.
    pub index_bytes: u64,
    /// With usage: the share of `bytes` in the file that lists its parts.
    pub manifest_bytes: u64,
    /// With usage and an expiry: the share of `bytes` that rows before the cutoff take, deleted or not.
    pub expired_bytes: u64,
}

/// Something that a table's users attached to a snapshot, and that keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pin {
    /// A tag of this name.
    Tag(String),
    /// A branch of this name starts here.
    Branch(String),
    /// The shallow clone at this location reads its files.
    Clone(String),
}
