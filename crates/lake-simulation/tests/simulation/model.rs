//! What the table must hold. It knows nothing of fragments or files.
//!
//! A command that meets a fault may or may not take effect, so the model says what is allowed, and then follows.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use lake_engine::Timestamp;
use lance::Dataset;
use lance::index::DatasetIndexExt;

use crate::steps::Every;
use crate::writer::read;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub(crate) time: Option<Timestamp>,
    /// Found in no other row, and in no other state of this one.
    pub(crate) marker: String,
}

/// By id.
pub(crate) type Rows = BTreeMap<i64, Row>;

pub(crate) const ROWS_OF_AN_OWNER: i64 = 3;
/// How the value of every owner starts.
pub(crate) const OWNER: &str = "<owner ";

pub(crate) fn owner_of(id: i64) -> String {
    format!("{OWNER}{}>", id / ROWS_OF_AN_OWNER)
}

/// What a step may do. By default, nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Licence {
    /// It may delete the rows that are due at this time.
    pub(crate) expires_at: Option<Timestamp>,
    /// It may delete the rows of forgotten owners.
    pub(crate) forgets: bool,
    /// It may put back just what the last expiry deleted.
    pub(crate) undo: bool,
    /// It may remove all but so many versions, and the pinned ones.
    pub(crate) leaves_versions: Option<usize>,
    /// It may have been cut short, with some files of such a version deleted.
    pub(crate) cut_short: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Model {
    pub(crate) live: Rows,
    pub(crate) keep_days: i64,
    /// Each rule's rows and days, by its number.
    pub(crate) rules: BTreeMap<u8, (Every, i64)>,
    /// The rows of each hold with a filter, by its id.
    pub(crate) holds: BTreeMap<u64, Every>,
    /// The rows of the last command that expired any, until they are put back.
    pub(crate) last_expiry: Rows,
    /// Whether the command that is running has expired any.
    pub(crate) is_expiring: bool,
    /// Every marker that has been in the table, with its row's owner.
    pub(crate) markers: BTreeMap<String, String>,
    /// The markers of the rows that lake has ever deleted.
    pub(crate) deleted_by_lake: BTreeSet<String>,
    pub(crate) forgotten: BTreeSet<String>,
    /// Whether a row has gone that was both due and forgotten, so that the last expiry may be of it alone.
    pub(crate) may_have_expired_forgotten: bool,
    /// If rows age by their commits: a time just before each state of a row was first written.
    pub(crate) written: Option<BTreeMap<(String, Option<Timestamp>), Timestamp>>,
    /// The rows of each version when it was first seen. None once a cleanup has begun on it.
    versions: BTreeMap<u64, Option<Vec<(i64, Row)>>>,
}

impl Model {
    pub(crate) fn is_held(&self, id: i64) -> bool {
        self.holds.values().any(|rows| rows.has(id))
    }

    fn is_due(&self, id: i64, row: &Row, now: Timestamp) -> bool {
        let days = self.rules.values().filter(|(rows, _)| rows.has(id)).map(|(_, days)| *days).max();
        let time =
            self.written.as_ref().map_or(row.time, |written| written.get(&(row.marker.clone(), row.time)).copied());
        !self.is_held(id) && time.is_some_and(|time| time + TimeDelta::days(days.unwrap_or(self.keep_days)) < now)
    }

    pub(crate) fn due(&self, now: Timestamp) -> usize {
        self.live.iter().filter(|(id, row)| self.is_due(**id, row, now)).count()
    }

    pub(crate) fn note_write(&mut self, started: Timestamp) {
        if let Some(written) = &mut self.written {
            self.live.values().for_each(|row| _ = written.entry((row.marker.clone(), row.time)).or_insert(started));
        }
    }

    pub(crate) fn live_markers(&self) -> BTreeSet<String> {
        self.live.values().map(|row| row.marker.clone()).collect()
    }

    pub(crate) fn is_forgotten(&self, id: i64) -> bool {
        self.forgotten.contains(&owner_of(id))
    }

    /// The number and the rows of a version that can be restored.
    pub(crate) fn earlier_version(&self, back: usize) -> Option<(u64, Rows)> {
        let whole = self.versions.iter().rev().skip(1).filter_map(|(version, rows)| Some((*version, rows.as_ref()?)));
        whole.take(back).last().map(|(version, rows)| (version, rows.iter().cloned().collect()))
    }

    pub(crate) async fn check_rows(&mut self, table: &Dataset, licence: Licence) {
        let found = read(table, false).await.expect("the current version cannot be read");
        let rows: Rows = found.iter().cloned().collect();
        assert_eq!(rows.len(), found.len(), "a row is doubled");
        if !table.load_indices().await.unwrap().is_empty() {
            assert_eq!(read(table, true).await.unwrap(), found, "the index gives other rows than a scan");
        }

        let only_in =
            |a: &Rows, b: &Rows| -> Rows { a.clone().into_iter().filter(|(id, row)| b.get(id) != Some(row)).collect() };
        let (mut gone, new) = (only_in(&self.live, &rows), only_in(&rows, &self.live));
        let is_due = |(id, row): (&i64, &Row)| licence.expires_at.is_some_and(|now| self.is_due(*id, row, now));
        let due: BTreeSet<_> = gone.iter().filter(|row| is_due(*row)).map(|(id, _)| *id).collect();
        assert!(!gone.keys().any(|id| self.is_held(*id)), "a held row is lost or changed: {gone:?}");
        self.deleted_by_lake.extend(gone.values().map(|row| row.marker.clone()));
        self.may_have_expired_forgotten |= due.iter().any(|id| self.is_forgotten(*id));
        gone.retain(|id, _| !(licence.forgets && self.is_forgotten(*id)));
        assert!(gone.keys().all(|id| due.contains(id)), "a live row is lost or changed: {gone:?}");
        if !new.is_empty() {
            assert!(licence.undo, "a deleted row is back: {new:?}");
            assert!(!new.keys().any(|id| self.is_forgotten(*id)), "undo put back a forgotten row: {new:?}");
            assert_eq!(new, std::mem::take(&mut self.last_expiry), "undo put back other rows than were expired");
        }
        if !gone.is_empty() {
            if !std::mem::replace(&mut self.is_expiring, true) {
                self.last_expiry.clear();
            }
            self.last_expiry.extend(gone);
        }
        self.markers.extend(rows.iter().map(|(id, row)| (row.marker.clone(), owner_of(*id))));
        self.live = rows;
    }

    /// Old versions are read again only if something `was_deleted`.
    pub(crate) async fn check_versions(
        &mut self,
        table: &Dataset,
        licence: Licence,
        pinned: &BTreeSet<u64>,
        was_deleted: bool,
    ) {
        let listed: Vec<_> = table.version_refs().await.unwrap().into_iter().map(|found| found.version).collect();
        let newest = table.version_id();
        let may_go = |version: u64| {
            !pinned.contains(&version) && licence.leaves_versions.is_some_and(|count| version + count as u64 <= newest)
        };
        for version in self.versions.keys().filter(|version| !listed.contains(version)) {
            assert!(may_go(*version), "version {version} was to be kept, and is gone");
        }
        self.versions.retain(|version, _| listed.contains(version));
        for version in listed {
            let known = self.versions.get(&version);
            if known.is_some_and(|rows| rows.is_none() || !was_deleted) {
                continue;
            }
            let rows = match async { read(&table.checkout_version(version).await?, false).await }.await {
                Err(error) if !(licence.cut_short && may_go(version)) => {
                    panic!("version {version} is kept, and does not open: {error}")
                }
                rows => rows.ok(),
            };
            assert!(rows.is_none() || known.is_none_or(|known| *known == rows), "version {version} has changed");
            self.versions.insert(version, rows);
        }
    }
}
