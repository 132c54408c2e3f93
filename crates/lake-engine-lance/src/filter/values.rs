//! Reads a column as the values that a filter compares.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use lake_engine::{Value, ValueType};
use lance::deps::datafusion::arrow::compute::{cast, is_null};
use serde_json::Value as Json;

use crate::columns::{Cells, Resolved, json_at};

pub(super) fn value_type(column: &Resolved) -> ValueType {
    if column.json_keys.is_empty() { plain_type(&column.data_type) } else { ValueType::Json }
}

fn plain_type(data_type: &DataType) -> ValueType {
    use DataType::*;
    let time = |is_zoned| ValueType::Time { unit: nanos_in_unit(data_type), is_zoned };
    match data_type {
        Utf8 | LargeUtf8 | Utf8View => ValueType::Text,
        integer if integer.is_integer() => ValueType::Decimal(0),
        Decimal128(_, scale @ 0..) => ValueType::Decimal(scale.unsigned_abs()),
        Float32 => ValueType::Float32,
        Float64 => ValueType::Float64,
        Boolean => ValueType::Boolean,
        Timestamp(_, Some(zone)) => time(!["UTC", "Etc/UTC", "Z", "+00:00"].contains(&&**zone)),
        Timestamp(..) | Date32 | Date64 => time(false),
        FixedSizeBinary(16) => ValueType::Uuid,
        Dictionary(_, values) if !values.is_temporal() => plain_type(values),
        _ => ValueType::Other,
    }
}

/// The nanoseconds in one unit of a column of times.
fn nanos_in_unit(data_type: &DataType) -> u64 {
    match data_type {
        DataType::Date32 => 86_400_000_000_000,
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        _ => 1,
    }
}

fn of_json(value: Json) -> Value<'static> {
    match value {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Boolean(value),
        Json::Number(number) => Value::json_number(&number.to_string()),
        Json::String(text) => Value::Text(text.into()),
        Json::Array(items) => Value::List(items.into_iter().map(of_json).collect()),
        // An object is no null, and there is no telling how it compares with a literal.
        Json::Object(_) => Value::List(vec![Value::Unknown]),
    }
}

/// One column of a batch, cast to the plain type of its [`ValueType`].
pub(super) struct FilterValues<'a> {
    column: &'a Resolved,
    cells: Cells,
    value_type: ValueType,
    nulls: BooleanArray,
}

impl<'a> FilterValues<'a> {
    pub(super) fn read(batch: &RecordBatch, column: &'a Resolved) -> lance::Result<Self> {
        let (mut cells, value_type) = (Cells::read(batch, column)?, value_type(column));
        let plain = match plain_type(&column.data_type) {
            ValueType::Text => DataType::LargeUtf8,
            ValueType::Decimal(scale) => DataType::Decimal128(38, scale.cast_signed()),
            ValueType::Float32 | ValueType::Float64 => DataType::Float64,
            ValueType::Boolean | ValueType::Time { .. } => DataType::Int64,
            ValueType::Uuid => DataType::FixedSizeBinary(16),
            _ => cells.values.data_type().clone(),
        };
        let nulls = is_null(&cells.values)?;
        cells.values = cast(&cells.values, &plain)?;
        Ok(Self { column, cells, value_type, nulls })
    }

    pub(super) fn get(&self, row: usize) -> Value<'_> {
        match self.cells.of_row(row) {
            None => Value::Null,
            Some(items) if self.column.is_list => Value::List(items.map(|position| self.at(position)).collect()),
            Some(_) => self.at(row),
        }
    }

    fn at(&self, position: usize) -> Value<'_> {
        let values = &self.cells.values;
        let integer = || i128::from(values.as_primitive::<Int64Type>().value(position));
        match self.value_type {
            _ if self.nulls.value(position) => Value::Null,
            ValueType::Text => Value::Text(values.as_string::<i64>().value(position).into()),
            ValueType::Decimal(_) => Value::Number(values.as_primitive::<Decimal128Type>().value(position)),
            ValueType::Float32 | ValueType::Float64 => {
                Value::float(values.as_primitive::<Float64Type>().value(position))
            }
            ValueType::Boolean => Value::Number(integer()),
            ValueType::Time { unit, .. } => Value::Number(integer() * i128::from(unit)),
            ValueType::Json => json_at(values, position, &self.column.json_keys).map_or(Value::Unknown, of_json),
            ValueType::Uuid => {
                values.as_fixed_size_binary().value(position).try_into().map_or(Value::Null, Value::uuid)
            }
            _ => Value::Number(0),
        }
    }
}
