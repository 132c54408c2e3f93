//! Reads a column as the values that a filter compares.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use lake_engine::{Value, ValueType};
use lance::deps::datafusion::arrow::compute::{cast, is_null, or};

use crate::columns::levels_at;

pub(super) fn value_type(data_type: &DataType) -> ValueType {
    use DataType::*;
    match data_type {
        Utf8 | LargeUtf8 | Utf8View => ValueType::Text,
        integer if integer.is_integer() => ValueType::Decimal(0),
        Decimal128(_, scale @ 0..) => ValueType::Decimal(scale.unsigned_abs()),
        Float32 => ValueType::Float32,
        Float64 => ValueType::Float64,
        Boolean => ValueType::Boolean,
        Timestamp(..) | Date32 | Date64 => ValueType::Time,
        FixedSizeBinary(16) => ValueType::Uuid,
        Dictionary(_, values) if !values.is_temporal() => value_type(values),
        _ => ValueType::Other,
    }
}

/// The nanoseconds in one unit of a column of times.
fn nanos_in_unit(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Date32 => 86_400_000_000_000,
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        _ => 1,
    }
}

/// One column of a batch, cast to the plain type of its [`ValueType`].
pub(super) struct FilterValues {
    values: ArrayRef,
    value_type: ValueType,
    /// True where the value, or a struct that contains it, is null.
    nulls: BooleanArray,
    factor: i128,
}

impl FilterValues {
    pub(super) fn read(batch: &RecordBatch, path: &[String], value_type: ValueType) -> lance::Result<Self> {
        let (values, structs) = levels_at(batch, path)?;
        let nulls = structs.iter().try_fold(is_null(&values)?, |nulls, level| or(&nulls, &is_null(level)?))?;
        let plain = match value_type {
            ValueType::Text => DataType::LargeUtf8,
            ValueType::Decimal(scale) => DataType::Decimal128(38, scale.cast_signed()),
            ValueType::Float32 | ValueType::Float64 => DataType::Float64,
            ValueType::Boolean | ValueType::Time => DataType::Int64,
            ValueType::Uuid => DataType::FixedSizeBinary(16),
            _ => values.data_type().clone(),
        };
        Ok(Self { factor: nanos_in_unit(values.data_type()), values: cast(&values, &plain)?, value_type, nulls })
    }

    pub(super) fn get(&self, row: usize) -> Value<'_> {
        let values = &self.values;
        match self.value_type {
            _ if self.nulls.value(row) => Value::Null,
            ValueType::Text => Value::Text(values.as_string::<i64>().value(row).into()),
            ValueType::Decimal(_) => Value::Number(values.as_primitive::<Decimal128Type>().value(row)),
            ValueType::Float32 | ValueType::Float64 => Value::float(values.as_primitive::<Float64Type>().value(row)),
            ValueType::Boolean | ValueType::Time => {
                Value::Number(i128::from(values.as_primitive::<Int64Type>().value(row)) * self.factor)
            }
            ValueType::Uuid => values.as_fixed_size_binary().value(row).try_into().map_or(Value::Null, Value::uuid),
            _ => Value::Number(0),
        }
    }
}
