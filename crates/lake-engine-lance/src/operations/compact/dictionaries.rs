//! Takes the values that no row uses out of dictionary columns. Lance's rewrite copies a dictionary whole, whichever rows it
//! drops, so those values may be a deleted row's.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array, make_array};
use arrow_schema::DataType;
use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance::deps::datafusion::arrow::compute::{cast, take};
use lance::deps::datafusion::arrow::util::display::array_value_to_string;
use lance::deps::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use lance_core::datatypes::Field;
use lance_table::format::Fragment;

use super::split::write_fragments;
use crate::columns::for_each_batch;
use crate::facts::pages::is_paged;

fn has_dictionary(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Dictionary(..)) || field.children.iter().any(has_dictionary)
}

/// Whether the table has a dictionary, and nothing that a plain copy of its rows would lose.
pub(crate) fn can_prune(dataset: &Dataset) -> bool {
    dataset.schema().fields.iter().any(has_dictionary)
        && is_paged(dataset)
        && !dataset.manifest().uses_stable_row_ids()
        && !dataset.schema().fields_pre_order().any(Field::is_blob)
}

/// Each column whose dictionaries have values that no live row uses, with the ids of the fragments that store those.
pub(crate) async fn with_unused_values(dataset: &Dataset) -> lance::Result<Vec<(String, Vec<u64>)>> {
    let mut found = Vec::new();
    for column in dataset.schema().fields.iter().filter(|field| has_dictionary(field)) {
        let (projection, mut used, mut stored) =
            (dataset.schema().project_by_ids(&[column.id], true), HashSet::new(), Vec::new());
        for fragment in dataset.get_fragments() {
            let mut others = HashSet::new();
            let note = |batch: &RecordBatch, _: &[u64]| sort_values(batch.column(0), &mut used, &mut others);
            for_each_batch(&fragment, &projection, FragReadConfig::default(), note).await?;
            stored.push((fragment.id() as u64, others));
        }
        let ids: Vec<_> = stored.into_iter().filter(|(_, others)| !others.is_subset(&used)).map(|(id, _)| id).collect();
        found.extend((!ids.is_empty()).then(|| (column.name.clone(), ids)));
    }
    Ok(found)
}

fn sort_values(array: &ArrayRef, used: &mut HashSet<String>, others: &mut HashSet<String>) -> lance::Result<()> {
    let Some(dictionary) = array.as_any_dictionary_opt() else {
        return array
            .to_data()
            .child_data()
            .iter()
            .try_for_each(|child| sort_values(&make_array(child.clone()), used, others));
    };
    let (values, in_use) = (dictionary.values(), keys_in_use(array));
    for key in (0..values.len()).filter(|key| values.is_valid(*key)) {
        if in_use.contains(&key) { &mut *used } else { &mut *others }.insert(array_value_to_string(values, key)?);
    }
    Ok(())
}

fn keys_in_use(array: &ArrayRef) -> HashSet<usize> {
    let dictionary = array.as_any_dictionary();
    let keys = if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
    keys.into_iter().enumerate().filter(|(row, _)| array.is_valid(*row)).map(|(_, key)| key).collect()
}

/// The same rows, in dictionaries that have only their values. The order of those values stays.
fn pruned(array: &ArrayRef) -> lance::Result<ArrayRef> {
    let data = array.to_data();
    let Some(dictionary) = array.as_any_dictionary_opt() else {
        let children = data.child_data().iter().map(|child| Ok(pruned(&make_array(child.clone()))?.to_data()));
        let children = children.collect::<lance::Result<_>>()?;
        return Ok(make_array(data.into_builder().child_data(children).build()?));
    };
    if dictionary.values().is_empty() {
        return Ok(array.clone());
    }
    let mut kept = Vec::from_iter(keys_in_use(array));
    kept.sort_unstable();
    let values = take(dictionary.values(), &UInt64Array::from_iter_values(kept.iter().map(|key| *key as u64)), None)?;
    let renumbered = dictionary.normalized_keys().into_iter().enumerate();
    let renumbered = renumbered
        .map(|(row, key)| kept.binary_search(&key).ok().filter(|_| array.is_valid(row)).map(|new| new as u64));
    let keys = cast(&UInt64Array::from_iter(renumbered), dictionary.keys().data_type())?.to_data();
    Ok(make_array(keys.into_builder().data_type(data.data_type().clone()).child_data(vec![values.to_data()]).build()?))
}

/// Writes the rows of an uncommitted fragment again, in their order. Returns the fragments, of which there should be one.
pub(super) async fn prune(
    dataset: &Arc<Dataset>,
    fragment: &Fragment,
    batch_rows: usize,
) -> lance::Result<Vec<Fragment>> {
    let reader =
        FileFragment::new(dataset.clone(), fragment.clone()).open(dataset.schema(), FragReadConfig::default()).await?;
    let prune_batch = |batch: lance::Result<RecordBatch>| {
        let batch = batch?;
        Ok::<_, lance::Error>(RecordBatch::try_new(
            batch.schema(),
            batch.columns().iter().map(pruned).collect::<Result<_, _>>()?,
        )?)
    };
    let mut batches = reader.read_all(batch_rows as u32).await?.buffered(1).map(prune_batch).boxed();
    let first = batches.try_next().await?.ok_or_else(|| lance::Error::internal("a new fragment has no row"))?;
    let (schema, batches) = (first.schema(), stream::iter([Ok(first)]).chain(batches).map_err(Into::into));
    write_fragments(dataset.clone(), Box::pin(RecordBatchStreamAdapter::new(schema, batches)), None).await
}
