//! Learns the times in a fragment, which Lance records nowhere, by reading its time column.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use futures::{StreamExt, TryStreamExt};
use lake_engine::{TimeRange, Timestamp};
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_core::ROW_ADDR;
use lance_table::format::Fragment;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::files::Files;
use crate::parallel;
use crate::time_column::TimeField;
use crate::time_value::{Reading, is_first_day, nanos_of, read_any, timestamp_of};

const BATCH_ROWS: u32 = 65_536;
pub(crate) const SCANS_AT_ONCE: usize = 8;

/// The times of a fragment's live rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Times {
    range: Option<(Timestamp, Timestamp)>,
    pub(crate) nulls: u64,
    pub(crate) unreadable: u64,
}

/// Which of a fragment's live rows are before a cutoff.
#[derive(Clone, Debug)]
pub(crate) enum Due {
    None,
    All,
    /// Their offsets in the fragment.
    Some(Arc<RoaringBitmap>),
}

impl Due {
    pub(crate) fn count(&self, live_rows: u64) -> u64 {
        match self {
            Self::None => 0,
            Self::All => live_rows,
            Self::Some(offsets) => offsets.len(),
        }
    }
}

impl Times {
    pub(crate) fn range(&self) -> Option<TimeRange> {
        self.range.map(|(min, max)| TimeRange { min, max })
    }

    /// None if only reading the fragment can tell.
    pub(crate) fn due(&self, cutoff: Timestamp) -> Option<Due> {
        match self.range() {
            Some(range) if range.max < cutoff && self.nulls + self.unreadable == 0 => Some(Due::All),
            Some(range) if range.min < cutoff => None,
            _ => Some(Due::None),
        }
    }
}

/// What is known of one fragment.
#[derive(Clone, Debug)]
pub(crate) struct Surveyed {
    /// Stands for everything that the times depend on. A fragment without one is read each time.
    pub(crate) key: Option<String>,
    pub(crate) times: Times,
    pub(crate) due: Due,
}

/// What has been learned so far, by key.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    times: HashMap<String, Times>,
    /// The fragments that straddled the last cutoff, so that planning and expiring read them once between them.
    straddlers: HashMap<(String, Timestamp), Due>,
}

impl Ranges {
    pub(crate) fn remembering(times: impl IntoIterator<Item = (String, Times)>) -> Self {
        Self { times: times.into_iter().collect(), straddlers: HashMap::new() }
    }

    /// Surveys `fragments`, reading only those that are new or changed, or that straddle the cutoff.
    pub(crate) async fn survey(
        &mut self,
        fragments: &[FileFragment],
        files: &Files,
        field: &TimeField,
        cutoff: Timestamp,
    ) -> lance::Result<Vec<Surveyed>> {
        let keys: Vec<_> = fragments.iter().map(|fragment| key_of(fragment.metadata(), files, field)).collect();
        let known: Vec<_> = keys.iter().map(|key| self.recall(key.as_ref()?, cutoff)).collect();
        let unknown = fragments.iter().zip(&known).filter(|(_, known)| known.is_none());
        let shared = Arc::new(field.clone());
        let scans = unknown.map(|(fragment, _)| Box::pin(learn(fragment.clone(), shared.clone(), cutoff))).collect();
        let mut learned = parallel::run(scans, SCANS_AT_ONCE).await.into_iter();

        let mut surveyed = Vec::new();
        for (key, known) in keys.into_iter().zip(known) {
            let found = known.map(Ok).or_else(|| learned.next());
            let (times, due) = found.unwrap_or_else(|| Err(lance::Error::internal("a fragment was not scanned")))?;
            surveyed.push(Surveyed { key, times, due });
        }
        *self = Self::default();
        for Surveyed { key, times, due } in &surveyed {
            let Some(key) = key else { continue };
            self.times.insert(key.clone(), *times);
            if matches!(due, Due::Some(_)) {
                self.straddlers.insert((key.clone(), cutoff), due.clone());
            }
        }
        Ok(surveyed)
    }

    fn recall(&self, key: &str, cutoff: Timestamp) -> Option<(Times, Due)> {
        let times = *self.times.get(key)?;
        Some((times, times.due(cutoff).or_else(|| self.straddlers.get(&(key.to_owned(), cutoff)).cloned())?))
    }
}

async fn learn(fragment: FileFragment, field: Arc<TimeField>, cutoff: Timestamp) -> lance::Result<(Times, Due)> {
    let (times, offsets) = scan(&fragment, &field, cutoff, FragReadConfig::default()).await?;
    Ok((times, times.due(cutoff).unwrap_or(Due::Some(Arc::new(offsets)))))
}

/// A fragment keeps its id through updates, column replacements and restores, and a recreated table starts its ids
/// again. Its files' names tell these apart, and their sizes and times catch a writer that reuses names.
fn key_of(fragment: &Fragment, files: &Files, field: &TimeField) -> Option<String> {
    if !fragment.overlays.is_empty() {
        return None;
    }
    let mut content = Vec::new();
    for file in &fragment.files {
        let stored = files.data_file(file)?;
        content.push((&file.path, &file.fields[..], &file.column_indices[..], stored.bytes, stored.modified));
    }
    let deletions = fragment.deletion_file.as_ref().map(|file| (file.read_version, file.id, file.num_deleted_rows));
    let described = serde_json::to_vec(&(&field.identity, fragment.id, content, deletions)).ok()?;
    Some(blake3::hash(&described).to_hex()[..32].to_owned())
}

/// Reads a fragment's time column, and returns its times and the offsets of the rows before `cutoff`.
pub(crate) async fn scan(
    fragment: &FileFragment,
    field: &TimeField,
    cutoff: Timestamp,
    config: FragReadConfig,
) -> lance::Result<(Times, RoaringBitmap)> {
    tracing::debug!(fragment = fragment.id(), "reading the time column");
    let reader = fragment.open(&field.projection, config.with_row_address(true)).await?;
    let mut batches = reader.read_all(BATCH_ROWS).await?.buffered(2);
    let (mut times, mut due) = (Times::default(), RoaringBitmap::new());
    let (cutoff, mut min, mut max) = (nanos_of(cutoff), i128::MAX, i128::MIN);
    while let Some(batch) = batches.try_next().await? {
        let levels = TimeField::levels(&batch);
        let addresses = batch.column_by_name(ROW_ADDR).and_then(|column| column.as_primitive_opt::<UInt64Type>());
        let (Some((values, structs)), Some(addresses)) = (levels.split_last(), addresses) else {
            return Err(lance::Error::internal("a scan of the time column came back without row addresses"));
        };
        let mut offsets = Vec::new();
        for (row, reading) in read_any(values, field.unit).into_iter().enumerate() {
            match reading {
                _ if structs.iter().any(|level| level.is_null(row)) => times.nulls += 1,
                Reading::Null => times.nulls += 1,
                Reading::At(time) if field.zero_is_null && is_first_day(time) => times.nulls += 1,
                Reading::Unreadable => times.unreadable += 1,
                Reading::At(time) => {
                    (min, max) = (min.min(time), max.max(time));
                    if time < cutoff {
                        // The low half of an address is the row's offset in its fragment.
                        offsets.push(addresses.value(row) as u32);
                    }
                }
            }
        }
        due.extend(offsets);
    }
    times.range = timestamp_of(min).zip(timestamp_of(max));
    Ok((times, due))
}
