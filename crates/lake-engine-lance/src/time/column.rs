//! Checks that a name leads to one time for each row, and reads those times.

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use lake_engine::{Column, ColumnKind, Error, TimeColumn};
use lance_core::datatypes::{Field, Schema, format_field_path_minimal};
use lance_file::version::ConcreteFileVersion;
use lance_table::format::Manifest;

use crate::columns::{Cells, Resolved, leaves};
use crate::time::value::{Reading, TimeValue, is_first_day, is_placeholder};

/// A time column, resolved in one version's schema. Its `Debug` changes whenever the same files could be decoded to
/// different times.
#[derive(Debug)]
pub(crate) struct TimeSource {
    pub(crate) column: Resolved,
    reading: Reading,
    /// The legacy format stores a null number as zero.
    zero_is_null: bool,
}

pub(crate) fn columns(schema: &Schema) -> Vec<Column> {
    leaves(schema).iter().map(|(path, field)| column(path, field)).collect()
}

impl TimeSource {
    pub(crate) fn find(manifest: &Manifest, wanted: &TimeColumn) -> Result<Self, Error> {
        let (columns, found) = (columns(&manifest.schema), Resolved::of_name(&manifest.schema, &wanted.name));
        if found.as_ref().is_none_or(|found| found.json_keys.is_empty()) {
            let name = found.as_ref().map_or(wanted.name.clone(), Resolved::field_name);
            TimeColumn::new(name, wanted.unit).position_in(&columns)?;
        }
        let reason = "is in a list, so a row has no one time".to_owned();
        let column = found.filter(|found| !found.is_list);
        let column = column.ok_or_else(|| Error::BadTimeColumn { name: wanted.name.clone(), reason, columns })?;
        Ok(Self {
            reading: Reading { unit: wanted.unit, json_path: column.json_keys.clone() },
            column,
            zero_is_null: manifest.data_storage_format.lance_file_format() == ConcreteFileVersion::V1,
        })
    }

    /// Each row's time. The batch has at least this column.
    pub(crate) fn read(&self, batch: &RecordBatch) -> lance::Result<Vec<TimeValue>> {
        let times = self.reading.of(&Cells::read(batch, &self.column)?.values).into_iter();
        let checked = |time| match time {
            TimeValue::At(at) if self.zero_is_null && is_first_day(at) => TimeValue::Null,
            TimeValue::At(at) if is_placeholder(at) => TimeValue::Unreadable,
            time => time,
        };
        Ok(times.map(checked).collect())
    }
}

fn column(path: &[&str], field: &Field) -> Column {
    let data_type = field.data_type();
    Column::new(format_field_path_minimal(path), kind(&data_type), field.logical_type.to_string())
}

fn kind(data_type: &DataType) -> ColumnKind {
    use DataType::*;
    match data_type {
        Timestamp(..) => ColumnKind::Timestamp,
        Date32 | Date64 => ColumnKind::Date,
        Utf8 | LargeUtf8 | Utf8View => ColumnKind::Text,
        Int32 | Int64 | UInt32 | UInt64 | Float32 | Float64 => ColumnKind::Number,
        Dictionary(_, values) => kind(values),
        _ => ColumnKind::Other,
    }
}
