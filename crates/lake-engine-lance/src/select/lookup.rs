//! Finds a selector's rows through a scalar index.

use futures::TryStreamExt;
use lake_engine::{Key, KeyType, Selector};
use lance::Dataset;
use lance::deps::datafusion::prelude::lit;
use lance::deps::datafusion::scalar::ScalarValue;
use lance::index::DatasetIndexExt;
use lance_datafusion::logical_expr::field_path_to_expr;
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;

use super::add_matches;
use super::column::KeyField;

/// With more values than this, planning the query takes longer than most scans.
const MAX_VALUES: usize = 1000;

/// `None` if the column must be scanned instead. That includes any failure, whose message might contain the values.
///
/// Each row that the index gives is checked against the selector, so a wrong index cannot choose a wrong row.
pub(super) async fn by_index(dataset: &Dataset, field: &KeyField, selector: &Selector) -> Option<RoaringTreemap> {
    let keys = selector.keys(&field.key_type).ok()?.filter(|keys| keys.len() <= MAX_VALUES)?;
    let (column, is_inexact) = (&field.column, selector.is_loose() && field.key_type == KeyType::Text);
    if is_inexact || column.is_list || column.path.len() + column.json_keys.len() > 1 {
        return None;
    }
    let finds_equal_values = |index: &IndexMetadata| {
        let kind = index.index_details.as_ref().map_or("", |details| &details.type_url);
        index.fields == [column.id] && (kind.ends_with("BTreeIndexDetails") || kind.ends_with("BitmapIndexDetails"))
    };
    dataset.manifest().index_section?;
    let indices = dataset.load_indices().await.ok()?;
    // After compactions with and without a deferred remap, an index may claim rows that it has lost.
    if !indices.iter().any(finds_equal_values) || indices.iter().any(|index| index.name == FRAG_REUSE_INDEX_NAME) {
        return None;
    }
    let literal = |key| {
        let value = match key {
            Key::Text(text) => ScalarValue::from(text),
            Key::Integer(number) => ScalarValue::Decimal128(Some(number), 38, 0),
            Key::Uuid(bytes) => ScalarValue::FixedSizeBinary(16, Some(bytes.to_vec())),
            _ => return None,
        };
        value.cast_to(&column.data_type).ok().map(lit)
    };
    let path = dataset.schema().field_path(column.id).ok()?;
    let filter = field_path_to_expr(&path).ok()?.in_list(keys.into_iter().map(literal).collect::<Option<_>>()?, false);
    let mut scanner = dataset.scan();
    scanner.project(&[&path]).ok()?.filter_expr(filter).with_row_address();
    let (mut batches, mut chosen) = (Box::pin(scanner.try_into_stream()).await.ok()?, [RoaringTreemap::new()]);
    while let Some(batch) = batches.try_next().await.ok()? {
        add_matches(&batch, field, std::slice::from_ref(selector), &mut chosen).ok()?;
    }
    tracing::debug!(column = path, "used a scalar index");
    chosen.into_iter().next()
}
