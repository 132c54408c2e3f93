use std::ops::AddAssign;

use crate::Timestamp;

/// Why a step runs. An engine records it with each snapshot that the step makes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Provenance {
    /// The run that the step belongs to.
    pub run_id: String,
    /// The run's cutoff for this table, if its rows expire.
    pub cutoff: Option<Timestamp>,
}

impl Provenance {
    /// A step of the given run.
    pub fn new(run_id: impl Into<String>, cutoff: Option<Timestamp>) -> Self {
        Self { run_id: run_id.into(), cutoff }
    }
}

/// What a step did, or would do. The work of several steps adds up with `+=`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// Rows deleted because of their time.
    pub rows_expired: u64,
    /// Rows that were missing from an index and no longer are.
    pub rows_indexed: u64,
    /// Parts that compaction replaced.
    pub parts_compacted: u64,
    /// Parts that were moved to or from a cold tier.
    pub parts_moved: u64,
    /// The bytes of the moved parts.
    pub bytes_moved: u64,
    /// Bytes of other new files.
    pub bytes_written: u64,
    /// Bytes of deleted files.
    pub bytes_freed: u64,
    /// Snapshots removed.
    pub versions_removed: u64,
    /// Snapshots that only the grace period kept.
    pub versions_kept_by_grace: u64,
    /// Records of removed snapshots that reconciliation deleted. A forecast does not count them.
    pub records_removed: u64,
    /// Vector indices that a scrub left untrained, because too few rows remain.
    pub indices_untrained: u64,
    /// Vector indices that were trained anew. A forecast counts the trials, since it cannot know how they end.
    pub indices_retrained: u64,
    /// Bytes that were not written, because they would have left a disk nearly full.
    pub bytes_awaiting_room: u64,
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.rows_expired += other.rows_expired;
        self.rows_indexed += other.rows_indexed;
        self.parts_compacted += other.parts_compacted;
        self.parts_moved += other.parts_moved;
        self.bytes_moved += other.bytes_moved;
        self.bytes_written += other.bytes_written;
        self.bytes_freed += other.bytes_freed;
        self.versions_removed += other.versions_removed;
        self.versions_kept_by_grace += other.versions_kept_by_grace;
        self.records_removed += other.records_removed;
        self.indices_untrained += other.indices_untrained;
        self.indices_retrained += other.indices_retrained;
        self.bytes_awaiting_room += other.bytes_awaiting_room;
    }
}
