//! The notices about erasure.

use std::time::Duration;

use lake_catalog::StoredNotice;
use lake_engine::{Pin, Timestamp};

use super::{Notice, NoticeKind};
use crate::format::{self, count, time};

impl Notice {
    /// The form in which the ledger keeps a blocker.
    pub(crate) fn to_stored(&self) -> StoredNotice {
        StoredNotice { kind: format::word(self.kind), message: self.message.clone() }
    }

    pub(crate) fn erasure_due() -> Self {
        let message = "erasure is due: the sweep will rewrite more than these figures show, and rebuild the indices";
        Self::new(NoticeKind::ErasureDue, message)
    }

    pub(crate) fn grace_outlasts_erasure(grace: Duration, erase_after_days: u64) -> Self {
        let (grace, days) = (format::duration(grace), count(erase_after_days, "day"));
        let message =
            format!("the grace period of {grace} may keep expired rows for longer than the {days} that erasure allows");
        Self::new(NoticeKind::GraceOutlastsErasure, message)
    }

    pub(crate) fn grace_period(versions: u64, until: Timestamp) -> Self {
        let message = format!("the grace period keeps {} until {}", count(versions, "older version"), time(until));
        Self::new(NoticeKind::GracePeriod, message)
    }

    pub(crate) fn versions_not_removed(versions: u64) -> Self {
        let message = format!("{} could not be removed yet", count(versions, "older version"));
        Self::new(NoticeKind::VersionsNotRemoved, message)
    }

    /// A blocker that ends by itself, as a sweep reports it.
    pub(crate) fn erasure_continues(blocker: &Self) -> Self {
        Self::new(blocker.kind, format!("erasure goes on later: {blocker}"))
    }

    pub(crate) fn pinned(version: &str, pin: &Pin) -> Self {
        let message = match pin {
            Pin::Tag(name) => format!("the tag `{name}` keeps version {version}; delete the tag"),
            Pin::Branch(name) => format!("the branch `{name}` keeps version {version}; delete the branch"),
            Pin::Clone(clone) => {
                format!("the shallow clone {clone} keeps version {version}; delete the clone")
            }
            _ => format!("version {version} is pinned"),
        };
        Self::new(NoticeKind::Pinned, message)
    }

    /// `place` is one of [`Erasure::remains`](lake_engine::Erasure::remains).
    pub(crate) fn remains(place: String) -> Self {
        Self::new(NoticeKind::Remains, place)
    }

    /// A blocker of a purge or a forget, as a sweep reports it.
    pub(crate) fn erasure_blocked(ids: &[u64], blocker: &Self) -> Self {
        let ids: Vec<_> = ids.iter().map(u64::to_string).collect();
        Self::new(blocker.kind, format!("erasure {} is blocked: {blocker}", format::list(&ids)))
    }

    pub(crate) fn erasure_ends(targets: &[String]) -> Option<Self> {
        let message = format!(
            "erasure would end for {}: expired rows would stay in old versions with no deadline",
            format::list(targets)
        );
        (!targets.is_empty()).then(|| Self::new(NoticeKind::ErasureTurnedOff, message))
    }

    /// A blocker that the next sweep's erasure will run into.
    pub(crate) fn erasure_will_fail(blocker: &Self) -> Self {
        Self::new(blocker.kind, format!("erasure will be blocked: {blocker}"))
    }

    /// `targets` are environments and datasets.
    pub(crate) fn erasure_starts(targets: &[String]) -> Option<Self> {
        let datasets: Vec<_> = targets.iter().filter(|name| name.contains('/')).cloned().collect();
        let which = match datasets.len() {
            0 => format!("the tables of {}", format::list(targets)),
            some => format!("{}: {}", count(some as u64, "dataset"), format::list(&datasets)),
        };
        let message = format!(
            "sweeps will erase expired and deleted rows from {which}. Each erasure removes all older versions once the \
             grace period has passed, and they cannot be restored"
        );
        (!targets.is_empty()).then(|| Self::new(NoticeKind::ErasureTurnedOn, message))
    }

    pub(crate) fn grace_outlasts_deadline(grace: Duration, deadline: Timestamp) -> Self {
        let message = format!(
            "daily sweeps cannot be sure to meet the deadline of {}: they need the grace period of {} and up to two days. \
             To finish sooner, run `lake sweep` with a shorter --grace",
            time(deadline),
            format::duration(grace)
        );
        Self::new(NoticeKind::GraceOutlastsErasure, message)
    }

    pub(crate) fn scrub_undone() -> Self {
        let message =
            "some version has the data from before the scrub, as after a restore, so the next sweep scrubs again";
        Self::new(NoticeKind::ScrubRepeated, message)
    }

    pub(crate) fn written_again() -> Self {
        let message = "rows with the request's values were written after the scrub, so the next sweep erases those too";
        Self::new(NoticeKind::ScrubRepeated, message)
    }

    pub(crate) fn rows_are_back() -> Self {
        let message = "a restore or an undo has put back rows that the purge was to erase; delete those that must go, then \
                       run `lake purge` again";
        Self::new(NoticeKind::RowsAreBack, message)
    }

    pub(crate) fn column_lost(error: &lake_engine::Error) -> Self {
        let message = format!("lake cannot tell whether the rows are still live, because {error}");
        Self::new(NoticeKind::ColumnLost, message)
    }

    pub(crate) fn request_changed() -> Self {
        Self::new(NoticeKind::Stopped, "another process is working on the same request; see `lake erasures`")
    }

    pub(crate) fn vector_index_untrained(indices: u64) -> Self {
        let which = if indices == 1 { "a vector index is".to_owned() } else { format!("{indices} vector indices are") };
        let message = format!(
            "too few rows are left to train on, so {which} now untrained; searches scan every row until a sweep can train it"
        );
        Self::new(NoticeKind::IndexUntrained, message)
    }

    pub(crate) fn not_searched(table: &str, error: &str) -> Self {
        Self::new(NoticeKind::NotSearched, format!("{table} could not be read, and is searched once it can: {error}"))
    }

    pub(crate) fn not_covered(tables: &[String]) -> Option<Self> {
        let message = format!(
            "these tables are in a followed directory, but are not registered and so are not searched: {}",
            format::list(tables)
        );
        (!tables.is_empty()).then(|| Self::new(NoticeKind::NotSearched, message))
    }

    pub(crate) fn columns_in_no_table(columns: &[String]) -> Option<Self> {
        let message =
            format!("no table that was searched has {}; check `subject_columns` for a typo", format::columns(columns));
        (!columns.is_empty()).then(|| Self::new(NoticeKind::NotSearched, message))
    }

    pub(crate) fn column_renamed((old, new): &(String, String)) -> Self {
        let message = format!(
            "the column `{old}` has been renamed to `{new}`; rename it back, or forget the values in `{new}` and waive this request"
        );
        Self::new(NoticeKind::ColumnLost, message)
    }

    pub(crate) fn near_misses(rows: u64) -> Option<Self> {
        let message = format!(
            "the forget leaves {} whose value differs from one of the request's only in case or spaces; to erase such a row too, give its spelling as well",
            count(rows, "row")
        );
        (rows > 0).then(|| Self::new(NoticeKind::NearMiss, message))
    }

    pub(crate) fn hidden_character(position: usize) -> Self {
        let message = format!(
            "value number {} has a combining accent, a no-break space or an invisible character, and matches only rows \
             that have the same",
            position + 1
        );
        Self::new(NoticeKind::HiddenCharacter, message)
    }

    pub(crate) fn value_in_reference() -> Self {
        let message = "the reference contains one of the values, and lake keeps the reference for good";
        Self::new(NoticeKind::ValueInReference, message)
    }
}
