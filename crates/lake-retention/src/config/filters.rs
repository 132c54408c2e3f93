//! Checks a new filter against the tables that it is for. Rules and holds share this.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use lake_catalog::{Change, Dataset, DatasetId, Target};
use lake_engine::{Capability, ColumnPath, Error as EngineError, RowFilter};
use serde::Serialize;
use utoipa::ToSchema;

use crate::datasets::row_rules::filter_columns;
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
}

enum Fit {
    Suits,
    /// With the name of the nearest column that the table has.
    Lacks(String, Option<String>),
}

impl Retention {
    /// Fails if the filter has a mistake, if a table has its columns in other types, or if no table has them.
    pub(crate) async fn check_filter(&self, target: &Target, text: &str) -> Result<CheckedFilter> {
        let filter = parse("the filter".to_owned(), text)?;
        let datasets = self.catalog.view().await?.datasets(Some(target)).await?;
        let fits: Vec<_> = datasets.iter().map(|dataset| self.fit(dataset, &filter)).collect();
        let fits: Vec<_> = stream::iter(fits).buffered(READS_AT_ONCE).collect().await;

        let mut checked =
            CheckedFilter { columns: filter.columns().map(ColumnPath::key).collect(), ..Default::default() };
        let (mut suits_any, mut likely) = (false, None);
        for (Dataset { id, .. }, fit) in datasets.into_iter().zip(fits) {
            match fit {
                Ok(Fit::Suits) => suits_any = true,
                Ok(Fit::Lacks(column, nearest)) => {
                    checked.unaffected.push(Unaffected { dataset: id, column });
                    likely = likely.or(nearest);
                }
                Err(Error::Engine { source: EngineError::BadFilter { filter, reason } }) => {
                    return Err(EngineError::BadFilter { filter, reason: format!("{reason}, in {id}") }.into());
                }
                Err(error @ Error::Engine { source: EngineError::Unsupported { .. } }) => return Err(error),
                Err(error) if matches!(target, Target::Dataset(_)) => return Err(error),
                Err(error) => checked.notices.push(Notice::filter_unchecked(&id, &error)),
            }
        }
        if let Some(Unaffected { column, .. }) = checked.unaffected.first().filter(|_| !suits_any) {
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

    async fn fit(&self, dataset: &Dataset, filter: &RowFilter) -> Result<Fit> {
        let mut table = self.open_with(dataset, None, None).await?;
        match table.rules().ok_or(Capability::Rules)?.check_filter(filter).await {
            Err(EngineError::NoSuchColumn { column }) => {
                let columns = table.columns().await?;
                let nearest = nearest(&column, columns.iter().map(|found| found.name.as_str())).map(str::to_owned);
                Ok(Fit::Lacks(column, nearest))
            }
            checked => Ok(checked.map(|()| Fit::Suits)?),
        }
    }
}

impl CheckedFilter {
    /// Records which tables must keep the filter's columns: all but those that were seen to lack one. Call it just before
    /// the filter is stored.
    pub(crate) async fn note_columns(&self, change: &mut Change, target: &Target) -> Result<()> {
        let Target::Environment(_) = target else { return Ok(()) };
        let unaffected: BTreeSet<_> = self.unaffected.iter().map(|one| &one.dataset).collect();
        for dataset in change.datasets(Some(target)).await? {
            // A column that only a removed filter named is no longer required.
            let mut seen = &dataset.seen_columns & &filter_columns(&dataset)?;
            seen.extend(self.columns.iter().filter(|_| !unaffected.contains(&dataset.id)).cloned());
            if seen != dataset.seen_columns {
                change.set_seen_columns(&dataset.id, &seen).await?;
            }
        }
        Ok(())
    }
}
