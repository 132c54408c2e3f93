//! Finds the rows that a [`Selector`] chooses. Its values are compared as data, and never become SQL.

mod column;
mod lookup;

use std::collections::HashMap;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::Selector;
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_core::ROW_ADDR;
use lance_core::datatypes::Schema;
use roaring::RoaringTreemap;

use self::column::KeyField;
use crate::columns::{Cells, SCANS_AT_ONCE, for_each_batch_of, json_after, json_at};
use crate::failure::AttemptResult;

const BATCH_ROWS: u32 = 8192;

/// For each selector, the addresses of the live rows that it chooses. It uses a scalar index where it can.
pub(crate) async fn live_rows(dataset: &Dataset, selectors: &[Selector]) -> AttemptResult<Vec<RoaringTreemap>> {
    /// With more, one scan for all is quicker.
    const MAX_LOOKUPS: usize = 2;
    let mut chosen = Vec::new();
    for selector in selectors.iter().filter(|_| selectors.len() <= MAX_LOOKUPS) {
        if let [name] = selector.columns() {
            let field = KeyField::find(dataset.schema(), name, selector)?;
            chosen.extend(Box::pin(lookup::by_index(dataset, &field, selector)).await);
        }
    }
    match chosen.len() == selectors.len() {
        true => Ok(chosen),
        false => scan(dataset.schema(), &dataset.get_fragments(), selectors).await,
    }
}

/// For each selector, the addresses of the rows that it chooses in `fragments`. Each column is read once.
pub(crate) async fn scan(
    schema: &Schema,
    fragments: &[FileFragment],
    selectors: &[Selector],
) -> AttemptResult<Vec<RoaringTreemap>> {
    let mut by_column: HashMap<_, (KeyField, Vec<usize>)> = HashMap::new();
    for (position, selector) in selectors.iter().enumerate() {
        for name in selector.columns() {
            let field = KeyField::find(schema, name, selector)?;
            let place = (field.column.path.clone(), field.column.json_keys.clone());
            by_column.entry(place).or_insert((field, Vec::new())).1.push(position);
        }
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
    let mut chosen = vec![RoaringTreemap::new(); selectors.len()];
    let add = |batch: &RecordBatch, _: &[u64]| add_matches(batch, field, selectors, &mut chosen);
    for_each_batch_of(BATCH_ROWS, fragment, &field.projection, FragReadConfig::default(), add).await?;
    Ok(chosen)
}

/// The batch has the field, and the rows' addresses.
fn add_matches(
    batch: &RecordBatch,
    field: &KeyField,
    selectors: &[Selector],
    chosen: &mut [RoaringTreemap],
) -> lance::Result<()> {
    let addresses = batch.column_by_name(ROW_ADDR).and_then(|column| column.as_primitive_opt::<UInt64Type>());
    let addresses = addresses.ok_or_else(|| lance::Error::internal("a scan came back without row addresses"))?;
    let cells = Cells::read(batch, &field.column)?;
    let values = column::to_plain_type(&cells.values)?;
    let places = (0..batch.num_rows())
        .flat_map(|row| cells.of_row(row).unwrap_or_default().map(move |place| (addresses.value(row), place)));
    if let Some(last) = field.column.json_keys.last() {
        for (address, place) in places {
            let value =
                json_at(&values, place, &field.column.json_keys).unwrap_or_else(|| json_after(&values, place, last));
            let matching =
                selectors.iter().zip(&mut *chosen).filter(|(selector, _)| column::is_in_json(&value, selector));
            matching.for_each(|(_, rows)| _ = rows.insert(address));
        }
        return Ok(());
    }
    let (keys, few_keys) = (column::keys(&values)?, column::few_keys(&field.key_type, selectors));
    // Hashing costs more than reading, and a column such as a user's id repeats its values.
    let mut seen = HashMap::<_, Vec<usize>>::new();
    for (address, key) in places.filter_map(|(address, place)| Some((address, keys[place]?))) {
        if few_keys.as_ref().is_some_and(|wanted| !wanted.contains(&key)) {
            continue;
        }
        let matching = || (0..selectors.len()).filter(|position| selectors[*position].matches(key)).collect();
        for position in seen.entry(key).or_insert_with(matching) {
            chosen[*position].insert(address);
        }
    }
    Ok(())
}
