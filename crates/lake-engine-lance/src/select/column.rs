//! Finds a selector's column in a schema, and reads its values as keys.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use lake_engine::{Error, Key, KeyType, Selector};
use lance::deps::datafusion::arrow::compute::cast;
use lance_core::datatypes::Schema;

use crate::columns::{leaves, position_of};

/// A selector's column, resolved in one version's schema.
pub(super) struct KeyField {
    pub(super) id: i32,
    /// A schema with only this column and the structs that contain it.
    pub(super) projection: Schema,
    pub(super) data_type: DataType,
    pub(super) key_type: KeyType,
}

impl KeyField {
    /// Fails unless the column can hold every value of the selector.
    pub(super) fn find(schema: &Schema, selector: &Selector) -> Result<Self, Error> {
        let (leaves, column) = (leaves(schema), selector.column().to_owned());
        let refuse = |type_name: &str| Error::BadSelector {
            column: column.clone(),
            reason: format!("has the type {type_name}, and only text, an integer or a UUID can select rows"),
        };
        let field = match position_of(&leaves, &column).map(|position| leaves[position].1).or(schema.field(&column)) {
            None => return Err(Error::NoSuchColumn { column }),
            // A field of a list's items has no one value for a row.
            Some(field) if !leaves.iter().any(|(_, leaf)| leaf.id == field.id) => return Err(refuse("list or struct")),
            Some(field) => field,
        };
        let data_type = field.data_type();
        let key_type = key_type(&data_type).ok_or_else(|| refuse(&field.logical_type.to_string()))?;
        selector.keys(&key_type)?;
        Ok(Self { id: field.id, projection: schema.project_by_ids(&[field.id], false), data_type, key_type })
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
pub(super) fn few_keys<'a>(data_type: &DataType, selectors: &'a [Selector]) -> Option<Vec<Key<'a>>> {
    const FEW: usize = 8;
    let [selector] = selectors else { return None };
    selector.value_count().filter(|count| *count <= FEW)?;
    selector.keys(&key_type(data_type)?).ok()?
}

/// Casts a column to one of the four types that [`keys`] reads.
pub(super) fn to_plain_type(values: &ArrayRef) -> lance::Result<ArrayRef> {
    let plain = match key_type(values.data_type()) {
        Some(KeyType::Text) => DataType::LargeUtf8,
        Some(KeyType::Integer(range)) if *range.start() < 0 => DataType::Int64,
        Some(KeyType::Integer(_)) => DataType::UInt64,
        _ => DataType::FixedSizeBinary(16),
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
