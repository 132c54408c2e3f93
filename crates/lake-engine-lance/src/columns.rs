//! Finds a column in a schema or in a batch, and reads a fragment's columns.

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use futures::{StreamExt, TryStreamExt};
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_core::ROW_ADDR;
use lance_core::datatypes::{Field, Schema, format_field_path_minimal, parse_field_path};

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

/// Prefers the column with exactly this name. Otherwise it reads the name as a path, whose levels may be in backticks.
pub(crate) fn position_of(leaves: &[(Vec<&str>, &Field)], name: &str) -> Option<usize> {
    let quoted = parse_field_path(name).unwrap_or_default();
    (leaves.iter().position(|(path, _)| format_field_path_minimal(path) == name))
        .or_else(|| leaves.iter().position(|(path, _)| path.join(".") == name))
        .or_else(|| leaves.iter().position(|(path, _)| *path == quoted))
}

/// The column at `path` in a batch, and the structs that contain it. A row is null if it is null in any of them.
pub(crate) fn levels_at(batch: &RecordBatch, path: &[String]) -> lance::Result<(ArrayRef, Vec<ArrayRef>)> {
    let missing = || lance::Error::internal(format!("a scan came back without the column {}", path.join(".")));
    let mut levels: Vec<ArrayRef> = Vec::new();
    for name in path {
        let level = match levels.last() {
            None => batch.column_by_name(name),
            Some(parent) => parent.as_struct_opt().and_then(|parent| parent.column_by_name(name)),
        };
        levels.push(level.ok_or_else(missing)?.clone());
    }
    Ok((levels.pop().ok_or_else(missing)?, levels))
}

/// The structs that contain a batch's first column, and then that column. Each struct has only one field.
pub(crate) fn only_levels(batch: &RecordBatch) -> Vec<ArrayRef> {
    std::iter::successors(Some(batch.column(0).clone()), |level| {
        level
            .as_struct_opt()
            .filter(|inner| inner.num_columns() > 0 && !inner.is_empty())
            .map(|inner| inner.column(0).clone())
    })
    .collect()
}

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
