//! Reads the vectors of an index's column.

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance::deps::datafusion::arrow::compute::cast;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use crate::versions::index_coverage::rows_in;
use crate::versions::state::live_rows;

const READS_AT_ONCE: usize = 8;

pub(crate) type Vector = Vec<f32>;

/// The bytes of one vector, unless the column has bits, or several vectors to a row. lake measures no index of those.
pub(crate) fn bytes_of_one(dataset: &Dataset, segment: &IndexMetadata) -> Option<u64> {
    match dataset.schema().field_by_id(*segment.fields.first()?)?.data_type() {
        DataType::FixedSizeList(item, length) if item.data_type().is_floating() => {
            Some(item.data_type().primitive_width()? as u64 * u64::try_from(length).ok()?)
        }
        _ => None,
    }
}

pub(super) fn floats(values: &dyn Array) -> lance::Result<Vec<f32>> {
    Ok(cast(values, &DataType::Float32)?.as_primitive::<Float32Type>().values().to_vec())
}

/// Those of a batch's first column, without the null, zero and non-finite ones, which an index may leave out.
pub(super) fn vectors_in(batch: &RecordBatch) -> lance::Result<Vec<Vector>> {
    let mut column = batch.column(0);
    while let Some(inner) = column.as_struct_opt().and_then(|fields| fields.columns().first()) {
        column = inner;
    }
    let lists =
        column.as_fixed_size_list_opt().ok_or_else(|| lance::Error::invalid_input("the column has no vectors"))?;
    let is_usable = |vector: &[f32]| vector.iter().all(|one| one.is_finite()) && vector.iter().any(|one| *one != 0.0);
    let values = floats(lists.values())?;
    let all = values.chunks_exact(lists.value_length().max(1) as usize).enumerate();
    Ok(all
        .filter(|(row, vector)| lists.is_valid(*row) && is_usable(vector))
        .map(|(_, vector)| vector.to_vec())
        .collect())
}

/// About `count` vectors, spread evenly over the live rows of `fragments`. The same rows give the same sample.
pub(crate) async fn sample(
    dataset: &Dataset,
    segment: &IndexMetadata,
    fragments: &RoaringBitmap,
    count: u64,
) -> lance::Result<Vec<Vector>> {
    let column = &dataset.schema().project_by_ids(&segment.fields, true);
    let (gap, mut before, mut reads) = (rows_in(dataset, fragments).div_ceil(count).max(1), 0, Vec::new());
    for fragment in dataset.get_fragments().into_iter().filter(|one| fragments.contains(one.id() as u32)) {
        let rows = live_rows(fragment.metadata());
        let offsets: Vec<_> =
            (u64::next_multiple_of(before, gap) - before..rows).step_by(gap as usize).map(|row| row as u32).collect();
        before += rows;
        if !offsets.is_empty() {
            reads.push(async move { vectors_in(&Box::pin(fragment.take(&offsets, column)).await?) });
        }
    }
    stream::iter(reads).buffered(READS_AT_ONCE).try_concat().await
}
