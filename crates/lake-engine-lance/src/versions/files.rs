//! Which files a table has, and which of them a version refers to.
//!
//! Files are grouped by *entry*, the path that a manifest names. A blob sidecar belongs to the entry of its data file,
//! and an index's files belong to the entry of their directory. Any other file is its own entry. A cold file's entry is
//! `cold/NAME`.

use std::collections::{HashMap, HashSet};

use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::Timestamp;
use lance_table::format::{DataFile, Fragment, IndexMetadata, Manifest};
use lance_table::io::deletion::relative_deletion_file_path;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::failure::AttemptResult;
use crate::layout::cold::{ColdName, is_cold};
use crate::layout::{SET_ASIDE, TANTIVY_INDEX};
use crate::storage::debris::{is_foreign_index, is_hidden_from_listings};
use crate::storage::table_store::TableStore;

/// How long Lance's cleanup keeps an orphan, a file that no version names, because a writer may be about to commit it.
pub(crate) const ORPHAN_MIN_AGE: TimeDelta = TimeDelta::days(7);
const MAX_LOOKUPS: usize = 256;
const LOOKUPS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FileStats {
    pub(crate) bytes: u64,
    pub(crate) modified: Timestamp,
}

#[derive(Debug)]
pub(crate) struct FileListing(HashMap<String, FileStats>);

impl FileListing {
    /// `listed` is the store's own listing, if the caller has it already.
    pub(crate) async fn list(store: &TableStore, listed: Option<Vec<ObjectMeta>>) -> AttemptResult<Self> {
        let mut entries: HashMap<String, FileStats> = HashMap::new();
        let (files, debris) = futures::join!(store.all_files(listed), store.list_debris());
        for file in files? {
            let path = store.relative(&file.location);
            let stored = entries.entry(entry_of(path)).or_default();
            stored.bytes += file.size;
            stored.modified = stored.modified.max(set_aside_at(path).unwrap_or(file.last_modified));
        }
        for debris in debris? {
            // A temporary file is in the listing above. Anything else is its own entry, whichever directory it is in.
            if is_hidden_from_listings(&debris.path) || debris.bytes == 0 {
                entries.insert(debris.path, FileStats { bytes: debris.bytes, modified: debris.modified });
            }
        }
        Ok(Self(entries))
    }

    /// Only the data files of one version, and the index that can keep them from being rewritten. `None` if listing all
    /// files is as quick, or is the only way to know the size of a data file's blobs.
    ///
    /// The manifest has most files' sizes. So a file is looked up only if it has none there or `needs_times`, and is not in
    /// the `earlier` listing.
    pub(crate) async fn of_version(
        store: &TableStore,
        manifest: &Manifest,
        earlier: Option<&Self>,
        needs_times: bool,
    ) -> AttemptResult<Option<Self>> {
        let (mut entries, mut unknown) = (HashMap::new(), Vec::new());
        let files = manifest.fragments.iter().flat_map(Fragment::referenced_lance_files);
        for file in files.filter(|file| file.base_id.is_none() && (needs_times || file.file_size_bytes.get().is_none()))
        {
            let entry = format!("data/{}", file.path);
            match earlier.and_then(|earlier| earlier.0.get(&entry)) {
                Some(stats) => drop(entries.insert(entry, *stats)),
                None => unknown.push(entry),
            }
        }
        if unknown.len() > MAX_LOOKUPS || manifest.schema.fields_pre_order().any(|field| field.is_blob()) {
            return Ok(None);
        }
        let look_up = |entry: String| async move {
            let file = store.objects.head(&store.path_of(&entry)?).await?;
            AttemptResult::Ok((entry, FileStats { bytes: file.size, modified: file.last_modified }))
        };
        entries.extend(
            stream::iter(unknown).map(look_up).buffer_unordered(LOOKUPS_AT_ONCE).try_collect::<Vec<_>>().await?,
        );
        if !store.list(Some(TANTIVY_INDEX)).await?.is_empty() {
            entries.insert(TANTIVY_INDEX.to_owned(), FileStats::default());
        }
        Ok(Some(Self(entries)))
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Returns this listing with the given cold data files added.
    pub(crate) fn with_cold(&self, sizes: HashMap<String, u64>) -> Self {
        let cold = sizes
            .into_iter()
            .map(|(name, bytes)| (format!("cold/{name}"), FileStats { bytes, ..FileStats::default() }));
        Self(self.0.clone().into_iter().chain(cold).collect())
    }

    pub(crate) fn contains(&self, entry: &str) -> bool {
        self.0.contains_key(entry)
    }

    pub(crate) fn has_write_ahead_log(&self) -> bool {
        self.0.keys().any(|entry| is_in_a_write_ahead_log(entry))
    }

    /// The newest time of a file in a branch or a write-ahead log.
    pub(crate) fn last_write_beside_versions(&self) -> Option<Timestamp> {
        let others = self.0.iter().filter(|(entry, _)| entry.starts_with("tree/") || is_in_a_write_ahead_log(entry));
        others.map(|(_, stored)| stored.modified).max()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.values().map(|stored| stored.bytes).sum()
    }

    pub(crate) fn bytes_of(&self, entry: &str) -> u64 {
        self.0.get(entry).map_or(0, |stored| stored.bytes)
    }

    pub(crate) fn data_file(&self, file: &DataFile) -> Option<FileStats> {
        // A cold file's name is never reused and contains the file's size, so the tier need not be reachable.
        let cold = ColdName::of(file).map(|name| FileStats { bytes: name.bytes, ..FileStats::default() });
        cold.or_else(|| self.0.get(&data_entry(file)?).copied())
    }

    pub(crate) fn fragment_bytes(&self, fragment: &Fragment) -> u64 {
        fragment.referenced_lance_files().map(|file| self.file_bytes(file)).sum()
    }

    pub(crate) fn segment_bytes(&self, segment: &IndexMetadata) -> u64 {
        let recorded = segment.files.iter().flatten().map(|file| file.size_bytes).sum();
        self.bytes_of(&format!("_indices/{}", segment.uuid)).max(recorded)
    }

    /// The newest time after `since` of a file such as a write stores before it commits.
    pub(crate) fn written_after(&self, since: Timestamp) -> Option<Timestamp> {
        let is_of_a_write =
            |entry: &str| ["data/", "_blobs/", "_deletions/", "_indices/"].iter().any(|start| entry.starts_with(start));
        let times = self.0.iter().filter(|(entry, _)| is_of_a_write(entry)).map(|(_, stored)| stored.modified);
        times.filter(|time| *time > since).max()
    }

    pub(crate) fn file_bytes(&self, file: &DataFile) -> u64 {
        let listed = self.data_file(file).map(|stored| stored.bytes);
        listed.or_else(|| file.file_size_bytes.get().map(u64::from)).unwrap_or(0)
    }

    /// The size of each entry outside `named` that a cleanup could delete, with the time from which it would do
    /// so.
    pub(crate) fn unnamed<'a>(&'a self, named: &'a HashSet<String>) -> impl Iterator<Item = (u64, Timestamp)> + 'a {
        let collected = ["data/", "_deletions/", "_indices/", "_transactions/", "_versions/.tmp", SET_ASIDE];
        let is_collected = move |entry: &str| collected.iter().any(|prefix| entry.starts_with(prefix));
        (self.0.iter())
            .filter(move |(entry, _)| is_collected(entry) || is_hidden_from_listings(entry))
            .filter(|(entry, _)| !named.contains(*entry) && !is_foreign_index(entry))
            .map(|(_, stored)| (stored.bytes, stored.modified + ORPHAN_MIN_AGE))
    }
}

/// The directory is `_mem_wal`, or since Lance 15 `_ID_mem_wal`.
pub(crate) fn is_in_a_write_ahead_log(path: &str) -> bool {
    path.split_once('/').is_some_and(|(directory, _)| directory.ends_with("_mem_wal"))
}

/// A file that is set aside keeps the time of its original.
fn set_aside_at(path: &str) -> Option<Timestamp> {
    Timestamp::from_timestamp(path.strip_prefix(SET_ASIDE)?.split('/').nth(1)?.parse().ok()?, 0)
}

pub(crate) fn entry_of(path: &str) -> String {
    match path.splitn(3, '/').collect::<Vec<_>>()[..] {
        ["_indices", uuid, _] => format!("_indices/{uuid}"),
        ["data", stem, _] => format!("data/{stem}.lance"),
        _ => path.to_owned(),
    }
}

/// Returns `None` for a file in a base that lake did not create.
pub(crate) fn data_entry(file: &DataFile) -> Option<String> {
    match file.base_id {
        None => Some(format!("data/{}", file.path)),
        Some(_) => is_cold(file).then(|| format!("cold/{}", file.path)),
    }
}

/// The entries that a version names in the table's directory and in its cold tiers.
pub(crate) fn named_by(manifest: &Manifest, indices: &[IndexMetadata]) -> HashSet<String> {
    let mut named = HashSet::new();
    for fragment in manifest.fragments.iter() {
        named.extend(fragment.referenced_lance_files().filter_map(data_entry));
        let deletions = fragment.deletion_file.iter().filter(|file| file.base_id.is_none());
        named.extend(deletions.map(|file| relative_deletion_file_path(fragment.id, file)));
    }
    let indices = indices.iter().filter(|index| index.base_id.is_none());
    named.extend(indices.map(|index| format!("_indices/{}", index.uuid)));
    let transaction = manifest.transaction_file.iter().filter(|file| !file.is_empty());
    named.extend(transaction.map(|file| format!("_transactions/{file}")));
    named
}
