//! Reads a fragment's time column to learn its time range, which Lance does not record.

use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use futures::{StreamExt, TryStreamExt};
use lake_engine::{TimeRange, Timestamp};
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_core::ROW_ADDR;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::time::column::TimeField;
use crate::time::value::{TimeValue, is_first_day, nanos_of, read_any, timestamp_of};

const BATCH_ROWS: u32 = 65_536;
pub(crate) const SCANS_AT_ONCE: usize = 8;

/// A summary of the times of a fragment's live rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimeStats {
    range: Option<(Timestamp, Timestamp)>,
    pub(crate) nulls: u64,
    pub(crate) unreadable: u64,
}

/// Which of a fragment's live rows are before a cutoff.
#[derive(Clone, Debug)]
pub(crate) enum DueRows {
    None,
    All,
    /// The offsets of the due rows in the fragment.
    Some(Arc<RoaringBitmap>),
}

impl DueRows {
    pub(crate) fn count(&self, live_rows: u64) -> u64 {
        match self {
            Self::None => 0,
            Self::All => live_rows,
            Self::Some(offsets) => offsets.len(),
        }
    }
}

impl TimeStats {
    pub(crate) fn range(&self) -> Option<TimeRange> {
        self.range.map(|(min, max)| TimeRange { min, max })
    }

    /// The summary of the rows of both fragments together.
    pub(crate) fn and(self, other: Self) -> Self {
        let range = self.range.into_iter().chain(other.range).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        Self { range, nulls: self.nulls + other.nulls, unreadable: self.unreadable + other.unreadable }
    }

    /// Returns `None` if the range does not tell which rows are due, so that the fragment must be read.
    pub(crate) fn due(&self, cutoff: Timestamp) -> Option<DueRows> {
        match self.range() {
            Some(range) if range.max < cutoff && self.nulls + self.unreadable == 0 => Some(DueRows::All),
            Some(range) if range.min < cutoff => None,
            _ => Some(DueRows::None),
        }
    }
}

/// Reads a fragment's time column, and returns its times and the offsets of the rows before `cutoff`.
pub(crate) async fn scan(
    fragment: &FileFragment,
    field: &TimeField,
    cutoff: Timestamp,
    config: FragReadConfig,
) -> lance::Result<(TimeStats, RoaringBitmap)> {
    tracing::debug!(fragment = fragment.id(), "reading the time column");
    let reader = fragment.open(&field.projection, config.with_row_address(true)).await?;
    let mut batches = reader.read_all(BATCH_ROWS).await?.buffered(2);
    let (mut times, mut due) = (TimeStats::default(), RoaringBitmap::new());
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
                TimeValue::Null => times.nulls += 1,
                TimeValue::At(time) if field.zero_is_null && is_first_day(time) => times.nulls += 1,
                TimeValue::Unreadable => times.unreadable += 1,
                TimeValue::At(time) => {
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
