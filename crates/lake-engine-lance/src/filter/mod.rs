//! Finds the rule or the hold of each row. The filters are evaluated on the columns' values, and never become SQL.

mod values;

use std::collections::{BTreeSet, HashMap};

use arrow_array::RecordBatch;
use lake_engine::{Classifier, ColumnPath, Error, Keeper, RowFilter, RowRules, Value, ValueType};
use lance::Dataset;
use lance::dataset::fragment::FragReadConfig;
use lance_core::datatypes::Schema;
use roaring::RoaringTreemap;

use self::values::{FilterValues, value_type};
use crate::columns::{Resolved, for_each_batch};
use crate::failure::AttemptResult;

/// With more filters than this, remembering the answer for each combination of values is quicker than trying them all.
const FEW_FILTERS: usize = 8;

/// The filters of some row rules, resolved in one version's schema.
#[derive(Debug)]
pub(crate) struct Filters {
    classifier: Classifier<Resolved>,
    are_many: bool,
}

fn find(schema: &Schema, wanted: &ColumnPath) -> Option<(Resolved, ValueType, String)> {
    Resolved::of_path(schema, &wanted.0).map(|column| (column.clone(), value_type(&column), column.type_name))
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
        format!("{:?} {:?}", self.classifier.columns(), self.absent_columns())
    }

    /// Each row's hold or rule. The batch has at least the filters' columns.
    pub(crate) fn keepers(&self, batch: &RecordBatch) -> lance::Result<Vec<Keeper>> {
        let read = |column| FilterValues::read(batch, column);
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

/// For each hold of `rules`, the addresses among `rows` that it keeps, or with `None` among all live rows.
pub(crate) async fn held_among(
    dataset: &Dataset,
    rules: &RowRules,
    rows: Option<&RoaringTreemap>,
) -> AttemptResult<Vec<RoaringTreemap>> {
    let mut held = vec![RoaringTreemap::new(); rules.holds.len()];
    if rows.is_some_and(RoaringTreemap::is_empty) || held.is_empty() {
        return Ok(held);
    }
    let mut only_holds = RowRules::default();
    (only_holds.holds, only_holds.optional_columns) = (rules.holds.clone(), rules.optional_columns.clone());
    let filters = Filters::find(dataset.schema(), &only_holds)?;
    let projection = dataset.schema().project_by_ids(&filters.field_ids().collect::<Vec<_>>(), true);
    let ids: Vec<_> = match rows {
        Some(rows) => rows.bitmaps().map(|(id, _)| id).collect(),
        None => dataset.fragment_bitmap().iter().collect(),
    };
    for id in ids.into_iter().filter(|_| !projection.fields.is_empty()) {
        let fragment =
            dataset.get_fragment(id as usize).ok_or_else(|| lance::Error::internal("a row has no fragment"))?;
        let note_held = |batch: &RecordBatch, addresses: &[u64]| {
            for (keeper, address) in filters.keepers(batch)?.into_iter().zip(addresses) {
                if let (Keeper::Hold(position), true) = (keeper, rows.is_none_or(|rows| rows.contains(*address))) {
                    held[position].insert(*address);
                }
            }
            Ok(())
        };
        for_each_batch(&fragment, &projection, FragReadConfig::default(), note_held).await?;
    }
    Ok(held)
}

/// The first `limit` different texts in a column.
pub(crate) async fn texts_in(dataset: &Dataset, path: &ColumnPath, limit: usize) -> AttemptResult<Vec<String>> {
    let Some(column) = Resolved::of_path(dataset.schema(), &path.0) else { return Ok(Vec::new()) };
    let (projection, mut texts) = (dataset.schema().project_by_ids(&[column.id], true), BTreeSet::new());
    for fragment in dataset.get_fragments() {
        if texts.len() >= limit {
            break;
        }
        let note = |batch: &RecordBatch, _: &[u64]| {
            let values = FilterValues::read(batch, &column)?;
            let items = (0..batch.num_rows()).flat_map(|row| match values.get(row) {
                Value::List(items) => items,
                value => vec![value],
            });
            for item in items {
                if let (Value::Text(text), true) = (item, texts.len() < limit) {
                    texts.insert(text.into_owned());
                }
            }
            Ok(())
        };
        for_each_batch(&fragment, &projection, FragReadConfig::default(), note).await?;
    }
    Ok(texts.into_iter().collect())
}
