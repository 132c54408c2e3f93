//! Finds a column in a schema or in a batch, and reads a fragment's columns.

mod cells;
mod damage;
mod resolve;
mod small_fragment;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_schema::DataType;
use futures::{StreamExt, TryStreamExt};
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_core::ROW_ADDR;
use lance_core::datatypes::{Field, Schema};

pub(crate) use self::cells::{Cells, json_after, json_at, member};
pub(crate) use self::damage::naming_damage;
pub(crate) use self::resolve::Resolved;

const BATCH_ROWS: u32 = 65_536;
pub(crate) const SCANS_AT_ONCE: usize = 8;

/// Every field that is not a struct, with its path. A list counts as one field, because its row has no single value.
pub(crate) fn leaves(schema: &Schema) -> Vec<(Vec<&str>, &Field)> {
    let mut pending: Vec<_> = schema.fields.iter().rev().map(|field| (vec![field.name.as_str()], field)).collect();
    let mut leaves = Vec::new();
    while let Some((path, field)) = pending.pop() {
        if matches!(field.data_type(), DataType::Struct(_)) && !field.is_blob() {
            let children = field.children.iter().rev();
            pending.extend(children.map(|child| ([&path[..], &[child.name.as_str()]].concat(), child)));
        } else {
            leaves.push((path, field));
        }
    }
    leaves
}

/// Calls `visit` with each batch of some of a fragment's columns, and with the addresses of its rows.
pub(crate) async fn for_each_batch(
    fragment: &FileFragment,
    projection: &Schema,
    config: FragReadConfig,
    visit: impl FnMut(&RecordBatch, &[u64]) -> lance::Result<()>,
) -> lance::Result<()> {
    for_each_batch_of(BATCH_ROWS, fragment, projection, config, visit).await
}

/// The same, with at most this many `rows` to a batch.
pub(crate) async fn for_each_batch_of(
    rows: u32,
    fragment: &FileFragment,
    projection: &Schema,
    mut config: FragReadConfig,
    mut visit: impl FnMut(&RecordBatch, &[u64]) -> lance::Result<()>,
) -> lance::Result<()> {
    config.scan_scheduler = small_fragment::scheduler(fragment).await;
    let stored = fragment.metadata();
    let reader = naming_damage(stored, fragment.open(projection, config.with_row_address(true))).await?;
    let mut batches = naming_damage(stored, reader.read_all(rows)).await?.buffered(2);
    while let Some(batch) = naming_damage(stored, batches.try_next()).await? {
        let addresses = batch.column_by_name(ROW_ADDR).and_then(|column| column.as_primitive_opt::<UInt64Type>());
        let addresses = addresses.ok_or_else(|| lance::Error::internal("a scan came back without row addresses"))?;
        visit(&batch, addresses.values())?;
    }
    Ok(())
}
