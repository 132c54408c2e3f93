//! Reads a fragment's time column to learn its time range, which Lance does not record.

use std::sync::Arc;

use arrow_array::RecordBatch;
use lake_engine::Timestamp;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use roaring::RoaringBitmap;

use super::field::TimeField;
use super::stats::{DueRows, Tally, TimeStats};
use crate::columns::for_each_batch;

/// Reads a fragment's time column and those that the row rules name, and returns its times and its due rows.
pub(crate) async fn scan(
    fragment: &FileFragment,
    field: &TimeField,
    cutoff: Timestamp,
    config: FragReadConfig,
) -> lance::Result<(TimeStats, DueRows)> {
    tracing::debug!(fragment = fragment.id(), "reading the time column");
    let (mut tally, mut due) = (Tally::new(field.due_by(cutoff)), RoaringBitmap::new());
    let add = |batch: &RecordBatch, addresses: &[u64]| {
        let rows = field.read(batch, addresses)?;
        // The low half of an address is the row's offset in its fragment.
        due.extend(
            rows.iter()
                .zip(addresses)
                .filter(|(row, address)| tally.add(row, **address))
                .map(|(_, address)| *address as u32),
        );
        Ok(())
    };
    for_each_batch(fragment, &field.projection, config, add).await?;
    let (times, shares) = tally.finish();
    Ok((times, DueRows::Some(Arc::new(due), shares.into())))
}
