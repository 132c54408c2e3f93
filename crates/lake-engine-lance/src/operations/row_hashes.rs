//! Tells rows apart by their values, where nothing else links a row to its copy in another fragment.

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use futures::TryStreamExt;
use lance::Dataset;
use lance::deps::datafusion::arrow::row::{RowConverter, SortField};
use lance_core::datatypes::Field;
use lance_core::{ROW_ADDR, ROW_ID};
use lance_table::format::Fragment;

const BATCH_ROWS: usize = 1024;

/// Whether a top-level column's values can be hashed. A blob's would change with each rewrite.
pub(super) fn can_hash(field: &Field) -> bool {
    fn has_blobs(field: &Field) -> bool {
        field.is_blob() || field.children.iter().any(has_blobs)
    }
    !has_blobs(field) && RowConverter::supports_fields(&[SortField::new(field.data_type())])
}

pub(super) fn quoted(field: &Field) -> String {
    format!("`{}`", field.name.replace('`', "``"))
}

/// The hash of these [quoted] columns and the address of each live row of a fragment, in order. `_rowid` may be the only one.
pub(super) async fn of(dataset: &Dataset, fragment: &Fragment, columns: &[String]) -> lance::Result<Vec<(u64, u64)>> {
    let mut scan = dataset.scan();
    scan.with_fragments(vec![fragment.clone()]).batch_size(BATCH_ROWS).scan_in_order(true);
    if columns == [ROW_ID] { scan.project::<&str>(&[])?.with_row_id() } else { scan.project(columns)? }
        .with_row_address();
    let (mut batches, mut rows) = (Box::pin(scan.try_into_stream()).await?, Vec::new());
    while let Some(batch) = batches.try_next().await? {
        // With no column in common, the address stands in, so that rows of different fragments differ.
        let values = &batch.columns()[..columns.len().max(1)];
        let converter =
            RowConverter::new(values.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
        let hash =
            |row: &[u8]| blake3::hash(row).as_bytes().first_chunk().map_or(0, |start| u64::from_le_bytes(*start));
        let addresses = batch[ROW_ADDR].as_primitive::<UInt64Type>().values().iter().copied();
        rows.extend(converter.convert_columns(values)?.iter().map(|row| hash(row.as_ref())).zip(addresses));
    }
    Ok(rows)
}
