//! The ways back from damage and from a bad write.

use async_trait::async_trait;

use crate::{Fault, Provenance, Result, RowRules, Selector, Timestamp};

/// Shows a table's history, goes back in it, and mends a table that is damaged.
///
/// `history` and `repair` must work on a table whose newest snapshot cannot be read.
#[async_trait]
pub trait Recovery: Send {
    /// Up to `limit` entries, newest first, of the snapshots whose serial number is below `before`.
    ///
    /// With `folds`, one entry may stand for a run of small appends.
    async fn history(&mut self, before: u64, limit: usize, folds: bool) -> Result<Vec<HistoryEntry>>;

    /// Makes the table readable and writable again, and loses the least that it can. It does nothing to a healthy table.
    ///
    /// It fails with [`Error::Refused`](crate::Error::Refused) before any change if the cause may pass, or if it would lose
    /// more than `options` allow.
    async fn repair(&mut self, options: &RepairOptions, provenance: &Provenance) -> Result<Repair>;

    /// Makes a new snapshot with the rows of an older one. It fails with [`Error::Refused`](crate::Error::Refused) if that
    /// would lose a held row.
    async fn roll_back(&mut self, options: &RollbackOptions, provenance: &Provenance) -> Result<Rollback>;

    /// Records that the present older snapshots may have rows of an erasure request, unless that is on record already.
    ///
    /// `request` has only digits and `-`, and reveals no value. It makes no snapshot.
    async fn mark_forget(&mut self, request: &str) -> Result<()>;
}

/// One snapshot, or a run of small appends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The serial number of its newest snapshot, which the other fields describe.
    pub serial: u64,
    /// That of its oldest.
    pub first_serial: u64,
    /// When it was committed.
    pub at: Timestamp,
    /// A word in `snake_case`, such as `append` or `delete`.
    pub operation: String,
    /// The library that committed it, with its release.
    pub writer: String,
    /// The run of lake that committed it, if one did.
    pub run_id: Option<String>,
    /// Its live rows, unless it cannot be read.
    pub rows: Option<u64>,
    /// How many more those are than before the entry, if that is known.
    pub rows_change: Option<i64>,
    /// Its tags.
    pub tags: Vec<String>,
}

/// What a repair may do. The default looks only at the ends of files, and may lose nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RepairOptions {
    /// Whether it only says what it would do.
    pub dry_run: bool,
    /// Whether it reads every row and index to find the damage.
    pub deep: bool,
    /// The most rows that may lose some or all of their values. With `None`, no action may [lose](Repair::loses) anything.
    pub max_rows_lost: Option<u64>,
    /// Whether a hold that the table does not show may cover some of its rows.
    pub is_held: bool,
}

/// What a repair did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The live rows that are dropped.
    pub rows_lost: u64,
    /// The rows that stay, with some of their columns null.
    pub rows_incomplete: u64,
    /// Whether it gives up a row, a value, a commit or an old snapshot.
    pub loses: bool,
    /// Whether it gives up a commit that nothing is known of. Its rows are not in `rows_lost`, and any that it deleted return.
    pub may_bring_rows_back: bool,
    /// Its steps, in order. A healthy table has none.
    pub actions: Vec<RepairAction>,
    /// The damage that it leaves.
    pub unmended: Vec<Fault>,
}

/// One step of a repair.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RepairAction {
    /// A word in `snake_case` that stays the same in later releases, such as `drop_rows`.
    pub kind: &'static str,
    /// A sentence in the imperative.
    pub message: String,
}

impl RepairAction {
    /// A step of this kind.
    pub fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// A place in a table's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// The snapshot with this serial number.
    Serial(u64),
    /// The snapshot with this tag.
    Tag(String),
    /// The snapshot that was the newest at this time.
    Time(Timestamp),
}

/// Where a rollback goes, and what binds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RollbackOptions {
    /// The snapshot whose rows the table is to have.
    pub to: Point,
    /// Whether it only says what it would do.
    pub dry_run: bool,
    /// It is refused unless the newest snapshot has this serial number.
    pub from: Option<u64>,
    /// It is refused if it [crosses](Rollback::forgets) any other request. A dry run is not.
    pub known_forgets: Vec<String>,
    /// Their rows stay deleted, unless a hold keeps them.
    pub forgotten: Vec<Selector>,
    /// Only their holds count.
    pub rules: RowRules,
    /// Whether all the table's rows are held, although the table may not show it.
    pub is_held: bool,
}

impl RollbackOptions {
    /// A rollback that knows of no hold and no erasure request.
    pub fn new(to: Point) -> Self {
        let (dry_run, from, known_forgets, forgotten, rules, is_held) = Default::default();
        Self { to, dry_run, from, known_forgets, forgotten, rules, is_held }
    }
}

/// What a rollback did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rollback {
    /// The serial number of the snapshot that was the newest.
    pub from: u64,
    /// That of the snapshot that it goes back to.
    pub to: u64,
    /// That of the newest snapshot afterwards. It is `from` if the table is there already.
    pub serial: u64,
    /// The live rows afterwards.
    pub rows: u64,
    /// Those that are not live now. An updated row counts here and in `rows_lost`.
    pub rows_returned: u64,
    /// The live rows that go.
    pub rows_lost: u64,
    /// The rows of the older snapshot that stay deleted, because they were forgotten.
    pub rows_forgotten: u64,
    /// The columns that go, or go back to another type.
    pub columns_lost: Vec<String>,
    /// The [marks](Recovery::mark_forget) of the requests whose rows the older snapshot may have. An empty one stands for a
    /// request that has left none.
    pub forgets: Vec<String>,
}
