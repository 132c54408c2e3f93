//! Follows a table's columns through later renames, casts, additions and drops.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StructArray, new_null_array};
use arrow_schema::{DataType, Field as ArrowField, Schema as ArrowSchema};
use lance::deps::datafusion::arrow::compute::{CastOptions, cast_with_options};
use lance_core::datatypes::{Field, Schema};

/// Maps each present column to the old column that it comes from. Lance reuses field ids, so every schema change has to
/// be followed in turn.
#[derive(Clone, Debug)]
pub(super) struct ColumnLineage {
    /// For each present field id, the present name and the old field.
    sources: HashMap<i32, (String, Field)>,
}

fn has_nested_blobs(field: &Field) -> bool {
    !field.is_blob_v2() && field.children.iter().any(|child| child.is_blob_v2() || has_nested_blobs(child))
}

impl ColumnLineage {
    pub(super) fn of(schema: &Schema) -> Self {
        Self { sources: schema.fields.iter().map(|field| (field.id, (field.name.clone(), field.clone()))).collect() }
    }

    /// Applies one schema change. A renamed column keeps its id, and a cast column keeps its name.
    pub(super) fn follow(&mut self, next: &Schema) {
        let is_kept = |id: i32| next.fields.iter().any(|field| field.id == id);
        let source = |field: &Field| {
            let cast = || {
                self.sources
                    .iter()
                    .find(|(id, (name, _))| *name == field.name && !is_kept(**id))
                    .map(|(_, source)| source)
            };
            Some((field.id, (field.name.clone(), self.sources.get(&field.id).or_else(cast)?.1.clone())))
        };
        self.sources = next.fields.iter().filter_map(source).collect();
    }

    pub(super) fn null_columns(&self, present: &Schema) -> Vec<String> {
        let unknown = present.fields.iter().filter(|field| !self.sources.contains_key(&field.id));
        unknown.map(|field| field.name.clone()).collect()
    }

    /// Why the old rows cannot be converted to the `present` schema, if they cannot.
    pub(super) fn obstacle(&self, present: &Schema) -> Option<String> {
        present.fields.iter().find_map(|field| {
            let why = match self.sources.get(&field.id) {
                None if !field.nullable => "has been added since, and cannot be null",
                Some((_, old)) if old.data_type() != field.data_type() && has_structs(old) => {
                    "has had its nested fields changed since"
                }
                Some((_, old)) if has_nested_blobs(old) => "has nested blobs, which lake cannot copy",
                _ => return None,
            };
            Some(format!("the column `{}` {why}", field.name))
        })
    }

    /// Converts old rows, whose blobs have been read in full, to the `present` schema. A value that no longer fits its
    /// column is an error.
    pub(super) fn convert(&self, old: &RecordBatch, present: &Schema) -> lance::Result<RecordBatch> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for field in &present.fields {
            let target = if field.is_blob_v2() { lance::blob_field(&field.name, field.nullable) } else { field.into() };
            let source = self.sources.get(&field.id).map(|(_, source)| source);
            let (field, column) = match source
                .and_then(|source| Some((source, old.schema_ref().column_with_name(&source.name)?)))
            {
                None if source.is_some() => return Err(lance::Error::internal("a scan left out a column")),
                None => (target.clone(), new_null_array(target.data_type(), old.num_rows())),
                Some((_, (position, _))) if field.is_blob_v2() => {
                    (target.clone(), as_blobs(old.column(position), &target)?)
                }
                // A scan returns some types, such as JSON, in the form that a write accepts, not in the stored form.
                Some((source, (position, read))) if source.data_type() == field.data_type() && !field.is_blob() => {
                    (read.clone().with_name(&field.name).with_nullable(field.nullable), old.column(position).clone())
                }
                Some((_, (position, _))) => {
                    let strict = CastOptions { safe: false, ..CastOptions::default() };
                    (target.clone(), cast_with_options(old.column(position), target.data_type(), &strict)?)
                }
            };
            fields.push(field);
            columns.push(column);
        }
        Ok(RecordBatch::try_new(Arc::new(ArrowSchema::new(fields)), columns)?)
    }
}

fn has_structs(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Struct(_)) || field.children.iter().any(has_structs)
}

fn as_blobs(bytes: &ArrayRef, target: &ArrowField) -> lance::Result<ArrayRef> {
    let DataType::Struct(parts) = target.data_type() else {
        return Err(lance::Error::internal("a blob column is not a struct"));
    };
    let part = |part: &Arc<ArrowField>| {
        if part.name() == "data" { bytes.clone() } else { new_null_array(part.data_type(), bytes.len()) }
    };
    Ok(Arc::new(StructArray::try_new(parts.clone(), parts.iter().map(part).collect(), bytes.nulls().cloned())?))
}
