//! Checks a new filter against the tables that it is for. Rules and holds share this.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use lake_catalog::{Change, Dataset, DatasetId, Target};
use lake_engine::{Capability, ColumnPath, Error as EngineError, RowFilter};
use serde::Serialize;
use utoipa::ToSchema;

use crate::datasets::row_rules::{filter_columns, missing_columns};
use crate::filter::parse;
use crate::format::nearest;
use crate::notices::Notice;
use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention};

/// A dataset to which a filter of its environment does not apply.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Unaffected {
    /// The dataset.
    pub dataset: DatasetId,
    /// The column of the filter that its table lacks. The filter applies once the table has it.
    pub column: String,
}

/// How a filter suits the datasets of its target.
#[derive(Clone, Debug, Default)]
pub(crate) struct CheckedFilter {
    pub(crate) unaffected: Vec<Unaffected>,
    pub(crate) notices: Vec<Notice>,
    columns: BTreeSet<String>,
    /// The keys of those that each dataset was seen to lack.
    lacking: BTreeMap<DatasetId, BTreeSet<String>>,
}

/// The columns of a filter that a table lacks, each with the name of the nearest that it has.
type Lacking = BTreeMap<ColumnPath, Option<String>>;

impl Retention {
    /// Fails if the filter has a mistake, if a table has its columns in other types, or if one of them is in no table.
    ///
    /// A hold applies to a table that has any of its columns, and a rule is only sure to if the table has all.
    pub(crate) async fn check_filter(&self, target: &Target, text: &str, is_hold: bool) -> Result<CheckedFilter> {
        let filter = parse("the filter".to_owned(), text)?;
        let datasets = self.datasets_and_new_tables(target).await?;
        let fits: Vec<_> = datasets.iter().map(|dataset| self.lacking(dataset, &filter)).collect();
        let fits: Vec<_> = stream::iter(fits).buffered(READS_AT_ONCE).collect().await;

        let mut checked =
            CheckedFilter { columns: filter.columns().map(ColumnPath::key).collect(), ..Default::default() };
        let mut in_no_table = None::<Lacking>;
        for (Dataset { id, .. }, fit) in datasets.into_iter().zip(fits) {
            match fit {
                Ok(lacking) => {
                    if let Some(column) =
                        lacking.keys().next().filter(|_| !is_hold || lacking.len() == filter.columns().count())
                    {
                        checked.unaffected.push(Unaffected { dataset: id.clone(), column: column.to_string() });
                    }
                    checked.lacking.insert(id, lacking.keys().map(ColumnPath::key).collect());
                    let so_far = in_no_table.take().unwrap_or_else(|| lacking.clone()).into_iter();
                    let still = so_far.filter_map(|(column, likely)| {
                        Some((column.clone(), likely.or(lacking.get(&column)?.clone())))
                    });
                    in_no_table = Some(still.collect());
                }
                Err(Error::Engine { source: EngineError::BadFilter { filter, reason } }) => {
                    return Err(EngineError::BadFilter { filter, reason: format!("{reason}, in {id}") }.into());
                }
                Err(error @ Error::Engine { source: EngineError::Unsupported { .. } }) => return Err(error),
                Err(error) if matches!(target, Target::Dataset(_)) => return Err(error),
                Err(error) => checked.notices.push(Notice::filter_unchecked(&id, &error)),
            }
        }
        if let Some((column, likely)) = in_no_table.into_iter().flatten().next() {
            let lacking = if matches!(target, Target::Dataset(_)) {
                format!("{target} lacks")
            } else {
                format!("no table of {target} has")
            };
            let likely = likely.map(|name| format!("; the nearest is `{name}`")).unwrap_or_default();
            let reason = format!("names the column `{column}`, which {lacking}{likely}");
            return Err(EngineError::BadFilter { filter: filter.label().to_owned(), reason }.into());
        }
        checked.notices.extend(Notice::filter_leaves_out(&checked.unaffected));
        Ok(checked)
    }

    async fn lacking(&self, dataset: &Dataset, filter: &RowFilter) -> Result<Lacking> {
        let mut table = self.open_with(dataset, None, None).await?;
        match table.rules().ok_or(Capability::Rules)?.check_filter(filter).await {
            Err(EngineError::NoSuchColumn { .. }) => {
                let (columns, missing) = (table.columns().await?, missing_columns(table.as_mut(), filter).await?);
                let likely =
                    |path: &ColumnPath| nearest(&path.to_string(), columns.iter().map(|found| found.name.as_str()));
                Ok(missing.into_iter().map(|path| (path.clone(), likely(&path).map(str::to_owned))).collect())
            }
            checked => Ok(checked.map(|()| Lacking::new())?),
        }
    }
}

impl CheckedFilter {
    /// Records which tables must keep the filter's columns: each of them, unless the table was seen to lack it. Call it just before
    /// the filter is stored.
    pub(crate) async fn note_columns(&self, change: &mut Change, target: &Target) -> Result<()> {
        let Target::Environment(_) = target else { return Ok(()) };
        for dataset in change.datasets(Some(target)).await? {
            // A column that only a removed filter named is no longer required.
            let mut seen = &dataset.seen_columns & &filter_columns(&dataset)?;
            seen.extend(&self.columns - self.lacking.get(&dataset.id).unwrap_or(&BTreeSet::new()));
            if seen != dataset.seen_columns {
                change.set_seen_columns(&dataset.id, &seen).await?;
            }
        }
        Ok(())
    }
}
