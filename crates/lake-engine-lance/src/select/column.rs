//! Finds a selector's column in a schema, and reads its values as keys.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use lake_engine::{Error, Key, KeyType, Selector};
use lance::deps::datafusion::arrow::compute::cast;
use lance_core::datatypes::Schema;
use serde_json::Value as Json;

use crate::columns::Resolved;

/// One of a selector's columns, resolved in one version's schema.
pub(super) struct KeyField {
    pub(super) column: Resolved,
    /// A schema with only this column and the structs that contain it.
    pub(super) projection: Schema,
    pub(super) key_type: KeyType,
}

impl KeyField {
    /// Fails unless the column can hold every value of the selector.
    pub(super) fn find(schema: &Schema, name: &str, selector: &Selector) -> Result<Self, Error> {
        let column = Resolved::of_name(schema, name).ok_or_else(|| Error::NoSuchColumn { column: name.to_owned() })?;
        let key_type = if column.json_keys.is_empty() { key_type(&column.data_type) } else { Some(KeyType::Text) };
        let key_type = key_type.ok_or_else(|| Error::BadSelector {
            column: name.to_owned(),
            reason: format!("has the type {}, and only text, an integer or a UUID can select rows", column.type_name),
        })?;
        selector.in_columns([name]).keys(&key_type)?;
        Ok(Self { projection: schema.project_by_ids(&[column.id], true), column, key_type })
    }
}

fn key_type(data_type: &DataType) -> Option<KeyType> {
    let values = || data_type.primitive_width().map(|bytes| 1_i128 << (8 * bytes));
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Some(KeyType::Text),
        DataType::FixedSizeBinary(16) => Some(KeyType::Uuid),
        DataType::Dictionary(_, values) => key_type(values),
        signed if signed.is_signed_integer() => values().map(|count| KeyType::Integer(-count / 2..=count / 2 - 1)),
        unsigned if unsigned.is_unsigned_integer() => values().map(|count| KeyType::Integer(0..=count - 1)),
        _ => None,
    }
}

/// The keys of a lone selector, if they are known and so few that comparing with each is quicker than hashing.
pub(super) fn few_keys<'a>(key_type: &KeyType, selectors: &'a [Selector]) -> Option<Vec<Key<'a>>> {
    const FEW: usize = 8;
    let [selector] = selectors else { return None };
    selector.value_count().filter(|count| *count <= FEW && !selector.is_loose())?;
    selector.keys(key_type).ok()?
}

/// Casts a column to one of the four types that [`keys`] reads. Lance's binary JSON stays as it is.
pub(super) fn to_plain_type(values: &ArrayRef) -> lance::Result<ArrayRef> {
    let plain = match key_type(values.data_type()) {
        Some(KeyType::Text) => DataType::LargeUtf8,
        Some(KeyType::Integer(range)) if *range.start() < 0 => DataType::Int64,
        Some(KeyType::Integer(_)) => DataType::UInt64,
        Some(_) => DataType::FixedSizeBinary(16),
        None => values.data_type().clone(),
    };
    Ok(cast(values, &plain)?)
}

pub(super) fn keys(values: &ArrayRef) -> lance::Result<Vec<Option<Key<'_>>>> {
    let integer = |number: Option<i128>| number.map(Key::Integer);
    Ok(match values.data_type() {
        DataType::LargeUtf8 => values.as_string::<i64>().iter().map(|text| text.map(Key::Text)).collect(),
        DataType::Int64 => values.as_primitive::<Int64Type>().iter().map(|n| integer(n.map(Into::into))).collect(),
        DataType::UInt64 => values.as_primitive::<UInt64Type>().iter().map(|n| integer(n.map(Into::into))).collect(),
        DataType::FixedSizeBinary(16) => {
            values.as_fixed_size_binary().iter().map(|bytes| bytes?.try_into().ok().map(Key::Uuid)).collect()
        }
        other => return Err(lance::Error::internal(format!("a column of the type {other} has no keys"))),
    })
}

/// Whether a place in JSON, or an item there, has one of the selector's values. A number matches its digits too.
pub(super) fn is_in_json(value: &Json, selector: &Selector) -> bool {
    match value {
        Json::String(text) => selector.matches(Key::Text(text)),
        Json::Number(number) => {
            let digits = number.to_string();
            let digits = digits.strip_suffix(".0").unwrap_or(&digits);
            selector.matches(Key::Text(digits))
                || digits.parse().is_ok_and(|whole| selector.matches(Key::Integer(whole)))
        }
        Json::Array(items) => items.iter().any(|item| is_in_json(item, selector)),
        _ => false,
    }
}
