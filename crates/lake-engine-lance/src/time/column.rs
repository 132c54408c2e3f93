//! Finds a time column in a schema. Names are matched as text and never reach SQL.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use lake_engine::{Column, ColumnKind, Error, TimeColumn, TimeUnit};
use lance_core::datatypes::{Field, Schema, format_field_path_minimal, parse_field_path};
use lance_file::version::ConcreteFileVersion;
use lance_table::format::Manifest;

/// A time column, resolved in one version's schema.
#[derive(Clone, Debug)]
pub(crate) struct TimeField {
    /// A schema with only this column and the structs that contain it.
    pub(crate) projection: Schema,
    pub(crate) unit: Option<TimeUnit>,
    /// The legacy format stores a null number as zero.
    pub(crate) zero_is_null: bool,
    /// Changes whenever the same files could be decoded to different times.
    pub(crate) identity: String,
}

pub(crate) fn columns(schema: &Schema) -> Vec<Column> {
    leaves(schema).iter().map(|(path, field)| column(path, field)).collect()
}

impl TimeField {
    pub(crate) fn find(manifest: &Manifest, wanted: &TimeColumn) -> Result<Self, Error> {
        let schema = &manifest.schema;
        let (leaves, columns) = (leaves(schema), columns(schema));
        let name = position_of(&leaves, &wanted.name).map_or(&wanted.name, |position| &columns[position].name);
        let field = leaves[TimeColumn::new(name, wanted.unit).position_in(&columns)?].1;
        Ok(Self {
            projection: schema.project_by_ids(&[field.id], false),
            unit: wanted.unit,
            zero_is_null: manifest.data_storage_format.lance_file_format() == ConcreteFileVersion::V1,
            identity: format!("{} {} {:?}", field.id, field.data_type(), wanted.unit),
        })
    }

    /// The enclosing structs and then the column itself, from a batch of the projection. A row is null if it is null at
    /// any level.
    pub(crate) fn levels(batch: &RecordBatch) -> Vec<ArrayRef> {
        std::iter::successors(Some(batch.column(0).clone()), |level| {
            level
                .as_struct_opt()
                .filter(|inner| inner.num_columns() > 0 && !inner.is_empty())
                .map(|inner| inner.column(0).clone())
        })
        .collect()
    }
}

/// Prefers the column with exactly this name. Otherwise it reads the name as a path, whose levels may be in backticks.
pub(crate) fn position_of(leaves: &[(Vec<&str>, &Field)], name: &str) -> Option<usize> {
    let quoted = parse_field_path(name).unwrap_or_default();
    (leaves.iter().position(|(path, _)| format_field_path_minimal(path) == name))
        .or_else(|| leaves.iter().position(|(path, _)| path.join(".") == name))
        .or_else(|| leaves.iter().position(|(path, _)| *path == quoted))
}

/// Every field that is not a struct, with its path. A list counts as one field, because its row has no single value.
pub(crate) fn leaves(schema: &Schema) -> Vec<(Vec<&str>, &Field)> {
    let mut pending: Vec<_> = schema.fields.iter().rev().map(|field| (vec![field.name.as_str()], field)).collect();
    let mut leaves = Vec::new();
    while let Some((path, field)) = pending.pop() {
        if matches!(field.data_type(), DataType::Struct(_)) && !field.is_blob() {
            let children = field.children.iter().rev();
            pending.extend(children.map(|child| ([&path[..], &[child.name.as_str()]].concat(), child)));
        } else {
            leaves.push((path, field));
        }
    }
    leaves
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
