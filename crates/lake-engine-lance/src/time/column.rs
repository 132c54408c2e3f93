//! Finds a time column in a schema. Names are matched as text and never reach SQL.

use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use lake_engine::{Column, ColumnKind, Error, TimeColumn};
use lance_arrow::json::is_json_field;
use lance_core::datatypes::{Field, Schema, format_field_path_minimal, parse_field_path};
use lance_file::version::ConcreteFileVersion;
use lance_table::format::Manifest;

use crate::columns::{leaves, levels_at, position_of};
use crate::time::value::{Reading, TimeValue, is_first_day};

/// A time column, resolved in one version's schema. Its `Debug` changes whenever the same files could be decoded to
/// different times.
#[derive(Debug)]
pub(crate) struct TimeSource {
    pub(crate) id: i32,
    path: Vec<String>,
    reading: Reading,
    #[expect(dead_code, reason = "it is part of the identity that Debug gives")]
    data_type: DataType,
    /// The legacy format stores a null number as zero.
    zero_is_null: bool,
}

pub(crate) fn columns(schema: &Schema) -> Vec<Column> {
    leaves(schema).iter().map(|(path, field)| column(path, field)).collect()
}

impl TimeSource {
    pub(crate) fn find(manifest: &Manifest, wanted: &TimeColumn) -> Result<Self, Error> {
        let (leaves, columns) = (leaves(&manifest.schema), columns(&manifest.schema));
        let (named, mut exact) = (position_of(&leaves, &wanted.name), wanted.clone());
        named.into_iter().for_each(|position| exact.name.clone_from(&columns[position].name));
        let (position, json_path) = match named.is_none().then(|| in_json(&leaves, wanted)).flatten() {
            Some(found) => found,
            None => (exact.position_in(&columns)?, Vec::new()),
        };
        let (path, field) = &leaves[position];
        Ok(Self {
            id: field.id,
            path: path.iter().map(ToString::to_string).collect(),
            reading: Reading { unit: wanted.unit, json_path },
            data_type: field.data_type(),
            zero_is_null: manifest.data_storage_format.lance_file_format() == ConcreteFileVersion::V1,
        })
    }

    /// Each row's time. The batch has at least this column.
    pub(crate) fn read(&self, batch: &RecordBatch) -> lance::Result<Vec<TimeValue>> {
        let (values, structs) = levels_at(batch, &self.path)?;
        let mut times = self.reading.of(&values);
        for (row, time) in times.iter_mut().enumerate() {
            let is_zero = self.zero_is_null && matches!(time, TimeValue::At(at) if is_first_day(*at));
            if is_zero || structs.iter().any(|level| level.is_null(row)) {
                *time = TimeValue::Null;
            }
        }
        Ok(times)
    }
}

/// The text or JSON column that the start of the name is, and the keys that the rest of it is.
fn in_json(leaves: &[(Vec<&str>, &Field)], wanted: &TimeColumn) -> Option<(usize, Vec<String>)> {
    let name = parse_field_path(&wanted.name).ok()?;
    let position = leaves.iter().position(|(path, field)| {
        let holds_json = kind(&field.data_type()) == ColumnKind::Text || is_json_field(&(*field).into());
        holds_json && name.get(..path.len()).is_some_and(|start| start == path)
    })?;
    Some((position, name[leaves[position].0.len()..].to_vec()))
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
