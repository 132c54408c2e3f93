//! All that is stored of one table: its versions, and the files that they name.

use std::collections::{BTreeMap, BTreeSet};

use crate::testing::Row;
use crate::{Error, Expiry, Location, Orphan, PartId, Pin, Result, Timestamp, wall_clock};

pub(super) const ROW_BYTES: u64 = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct History {
    pub(super) location: Location,
    /// Oldest first, and never empty.
    pub(super) versions: Vec<Version>,
    /// The data files in both tiers, but for the orphans.
    pub(super) files: BTreeMap<FileId, File>,
    pub(super) orphans: Vec<(Orphan, File)>,
    /// The number of the version that each hold pins.
    pub(super) holds: BTreeMap<String, u64>,
    /// Where the table was when it last took its cold files as its own.
    pub(super) cold_owner: Option<Location>,
    pub(super) id: Option<String>,
    /// The number of the newest version when each erasure request was marked.
    pub(super) forgets: BTreeMap<String, u64>,
    /// When the rows with each id were last written.
    pub(super) written: BTreeMap<i64, Timestamp>,
    pub(super) last_write_at: Timestamp,
    next_part: u64,
    next_file: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) number: u64,
    pub(super) made_at: Timestamp,
    pub(super) change: Change,
    pub(super) tags: Vec<Pin>,
    pub(super) has_index: bool,
    pub(super) parts: BTreeMap<PartId, StoredPart>,
    /// The number of the version that the last scrub made, or zero.
    pub(super) scrubbed_at: u64,
    /// Whether there has been a scrub, and no row has been deleted since.
    pub(super) is_scrubbed: bool,
}

/// What a version did to the rows of the one before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Change {
    /// It removed none, and put none back.
    #[default]
    Other,
    /// It deleted some, and was no expiry.
    Delete,
    /// A run expired these.
    Expire(Run, Vec<Row>),
    /// It put back those of a run.
    Undo(Run),
    /// It went back to an older version.
    Rollback,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub(super) id: String,
    pub(super) cutoff: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StoredPart {
    pub(super) file: FileId,
    pub(super) live: Vec<Row>,
    pub(super) deleted: Vec<Row>,
    pub(super) indexed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileId {
    pub(super) number: u64,
    pub(super) is_cold: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct File {
    pub(super) ids: Vec<i64>,
}

impl File {
    pub(super) fn bytes(&self) -> u64 {
        self.ids.len() as u64 * ROW_BYTES
    }
}

impl StoredPart {
    pub(super) fn stored_rows(&self) -> impl Iterator<Item = &Row> {
        self.live.iter().chain(&self.deleted)
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.live.len() + self.deleted.len()) as u64 * ROW_BYTES
    }
}

impl History {
    /// A table with one empty version.
    pub(super) fn new(location: Location, now: Timestamp) -> Self {
        Self {
            location,
            versions: vec![Version { number: 1, made_at: wall_clock(), ..Version::default() }],
            files: BTreeMap::new(),
            orphans: Vec::new(),
            holds: BTreeMap::new(),
            cold_owner: None,
            id: None,
            forgets: BTreeMap::new(),
            written: BTreeMap::new(),
            last_write_at: now,
            next_part: 0,
            next_file: 0,
        }
    }

    pub(super) fn current(&self) -> &Version {
        &self.versions[self.versions.len() - 1]
    }

    pub(super) fn time_of(&self, row: &Row, expiry: &Expiry) -> Option<Timestamp> {
        if expiry.column.is_written() { self.written.get(&row.id).copied() } else { row.time }
    }

    pub(super) fn live_rows(&self) -> impl Iterator<Item = &Row> {
        self.current().parts.values().flat_map(|part| &part.live)
    }

    /// A copy of the current version, to change and then [commit](Self::commit).
    pub(super) fn next(&self) -> Version {
        let current = self.current();
        Version { number: current.number + 1, change: Change::Other, tags: Vec::new(), ..current.clone() }
    }

    pub(super) fn commit(&mut self, next: Version) {
        self.versions.push(Version { made_at: wall_clock(), ..next });
    }

    pub(super) fn write_file<'a>(&mut self, rows: impl IntoIterator<Item = &'a Row>, is_cold: bool) -> FileId {
        let id = FileId { number: self.next_file, is_cold };
        self.next_file += 1;
        self.files.insert(id, File { ids: rows.into_iter().map(|row| row.id).collect() });
        id
    }

    /// Writes `live` as a new hot part of `next`, and returns its bytes.
    pub(super) fn add_part(&mut self, next: &mut Version, live: Vec<Row>, indexed: bool) -> u64 {
        let part = StoredPart { file: self.write_file(&live, false), live, deleted: Vec::new(), indexed };
        let bytes = part.bytes();
        next.parts.insert(PartId(self.next_part), part);
        self.next_part += 1;
        bytes
    }

    /// Deletes the rows that match, in one version if there are any, and counts them.
    pub(super) fn delete(&mut self, matches: impl Fn(&Row) -> bool, change: impl FnOnce(Vec<Row>) -> Change) -> u64 {
        let (mut next, mut removed) = (self.next(), Vec::new());
        for part in next.parts.values_mut() {
            let rows: Vec<_> = part.live.extract_if(.., |row| matches(row)).collect();
            part.deleted.extend(&rows);
            removed.extend(rows);
        }
        next.parts.retain(|_, part| !part.live.is_empty());
        let count = removed.len() as u64;
        if count > 0 {
            self.commit(Version { change: change(removed), is_scrubbed: false, ..next });
        }
        count
    }

    pub(super) fn named_files(&self) -> BTreeSet<FileId> {
        self.versions.iter().flat_map(|version| version.parts.values()).map(|part| part.file).collect()
    }

    /// Deletes the files of one tier that no version names, and returns their bytes.
    pub(super) fn delete_unnamed_files(&mut self, is_cold: bool) -> u64 {
        let named = self.named_files();
        let unnamed = self.files.extract_if(.., |id, _| id.is_cold == is_cold && !named.contains(id));
        unnamed.map(|(_, file)| file.bytes()).sum()
    }

    pub(super) fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::Refused { location: self.location.to_string(), reason: reason.into() }
    }

    pub(super) fn stop_if_held(&self) -> Result<()> {
        if self.holds.is_empty() { Ok(()) } else { Err(Error::Stopped { reason: "the table is on hold".to_owned() }) }
    }
}
