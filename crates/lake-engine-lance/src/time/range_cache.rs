//! Caches the time ranges of a table's fragments, so that each fragment's time column is read only once.

use std::collections::HashMap;
use std::sync::Arc;

use lake_engine::Timestamp;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_table::format::Fragment;

use crate::columns::SCANS_AT_ONCE;
use crate::failure::message_of;
use crate::layout::cold::is_cold;
use crate::parallel;
use crate::storage::{SMALL_FILE_BYTES, SMALL_READS_AT_ONCE};
use crate::time::field::{DueBy, TimeField};
use crate::time::scan::scan;
use crate::time::stats::{DueRows, TimeStats};
use crate::versions::files::FileListing;
use crate::versions::write_times::runs::Runs;

/// The times of one fragment, and which of its rows are due.
#[derive(Clone, Debug)]
pub(crate) struct FragmentTimes {
    /// A hash of everything that the times depend on. A fragment without a key is read every time.
    pub(crate) key: Option<String>,
    pub(crate) times: TimeStats,
    pub(crate) due: DueRows,
}

/// The times that have been read so far, or that came from the table's cache.
#[derive(Debug, Default)]
pub(crate) struct TimeRangeCache {
    /// Each fragment's times, by its key.
    times: HashMap<String, TimeStats>,
    /// The due rows of the fragments that straddled the last cutoff. Planning and expiry therefore share one read of
    /// each.
    straddlers: HashMap<(String, DueBy), DueRows>,
    /// The times from the last refresh, by the fragment's [content](content_of).
    contents: HashMap<String, TimeStats>,
    /// The times of the fragments that lake has rewritten or moved since the last refresh, by content.
    derived: HashMap<String, TimeStats>,
    /// The time field of the last refresh.
    field: String,
    /// The error for each cold fragment that could not be read, by content. Such a fragment is not tried again.
    unread: HashMap<String, String>,
}

impl TimeRangeCache {
    pub(crate) fn with_cached(times: impl IntoIterator<Item = (String, TimeStats)>) -> Self {
        Self { times: times.into_iter().collect(), ..Self::default() }
    }

    /// Records that the fragment `new`, which lake has just written, has exactly the live rows of `sources`.
    pub(crate) fn derive(&mut self, sources: &[Fragment], new: &Fragment) {
        let add = |sum: TimeStats, source| Some(sum.and(self.contents.get(&content_of(source))?));
        if let Some(times) = sources.iter().try_fold(TimeStats::default(), add).filter(|_| !sources.is_empty()) {
            self.derived.insert(content_of(new), times);
        }
    }

    /// Records the times of a fragment that lake has just written, as the time field with this identity reads them.
    pub(crate) fn note_written(&mut self, new: &Fragment, field: &str, times: TimeStats) {
        if self.field == field {
            self.derived.insert(content_of(new), times);
        }
    }

    /// Call this when the table may have been replaced. Unlike a key, a content does not distinguish two files with the
    /// same name.
    pub(crate) fn forget_contents(&mut self) {
        self.contents.clear();
        self.derived.clear();
    }

    /// Explains why the last refresh counted no due rows in some cold fragments, if it could not read any of them.
    pub(crate) fn unread(&self) -> Option<String> {
        let cause = self.unread.values().min()?;
        Some(format!("no row expires in {} of its cold fragments, which cannot be read: {cause}", self.unread.len()))
    }

    /// Returns the times of `fragments`. It reads only those that are new, have changed or straddle the cutoff.
    pub(crate) async fn refresh(
        &mut self,
        fragments: &[FileFragment],
        files: &FileListing,
        field: &Arc<TimeField>,
        cutoff: Timestamp,
    ) -> lance::Result<Vec<FragmentTimes>> {
        let mut next = Self { field: field.identity.clone(), ..Self::default() };
        // The stored times of writes may be rounded, so a merged fragment's are not always those of its sources.
        if next.field != self.field || field.written.is_some() {
            self.forget_contents();
        }
        let (mut states, mut scans, by) = (Vec::new(), Vec::new(), field.due_by(cutoff));
        let mut only_waits = true;
        for fragment in fragments {
            let (key, content) = (key_of(fragment.metadata(), files, field), content_of(fragment.metadata()));
            let times = key.as_ref().and_then(|key| self.times.get(key).or(self.derived.get(&content))).cloned();
            let straddler = || self.straddlers.get(&(key.clone()?, by)).cloned();
            let known = times.as_ref().and_then(|times| Some((times.clone(), times.due(by).or_else(straddler)?)));
            let known = known.map(Ok).or_else(|| self.unread.get(&content).map(|cause| Err(cause.clone())));
            if known.is_none() {
                only_waits = only_waits
                    && files.fragment_bytes(fragment.metadata()) <= SMALL_FILE_BYTES
                    && !fragment.dataset().object_store(None).await?.is_local();
                scans.push(Box::pin(read_times(fragment.clone(), field.clone(), cutoff)));
            }
            states.push((key, content, times, known));
        }

        let at_once = if only_waits { SMALL_READS_AT_ONCE } else { SCANS_AT_ONCE };
        let (mut scanned, mut fragment_times) = (parallel::run(scans, at_once).await.into_iter(), Vec::new());
        for (fragment, (key, content, old, known)) in fragments.iter().zip(states) {
            let found = match known {
                Some(known) => known,
                None => match scanned.next().ok_or_else(|| lance::Error::internal("a fragment was not scanned"))? {
                    // An unreachable tier delays the expiry of its own rows only.
                    Err(error) if fragment.metadata().files.iter().any(is_cold) => Err(message_of(&error)),
                    found => Ok(found?),
                },
            };
            let (times, due) = match found {
                Ok((times, due)) => (Some(times), due),
                Err(cause) => {
                    next.unread.insert(content.clone(), cause);
                    (old, DueRows::None)
                }
            };
            if let Some((key, times)) = key.clone().zip(times.clone()) {
                if matches!(due, DueRows::Some(..)) {
                    next.straddlers.insert((key.clone(), by), due.clone());
                }
                next.times.insert(key, times.clone());
                next.contents.insert(content, times);
            }
            fragment_times.push(FragmentTimes {
                key: key.filter(|_| times.is_some()),
                times: times.unwrap_or_default(),
                due,
            });
        }
        *self = next;
        Ok(fragment_times)
    }
}

async fn read_times(
    fragment: FileFragment,
    field: Arc<TimeField>,
    cutoff: Timestamp,
) -> lance::Result<(TimeStats, DueRows)> {
    let runs = field.written.as_ref().and_then(|source| source.runs_of(fragment.id() as u64));
    if let Some(time) = runs.and_then(Runs::only_time).filter(|_| field.row_rules().is_none()) {
        let times = TimeStats::all_at(Timestamp::from_timestamp_nanos(time));
        let due = times.due(field.due_by(cutoff)).unwrap_or(DueRows::None);
        return Ok((times, due));
    }
    let (times, read) = scan(&fragment, &field, cutoff, FragReadConfig::default()).await?;
    let due = times.due(field.due_by(cutoff)).unwrap_or(read);
    Ok((times, due))
}

/// Identifies a fragment's rows by its files in the manifest. The id is left out, because a new fragment gets one only
/// when it is committed.
fn content_of(fragment: &Fragment) -> String {
    let files: Vec<_> =
        fragment.referenced_lance_files().map(|file| (file.base_id, &file.path, &file.fields)).collect();
    format!("{files:?} {:?}", fragment.deletion_file.as_ref().map(|file| (file.read_version, file.id)))
}

/// The cache key of a fragment's times.
///
/// The id is not enough: a fragment keeps it through updates, column replacements and restores, and a recreated table
/// reuses ids. The file names distinguish these cases, and the files' sizes and times catch a writer that reuses names.
fn key_of(fragment: &Fragment, files: &FileListing, field: &TimeField) -> Option<String> {
    if !fragment.overlays.is_empty() {
        return None;
    }
    let mut content = Vec::new();
    for file in &fragment.files {
        let stored = files.data_file(file)?;
        content.push((&file.path, &file.fields[..], &file.column_indices[..], stored.bytes, stored.modified));
    }
    let deletions = fragment.deletion_file.as_ref().map(|file| (file.read_version, file.id, file.num_deleted_rows));
    let written = field.written.as_ref().and_then(|source| source.runs_of(fragment.id));
    let described = serde_json::to_vec(&(&field.identity, fragment.id, content, deletions, written)).ok()?;
    Some(blake3::hash(&described).to_hex()[..32].to_owned())
}
