//! Finds the rule or the hold of each row. The filters are evaluated on the columns' values, and never become SQL.

mod values;

use std::collections::{BTreeSet, HashMap};

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use lake_engine::{Classifier, ColumnPath, Error, Keeper, RowFilter, RowRules, ValueType};
use lance::Dataset;
use lance::dataset::fragment::FragReadConfig;
use lance_core::datatypes::{Field, Schema};
use roaring::RoaringTreemap;

use self::values::{FilterValues, value_type};
use crate::columns::for_each_batch;
use crate::failure::AttemptResult;

/// With more filters than this, remembering the answer for each combination of values is quicker than trying them all.
const FEW_FILTERS: usize = 8;

#[derive(Debug)]
struct FilterColumn {
    id: i32,
    /// The names as the schema spells them.
    path: Vec<String>,
    data_type: DataType,
    value_type: ValueType,
}

/// The filters of some row rules, resolved in one version's schema.
#[derive(Debug)]
pub(crate) struct Filters {
    classifier: Classifier<FilterColumn>,
    are_many: bool,
}

/// The field with this name, or else the only one whose name differs from it in case alone.
fn named<'a>(fields: &'a [Field], name: &str) -> Option<&'a Field> {
    let mut alike = fields.iter().filter(|field| field.name.to_lowercase() == name.to_lowercase());
    fields.iter().find(|field| field.name == name).or_else(|| alike.next().filter(|_| alike.next().is_none()))
}

fn find(schema: &Schema, wanted: &ColumnPath) -> Option<(FilterColumn, ValueType, String)> {
    let (mut fields, mut path, mut found) = (&schema.fields[..], Vec::new(), None);
    for name in &wanted.0 {
        let field = named(fields, name)?;
        let is_struct = matches!(field.data_type(), DataType::Struct(_)) && !field.is_blob();
        (fields, found) = (if is_struct { &field.children[..] } else { &[] }, Some(field));
        path.push(field.name.clone());
    }
    let (field, data_type) = found.map(|field| (field, field.data_type()))?;
    let value_type = value_type(&data_type);
    Some((FilterColumn { id: field.id, path, data_type, value_type }, value_type, field.logical_type.to_string()))
}

pub(crate) fn check(schema: &Schema, filter: &RowFilter) -> Result<(), Error> {
    if let Some(path) = filter.columns().find(|path| find(schema, path).is_none()) {
        return Err(Error::NoSuchColumn { column: path.to_string() });
    }
    let mut rules = RowRules::default();
    rules.holds.push(filter.clone());
    Filters::find(schema, &rules).map(drop)
}

impl Filters {
    pub(crate) fn find(schema: &Schema, rules: &RowRules) -> Result<Self, Error> {
        let classifier = Classifier::new(rules, |path| find(schema, path))?;
        Ok(Self { classifier, are_many: rules.rules.len() + rules.holds.len() > FEW_FILTERS })
    }

    pub(crate) fn field_ids(&self) -> impl Iterator<Item = i32> {
        self.classifier.columns().iter().map(|column| column.id)
    }

    pub(crate) fn absent_columns(&self) -> &BTreeSet<String> {
        self.classifier.absent_columns()
    }

    /// Changes whenever the same filters could give other answers for the same files.
    pub(crate) fn identity(&self) -> String {
        let columns = self.classifier.columns().iter().map(|column| (column.id, &column.path, &column.data_type));
        format!("{:?} {:?}", columns.collect::<Vec<_>>(), self.absent_columns())
    }

    /// Each row's hold or rule. The batch has at least the filters' columns.
    pub(crate) fn keepers(&self, batch: &RecordBatch) -> lance::Result<Vec<Keeper>> {
        let read = |column: &FilterColumn| FilterValues::read(batch, &column.path, column.value_type);
        let arrays = self.classifier.columns().iter().map(read).collect::<lance::Result<Vec<_>>>()?;
        let (mut row, mut known) = (Vec::new(), HashMap::new());
        let keeper = |position| {
            row.clear();
            row.extend(arrays.iter().map(|values| values.get(position)));
            match known.get(&row) {
                Some(keeper) => *keeper,
                None if self.are_many => *known.entry(row.clone()).or_insert(self.classifier.keeper(&row)),
                None => self.classifier.keeper(&row),
            }
        };
        Ok((0..batch.num_rows()).map(keeper).collect())
    }
}

/// For each hold of `rules`, the addresses among `rows` that it keeps.
pub(crate) async fn held_among(
    dataset: &Dataset,
    rules: &RowRules,
    rows: &RoaringTreemap,
) -> AttemptResult<Vec<RoaringTreemap>> {
    let mut held = vec![RoaringTreemap::new(); rules.holds.len()];
    if rows.is_empty() || held.is_empty() {
        return Ok(held);
    }
    let mut only_holds = RowRules::default();
    (only_holds.holds, only_holds.optional_columns) = (rules.holds.clone(), rules.optional_columns.clone());
    let filters = Filters::find(dataset.schema(), &only_holds)?;
    let projection = dataset.schema().project_by_ids(&filters.field_ids().collect::<Vec<_>>(), true);
    for (id, _) in rows.bitmaps().filter(|_| !projection.fields.is_empty()) {
        let fragment =
            dataset.get_fragment(id as usize).ok_or_else(|| lance::Error::internal("a row has no fragment"))?;
        let note_held = |batch: &RecordBatch, addresses: &[u64]| {
            for (keeper, address) in filters.keepers(batch)?.into_iter().zip(addresses) {
                if let (Keeper::Hold(position), true) = (keeper, rows.contains(*address)) {
                    held[position].insert(*address);
                }
            }
            Ok(())
        };
        for_each_batch(&fragment, &projection, FragReadConfig::default(), note_held).await?;
    }
    Ok(held)
}
