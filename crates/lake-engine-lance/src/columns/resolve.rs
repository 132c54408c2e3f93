//! The one way from a name to a value, for time columns, filters and forgets. Names are matched as text and never reach SQL.

use arrow_schema::DataType;
use lance_arrow::json::is_json_field;
use lance_core::datatypes::{Field, Schema, format_field_path_minimal, parse_field_path};

use super::leaves;

/// Where a name leads in one version's schema. Its `Debug` changes whenever the same files could give other values.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    /// The field that has to be read.
    pub(crate) id: i32,
    /// The names of its fields, as the schema spells them.
    pub(crate) path: Vec<String>,
    /// The keys that the name goes on with, if the field holds JSON.
    pub(crate) json_keys: Vec<String>,
    /// Whether the path goes through a list, so that a row can have several values.
    pub(crate) is_list: bool,
    /// The type of the values, or of the JSON documents.
    pub(crate) data_type: DataType,
    pub(crate) type_name: String,
}

/// The one with this name, or else the only one whose name differs from it in case alone.
pub(super) fn named<'a, T>(all: impl Iterator<Item = (&'a String, T)>, name: &str) -> Option<T> {
    let lower = name.to_lowercase();
    let mut alike: Vec<_> = all.filter(|(own, _)| *own == name || own.to_lowercase() == lower).collect();
    let position = alike.iter().position(|(own, _)| *own == name).or((alike.len() == 1).then_some(0))?;
    Some(alike.swap_remove(position).1)
}

fn may_hold_json(field: &Field) -> bool {
    let is_text = |data_type: &DataType| matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
    match field.data_type() {
        DataType::Dictionary(_, values) => is_text(&values),
        DataType::Map(..) => true,
        other => is_text(&other) || is_json_field(&field.into()),
    }
}

impl Resolved {
    /// Follows `names` through structs and lists, and then into JSON. `None` if the table lacks the column.
    pub(crate) fn of_path(schema: &Schema, mut names: &[String]) -> Option<Self> {
        let (mut fields, mut path, mut list) = (&schema.fields[..], Vec::new(), None);
        loop {
            let mut field = named(fields.iter().map(|field| (&field.name, field)), names.split_off_first()?)?;
            path.push(field.name.clone());
            while let (DataType::List(_) | DataType::LargeList(_), [item]) = (field.data_type(), &field.children[..]) {
                (list, field) = (list.or(Some(field.id)), item);
            }
            if matches!(field.data_type(), DataType::Struct(_)) && !field.is_blob() && !names.is_empty() {
                fields = &field.children;
                continue;
            }
            return (names.is_empty() || may_hold_json(field)).then(|| Self {
                id: list.unwrap_or(field.id),
                path,
                json_keys: names.to_vec(),
                is_list: list.is_some(),
                data_type: field.data_type(),
                type_name: field.logical_type.to_string(),
            });
        }
    }

    /// Prefers the column with exactly this name. Otherwise it reads the name as a path, whose levels may be in backticks.
    pub(crate) fn of_name(schema: &Schema, name: &str) -> Option<Self> {
        let paths: Vec<_> = leaves(schema).into_iter().map(|(path, _)| path).collect();
        let exact = (paths.iter().find(|path| format_field_path_minimal(path) == name))
            .or_else(|| paths.iter().find(|path| path.join(".") == name));
        match exact {
            Some(path) => Self::of_path(schema, &Vec::from_iter(path.iter().map(ToString::to_string))),
            None => Self::of_path(schema, &parse_field_path(name).ok()?),
        }
    }

    /// The name of its field, as [`lake_engine::Column`] has it.
    pub(crate) fn field_name(&self) -> String {
        format_field_path_minimal(&Vec::from_iter(self.path.iter().map(String::as_str)))
    }
}
