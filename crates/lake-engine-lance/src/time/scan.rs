//! Reads a fragment's time column to learn its time range, which Lance does not record.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use futures::{StreamExt, TryStreamExt};
use lake_engine::Timestamp;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_core::ROW_ADDR;
use lance_core::datatypes::Schema;
use roaring::RoaringBitmap;

use super::field::TimeField;
use super::stats::{DueRows, Tally, TimeStats};

const BATCH_ROWS: u32 = 65_536;
pub(crate) const SCANS_AT_ONCE: usize = 8;

/// Calls `visit` with each batch of some of a fragment's columns, and with the addresses of its rows.
pub(crate) async fn for_each_batch(
    fragment: &FileFragment,
    projection: &Schema,
    config: FragReadConfig,
    mut visit: impl FnMut(&RecordBatch, &[u64]) -> lance::Result<()>,
) -> lance::Result<()> {
    let reader = fragment.open(projection, config.with_row_address(true)).await?;
    let mut batches = reader.read_all(BATCH_ROWS).await?.buffered(2);
    while let Some(batch) = batches.try_next().await? {
        let addresses = batch.column_by_name(ROW_ADDR).and_then(|column| column.as_primitive_opt::<UInt64Type>());
        let addresses = addresses.ok_or_else(|| lance::Error::internal("a scan came back without row addresses"))?;
        visit(&batch, addresses.values())?;
    }
    Ok(())
}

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
        let rows = field.read(batch)?;
        // The low half of an address is the row's offset in its fragment.
        due.extend(rows.iter().zip(addresses).filter(|(row, _)| tally.add(row)).map(|(_, address)| *address as u32));
        Ok(())
    };
    for_each_batch(fragment, &field.projection, config, add).await?;
    let (times, shares) = tally.finish();
    Ok((times, DueRows::Some(Arc::new(due), shares.into())))
}
