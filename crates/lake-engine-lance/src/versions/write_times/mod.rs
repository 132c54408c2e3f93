//! When each row of a table was last written, and when the table was. Each time is an upper bound.
//!
//! Commits show those times, and cleanups remove the commits. So they are stored in `_refs/lake/written-VERSION`, as a
//! checksum and JSON, which is a stored format. A fragment is known by the names of its files, which no other rows can have.
//! So no entry is ever wrong, however the table has changed, and a fragment that has none counts as new.

mod commit;
mod last_write;
mod replay;
mod rewrite;
pub(crate) mod runs;

use std::collections::BTreeMap;

use lake_engine::Timestamp;
use lance_table::format::{Fragment, Manifest};
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use self::runs::{Runs, Sequence};
use super::state::live_rows;
use crate::failure::{AttemptResult, stale};
use crate::storage::table_store::{History, TableStore};

const START: &str = "_refs/lake/written-";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WriteTimes {
    /// The newest version that has been read, or 0.
    version: u64,
    /// The last write up to that version, in nanoseconds since 1970.
    last_write: i64,
    /// By [`key_of`].
    fragments: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    runs: Runs,
    /// The first and the last version that it was seen in. It is kept while any of those exists, for an undo.
    seen: Option<(u64, u64)>,
    /// Whether another program has made rows count as newer than they may be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_put_off: bool,
}

fn key_of(fragment: &Fragment) -> String {
    let mut hasher = blake3::Hasher::new();
    fragment.referenced_lance_files().for_each(|file| _ = hasher.update(file.path.as_bytes()).update(b"\n"));
    hasher.finalize().to_hex()[..24].to_owned()
}

/// The version that `ref_file` has the times of, if it is such a file.
pub(crate) fn version_in(ref_file: &ObjectMeta) -> Option<u64> {
    ref_file.location.as_ref().rsplit_once(START)?.1.parse().ok()
}

/// The latest among a listing of `_refs`. There are several if two runs have stored them at once.
pub(crate) fn file_among(ref_files: &[ObjectMeta]) -> Option<ObjectMeta> {
    ref_files.iter().filter(|file| version_in(file).is_some()).max_by_key(|file| version_in(file)).cloned()
}

impl WriteTimes {
    /// A file that is damaged counts as none.
    pub(crate) async fn read(store: &TableStore, file: &ObjectMeta) -> AttemptResult<Self> {
        let replaced = || stale(0, "another run has stored the times of the table's writes");
        let content = store.get(store.relative(&file.location)).await?.ok_or_else(replaced)?;
        let checked = content.split_at_checked(2 * blake3::OUT_LEN);
        let checked = checked.filter(|(sum, json)| *sum == blake3::hash(json).to_hex().as_bytes());
        Ok(checked.and_then(|(_, json)| serde_json::from_slice(json).ok()).unwrap_or_default())
    }

    /// Stores them in place of those among `ref_files`, without the fragments that no version of `history` has.
    pub(crate) async fn write(
        &mut self,
        store: &TableStore,
        history: &History,
        ref_files: &[ObjectMeta],
    ) -> lance::Result<()> {
        let versions = history.versions();
        let is_in_a_version = |(first, last): (u64, u64)| {
            versions
                .get(versions.partition_point(|version| version.number < first))
                .is_some_and(|next| next.number <= last)
        };
        self.fragments.retain(|_, entry| entry.seen.is_some_and(is_in_a_version));
        let json = serde_json::to_vec(self)?;
        store
            .put(&format!("{START}{}", self.version), [blake3::hash(&json).to_hex().as_bytes(), &json].concat())
            .await?;
        let others = ref_files.iter().filter(|file| version_in(file).is_some_and(|version| version != self.version));
        store.discard(others.map(|file| file.location.clone()).collect()).await;
        Ok(())
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn of(&self, fragment: &Fragment) -> Option<&Runs> {
        self.fragments.get(&key_of(fragment)).map(|entry| &entry.runs)
    }

    /// How many rows another program has made count as newer than they may be, and the latest of their times.
    pub(crate) fn rows_put_off(&self, manifest: &Manifest) -> Option<(u64, Timestamp)> {
        let entries =
            manifest.fragments.iter().filter_map(|fragment| Some((fragment, self.fragments.get(&key_of(fragment))?)));
        let put_off = entries
            .filter(|(_, entry)| entry.is_put_off)
            .map(|(fragment, entry)| (live_rows(fragment), entry.runs.latest()));
        let (rows, time) = put_off.reduce(|a, b| (a.0 + b.0, a.1.max(b.1)))?;
        Some((rows, Timestamp::from_timestamp_nanos(time)))
    }

    /// Gives `copies` the times of the rows that have filled them, if those add up.
    pub(crate) fn note_copies(&mut self, rows: Sequence, copies: &[Fragment]) -> bool {
        let sizes: Vec<_> = copies.iter().map(|copy| copy.physical_rows.unwrap_or_default() as u64).collect();
        let Some(all) = rows.fill(&sizes) else { return false };
        copies.iter().zip(all).for_each(|(copy, runs)| self.learn(copy, runs, false));
        true
    }

    /// What is known of a fragment already stays.
    fn learn(&mut self, fragment: &Fragment, runs: Runs, is_put_off: bool) {
        self.fragments.entry(key_of(fragment)).or_insert(Entry { runs, seen: None, is_put_off });
    }
}
