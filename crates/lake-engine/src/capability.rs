//! What an engine may leave out. Each capability is a trait, which a [`Table`] hands out through an accessor.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{
    CapRow, Changes, ColumnPath, Expired, Expiry, HeldRows, Inspection, Location, LostColumn, PartId, Provenance,
    Result, RowFilter, RowRules, Selector, Share, SweepGroups, Table, Traces, Work,
};

/// The name of a trait that some setting or command needs, as [`Error::Unsupported`](crate::Error::Unsupported) gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// [`ColdTier`], and the engine's [`ColdTiers`].
    ColdTier,
    /// [`Holds`]
    Holds,
    /// [`Undo`]
    Undo,
    /// [`Erasure`]
    Erasure,
    /// [`Inspect`]
    Inspection,
    /// [`Forget`]
    Forget,
    /// [`Rules`]
    Rules,
    /// [`Recovery`](crate::Recovery)
    Recovery,
    /// [`Lifecycle`]
    Lifecycle,
}

impl Capability {
    /// Every capability that this version of the crate knows.
    pub const ALL: &[Self] = &[
        Self::ColdTier,
        Self::Holds,
        Self::Undo,
        Self::Erasure,
        Self::Inspection,
        Self::Forget,
        Self::Rules,
        Self::Recovery,
        Self::Lifecycle,
    ];

    /// Whether the table's accessor hands it out.
    pub fn is_in(self, table: &mut dyn Table) -> bool {
        match self {
            Self::ColdTier => table.cold_tier().is_some(),
            Self::Holds => table.holds().is_some(),
            Self::Undo => table.undoing().is_some(),
            Self::Erasure => table.erasure().is_some(),
            Self::Inspection => table.inspection().is_some(),
            Self::Forget => table.forgetting().is_some(),
            Self::Rules => table.rules().is_some(),
            Self::Recovery => table.recovery().is_some(),
            Self::Lifecycle => table.lifecycle().is_some(),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ColdTier => "a cold tier",
            Self::Holds => "holds",
            Self::Undo => "undo",
            Self::Erasure => "erasure",
            Self::Inspection => "inspection",
            Self::Forget => "deleting rows by value",
            Self::Rules => "rules, filters and caps",
            Self::Recovery => "history, rollback and repair",
            Self::Lifecycle => "ages by commit, and dropping idle tables",
        })
    }
}

/// Finds and checks the places that an engine's tables can move data to.
#[async_trait]
pub trait ColdTiers: Send + Sync {
    /// The one spelling of a cold tier, which need not exist yet. It writes nothing.
    ///
    /// It refuses a place inside a table with [`Error::BadUri`](crate::Error::BadUri).
    async fn locate_tier(&self, uri: &str) -> Result<Location>;

    /// Creates a cold tier if it does not exist, and checks that a file can be written, read and deleted there.
    async fn probe_tier(&self, tier: &Location) -> Result<()>;
}

/// Keeps some of a table's parts in cheaper storage.
#[async_trait]
pub trait ColdTier: Send {
    /// Moves the [movable bytes](crate::Part::movable_bytes) of these parts to `tier`, unseen by the table's readers.
    ///
    /// A part that is gone is left out.
    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, provenance: &Provenance) -> Result<Work>;

    /// Copies the current snapshot's data from every cold tier back to the table's own storage.
    async fn recall(&mut self, provenance: &Provenance) -> Result<Work>;

    /// Makes a table that was renamed or restored the owner of its cold files again, so that cleanup may delete them.
    ///
    /// Returns false, and changes nothing, if the ownership was not in doubt.
    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool>;
}

/// While a table has a hold, a step that would remove a row or a snapshot ends with
/// [`Error::Stopped`](crate::Error::Stopped). These two methods are no steps, and check no gate.
#[async_trait]
pub trait Holds: Send {
    /// Pins the current snapshot under `name`, a word in lower case, unless that hold is there already.
    async fn hold(&mut self, name: &str) -> Result<()>;

    /// Ends a hold. Returns false if the table had no hold of this name.
    async fn release(&mut self, name: &str) -> Result<bool>;
}

/// Reverses an expiry while the older snapshots still have its rows.
#[async_trait]
pub trait Undo: Send {
    /// The expiries that the table's snapshots show, one for each run, newest first.
    ///
    /// An engine may leave out a run whose [`Provenance`] had no cutoff.
    async fn expiries(&mut self) -> Result<Vec<Expired>>;

    /// Puts the rows of one expiry back in one snapshot, except those that any of `forgotten` chooses and no hold in `rules`
    /// keeps. Returns how many, which is 0 if they are back already.
    ///
    /// It fails with [`Error::Refused`](crate::Error::Refused) if the snapshots that had the rows are gone.
    async fn undo(&mut self, expired: &Expired, forgotten: &[Selector], rules: &RowRules) -> Result<u64>;

    /// How many of an expiry's rows [`Undo::undo`] would leave out. The default, 0, makes lake promise too many.
    async fn count_forgotten(&mut self, expired: &Expired, forgotten: &[Selector], rules: &RowRules) -> Result<u64> {
        let _ = (expired, forgotten, rules);
        Ok(0)
    }
}

/// Removes deleted rows from every file: a scrub, and then a [cleanup](Table::clean_up) of the older snapshots.
///
/// The table's facts must have [`Snapshot::serial`](crate::Snapshot::serial) and
/// [`Facts::last_scrub`](crate::Facts::last_scrub), by which lake notices a restore.
#[async_trait]
pub trait Erasure: Send {
    /// Makes a snapshot whose parts and indices have no trace of any row that is deleted by now.
    ///
    /// From then on, all older snapshots [have remains](crate::Snapshot::has_remains).
    async fn scrub(&mut self, provenance: &Provenance) -> Result<Work>;

    /// The places, apart from snapshots that have remains, that may still store deleted rows. Each is a sentence.
    async fn remains(&mut self) -> Result<Vec<String>>;

    /// What has happened to the rows since the snapshot with this serial number.
    async fn changes_since(&mut self, serial: u64) -> Result<Changes>;

    /// Whether every snapshot from `serial` on is free of what the scrub that made that snapshot had to remove.
    ///
    /// A restore can make it false, even one that a second restore has reversed. It may read every snapshot.
    async fn scrub_has_lasted(&mut self, serial: u64) -> Result<bool>;
}

/// Finds and deletes rows by their values. It needs [`Erasure`].
///
/// A selector that does not suit the table fails with [`Error::NoSuchColumn`](crate::Error::NoSuchColumn) or
/// [`Error::BadSelector`](crate::Error::BadSelector), before anything changes. So must a hold that the engine cannot apply.
#[async_trait]
pub trait Forget: Send {
    /// Counts the live rows that `selector` chooses.
    async fn find(&mut self, selector: &Selector) -> Result<u64>;

    /// The same for several selectors, which may share one scan.
    async fn find_each(&mut self, selectors: &[Selector]) -> Result<Vec<u64>> {
        let mut counts = Vec::new();
        for selector in selectors {
            counts.push(self.find(selector).await?);
        }
        Ok(counts)
    }

    /// Whether a selector's column is in the table. It reads no row.
    async fn has_column(&mut self, column: &str) -> Result<bool>;

    /// What has become of an earlier column of this name, if the table still shows that it had one. It may have a new one.
    async fn lost_column(&mut self, _column: &str) -> Result<Option<LostColumn>> {
        Ok(None)
    }

    /// For each of the holds in `rules`, how many of those rows it keeps.
    async fn find_held(&mut self, selector: &Selector, rules: &RowRules) -> Result<Vec<u64>>;

    /// Deletes the rows that any of `selectors` chooses and no hold in `rules` keeps, in one snapshot. Returns how many
    /// each selector chose.
    ///
    /// This is no expiry, and cannot be undone.
    async fn forget(&mut self, selectors: &[Selector], rules: &RowRules, provenance: &Provenance) -> Result<Vec<u64>>;

    /// Searches every snapshot for the rows of each selector, deleted ones included. [`Erasure::remains`] covers the rest.
    async fn traces(&mut self, selectors: &[Selector]) -> Result<Vec<Traces>>;
}

/// Gives each row its own due time. The table's facts must follow [`FactsOptions::row_rules`](crate::FactsOptions).
///
/// A call that needs a filter which does not suit the table fails with [`Error::BadFilter`](crate::Error::BadFilter),
/// before it changes anything.
#[async_trait]
pub trait Rules: Send {
    /// Fails with [`Error::NoSuchColumn`](crate::Error::NoSuchColumn) if the table lacks a column of `filter`, or else if
    /// the filter does not suit one. It reads no row.
    async fn check_filter(&mut self, filter: &RowFilter) -> Result<()>;

    /// Counts the rows of each hold in `rules`.
    async fn held_rows(&mut self, rules: &RowRules) -> Result<HeldRows>;

    /// Up to `limit` different texts that live rows have in a column, from which lake suggests one for a mistyped value.
    async fn texts_in(&mut self, _column: &ColumnPath, _limit: usize) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The live rows of a part that are not due.
    ///
    /// It reads the snapshot of the last facts with [overhead](crate::FactsOptions::overhead). If it cannot, it fails.
    async fn cap_rows(&mut self, part: PartId, expiry: &Expiry, rules: &Arc<RowRules>) -> Result<Vec<CapRow>>;

    /// Deletes the rows that are due by `rules`. It also returns those rows by their keepers, as `due_rows` and
    /// `capped_rows`.
    async fn expire_by_rules(
        &mut self,
        expiry: &Expiry,
        rules: &Arc<RowRules>,
        provenance: &Provenance,
    ) -> Result<(Work, Vec<Share>)>;
}

/// Knows when rows were written, and removes a table that nobody needs.
///
/// The table must take [`TimeColumn::written`](crate::TimeColumn::written) wherever it takes a time column, and fill in
/// [`Facts::last_write_at`](crate::Facts::last_write_at). Each of those times may be later than the truth, and never earlier.
/// No step of lake's changes a row's time.
#[async_trait]
pub trait Lifecycle: Send {
    /// Stores those times in the table, so that they outlast the snapshots that show them. It makes no snapshot.
    async fn record_write_times(&mut self) -> Result<()>;

    /// Why the table must not be removed, as a sentence, if it must not. A live row and a pin are always such reasons.
    async fn removal_blocker(&mut self) -> Result<Option<String>>;

    /// Removes the table with all that it keeps elsewhere. If it is killed, the table is either whole or gone.
    ///
    /// It fails with [`Error::Refused`](crate::Error::Refused) if there is a blocker, or if the current snapshot has another
    /// serial number or is younger than `grace`.
    async fn remove(&mut self, serial: u64, grace: Duration) -> Result<Work>;
}

/// Compares a table's files with what its snapshots name.
#[async_trait]
pub trait Inspect: Send {
    /// Checks, without writing, that each snapshot has its files.
    async fn inspect(&mut self) -> Result<Inspection>;

    /// The same, and it also reads every live row and compares the indices with them.
    async fn inspect_deeply(&mut self) -> Result<Inspection> {
        Err(Capability::Inspection.into())
    }

    /// A name for each build of an index that has files, and whether the current snapshot uses it. A watcher learns from
    /// them that another program is building an index, or has just failed to commit one.
    async fn index_builds(&mut self) -> Result<BTreeMap<String, bool>> {
        Ok(BTreeMap::new())
    }

    /// How well each vector index suits the live rows. It measures the recall of those with at most `max_bytes` of vectors.
    async fn index_health(&mut self, max_bytes: u64) -> Result<Vec<crate::IndexHealth>> {
        let _ = max_bytes;
        Ok(Vec::new())
    }
}

/// For a format in which a table can be copied, or can read the files of another.
#[async_trait]
pub trait Copies: Send {
    /// The id that lake has stored in the table, if it has. A rename or a copy of the table keeps it.
    async fn id(&mut self) -> Result<Option<String>>;

    /// Stores a new random id in place of any other, and returns it. It makes no snapshot.
    async fn renew_id(&mut self) -> Result<String>;

    /// The other tables whose files some snapshot of this one may read, as those of a shallow clone do.
    async fn sources(&mut self) -> Result<Vec<Location>>;

    /// Makes cleanups of one of those keep the files that this table reads, for as long as it reads them. It makes no
    /// snapshot in either table.
    async fn protect_source(&mut self, source: &Location) -> Result<()>;
}

/// Tells maintenance that has no catalog what sweeps do to the table. No method makes a snapshot.
#[async_trait]
pub trait SweepMarks: Send {
    /// Records that sweeps visit the table, which [`Facts::sweep_mark`](crate::Facts::sweep_mark) then shows.
    async fn mark_as_swept(&mut self) -> Result<()>;

    /// Removes that mark, and the groups.
    async fn unmark(&mut self) -> Result<()>;

    /// Records how a sweep has grouped the table's rows.
    async fn record_sweep_groups(&mut self, groups: &SweepGroups) -> Result<()>;

    /// What was last recorded, if anything.
    async fn sweep_groups(&mut self) -> Result<Option<SweepGroups>>;
}
