//! Finds the rows that a [`Selector`] chooses. Its values are compared as data, and never become SQL.

mod column;
mod lookup;

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::Selector;
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_core::ROW_ADDR;
use lance_core::datatypes::Schema;
use roaring::RoaringTreemap;

use self::column::KeyField;
use crate::columns::SCANS_AT_ONCE;
use crate::columns::only_levels;
use crate::failure::AttemptResult;

const BATCH_ROWS: u32 = 8192;

/// For each selector, the addresses of the live rows that it chooses. It uses a scalar index where it can.
pub(crate) async fn live_rows(dataset: &Dataset, selectors: &[Selector]) -> AttemptResult<Vec<RoaringTreemap>> {
    if let [selector] = selectors {
        let field = KeyField::find(dataset.schema(), selector)?;
        if let Some(rows) = Box::pin(lookup::by_index(dataset, &field, selector)).await {
            return Ok(vec![rows]);
        }
    }
    scan(dataset.schema(), &dataset.get_fragments(), selectors).await
}

/// For each selector, the addresses of the rows that it chooses in `fragments`. Each column is read once.
pub(crate) async fn scan(
    schema: &Schema,
    fragments: &[FileFragment],
    selectors: &[Selector],
) -> AttemptResult<Vec<RoaringTreemap>> {
    let mut by_column: HashMap<_, (KeyField, Vec<usize>)> = HashMap::new();
    for (position, selector) in selectors.iter().enumerate() {
        let field = KeyField::find(schema, selector)?;
        by_column.entry(field.id).or_insert((field, Vec::new())).1.push(position);
    }
    let mut chosen = vec![RoaringTreemap::new(); selectors.len()];
    for (field, positions) in by_column.values() {
        let wanted: Vec<_> = positions.iter().map(|position| selectors[*position].clone()).collect();
        let scans: Vec<_> = fragments.iter().map(|fragment| scan_fragment(fragment, field, &wanted)).collect();
        let mut scans = stream::iter(scans).buffer_unordered(SCANS_AT_ONCE);
        while let Some(found) = scans.try_next().await? {
            positions.iter().zip(found).for_each(|(position, rows)| chosen[*position] |= rows);
        }
    }
    Ok(chosen)
}

async fn scan_fragment(
    fragment: &FileFragment,
    field: &KeyField,
    selectors: &[Selector],
) -> lance::Result<Vec<RoaringTreemap>> {
    let reader = Box::pin(fragment.open(&field.projection, FragReadConfig::default().with_row_address(true))).await?;
    let mut batches = reader.read_all(BATCH_ROWS).await?.buffered(2);
    let mut chosen = vec![RoaringTreemap::new(); selectors.len()];
    while let Some(batch) = batches.try_next().await? {
        add_matches(&batch, selectors, &mut chosen)?;
    }
    Ok(chosen)
}

/// The batch has the selectors' column first, within any structs, and the rows' addresses.
fn add_matches(batch: &RecordBatch, selectors: &[Selector], chosen: &mut [RoaringTreemap]) -> lance::Result<()> {
    let levels = only_levels(batch);
    let addresses = batch.column_by_name(ROW_ADDR).and_then(|column| column.as_primitive_opt::<UInt64Type>());
    let (Some((values, structs)), Some(addresses)) = (levels.split_last(), addresses) else {
        return Err(lance::Error::internal("a scan came back without row addresses"));
    };
    let (values, few_keys) = (column::to_plain_type(values)?, column::few_keys(values.data_type(), selectors));
    // Hashing costs more than reading, and a column such as a user's id repeats its values.
    let mut seen = HashMap::<_, Vec<usize>>::new();
    for (row, key) in column::keys(&values)?.into_iter().enumerate() {
        let Some(key) = key.filter(|_| !structs.iter().any(|level| level.is_null(row))) else { continue };
        if few_keys.as_ref().is_some_and(|wanted| !wanted.contains(&key)) {
            continue;
        }
        let matching = || (0..selectors.len()).filter(|position| selectors[*position].matches(key)).collect();
        for position in seen.entry(key).or_insert_with(matching) {
            chosen[*position].insert(addresses.value(row));
        }
    }
    Ok(())
}
