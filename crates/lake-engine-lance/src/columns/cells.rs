//! Reads the values that a [resolved](Resolved) name has in each row of a batch.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait, RecordBatch};
use arrow_schema::DataType;
use lance::deps::datafusion::arrow::compute::{cast, is_null, nullif};
use lance_arrow::json::decode_json;
use serde_json::Value as Json;

use super::Resolved;
use super::resolve::named;

pub(crate) struct Cells {
    /// A value is null if a struct that contains it is.
    pub(crate) values: ArrayRef,
    /// Within a list: the positions of each row's values, unless its list is null.
    lists: Option<Vec<Option<Range<usize>>>>,
}

impl Cells {
    /// The batch has at least this column.
    pub(crate) fn read(batch: &RecordBatch, column: &Resolved) -> lance::Result<Self> {
        let missing = || lance::Error::internal(format!("a scan came back without the column {}", column.field_name()));
        let (first, rest) = column.path.split_first().ok_or_else(missing)?;
        let mut cells = Self { values: batch.column_by_name(first).ok_or_else(missing)?.clone(), lists: None }.items();
        for name in rest {
            let parent = cells.values.as_struct_opt().ok_or_else(missing)?;
            let child = parent.column_by_name(name).ok_or_else(missing)?;
            let values = if parent.null_count() == 0 { child.clone() } else { nullif(child, &is_null(parent)?)? };
            cells = Self { values, ..cells }.items();
        }
        Ok(cells)
    }

    /// Goes down through any lists.
    fn items(self) -> Self {
        let inner = (self.values.as_list_opt::<i32>().map(|list| self.items_of(list)))
            .or_else(|| self.values.as_list_opt::<i64>().map(|list| self.items_of(list)));
        inner.map_or(self, Self::items)
    }

    fn items_of<O: OffsetSizeTrait>(&self, list: &GenericListArray<O>) -> Self {
        let offset = |position: usize| list.value_offsets()[position].as_usize();
        let outer = self
            .lists
            .clone()
            .unwrap_or_else(|| (0..list.len()).map(|row| list.is_valid(row).then_some(row..row + 1)).collect());
        let lists = outer.into_iter().map(|range| range.map(|range| offset(range.start)..offset(range.end)));
        Self { values: list.values().clone(), lists: Some(lists.collect()) }
    }

    /// The positions in `values` of a row's values. `None` if its list is null.
    pub(crate) fn of_row(&self, row: usize) -> Option<Range<usize>> {
        self.lists.as_ref().map_or(Some(row..row + 1), |lists| lists[row].clone())
    }
}

/// The member of an object, by the rule for a column's name. Anything else has none.
pub(crate) fn member<'a>(value: &'a Json, key: &str) -> &'a Json {
    value.get(key).or_else(|| named(value.as_object()?.iter(), key)).unwrap_or(&Json::Null)
}

/// What `keys` lead to in the document at this position of large text or of Lance's binary JSON. A list on the way gives
/// a list. Text that is plainly no JSON has no keys, and a document that cannot be read gives `None`.
pub(crate) fn json_at(documents: &dyn Array, position: usize, keys: &[String]) -> Option<Json> {
    fn follow(value: &Json, keys: &[String]) -> Json {
        match (value, keys.split_first()) {
            (_, None) => value.clone(),
            (Json::Array(items), _) => items.iter().map(|item| follow(item, keys)).collect(),
            // Some frameworks encode a document twice.
            (Json::String(text), _) if text.starts_with('{') => {
                follow(&serde_json::from_str(text).unwrap_or_default(), keys)
            }
            (_, Some((key, rest))) => follow(member(value, key), rest),
        }
    }
    if documents.is_null(position) {
        return Some(Json::Null);
    }
    if let Some(entries) = documents.as_map_opt().map(|maps| maps.value(position)) {
        let [names, values] = [0, 1].map(|at| cast(entries.column(at), &DataType::LargeUtf8).ok());
        let (names, values) = (names?, values?);
        let pairs = names.as_string::<i64>().iter().zip(values.as_string::<i64>());
        return Some(follow(&pairs.map(|(name, value)| (name.unwrap_or_default(), value)).collect(), keys));
    }
    let text = match documents.as_string_opt::<i64>() {
        Some(texts) => Cow::Borrowed(texts.value(position)),
        None => Cow::Owned(decode_json(documents.as_binary_opt::<i64>()?.value(position))),
    };
    match serde_json::from_str(&text) {
        Ok(document) => Some(follow(&document, keys)),
        Err(_) => (!text.trim_start().starts_with('{')).then_some(Json::Null),
    }
}

/// For a document that [`json_at`] cannot read, as with Python's `NaN`: a list of what follows `key` anywhere in its text.
pub(crate) fn json_after(documents: &dyn Array, position: usize, key: &str) -> Json {
    let text = documents.as_string_opt::<i64>().map_or("", |texts| texts.value(position));
    let (lower, name) = (text.to_ascii_lowercase(), Json::from(key).to_string().to_ascii_lowercase());
    let value_at = |(start, _): (usize, _)| {
        let rest = text[start + name.len()..].trim_start().strip_prefix(':')?;
        serde_json::Deserializer::from_str(rest).into_iter::<Json>().next()?.ok()
    };
    lower.match_indices(&name).filter_map(value_at).collect()
}
