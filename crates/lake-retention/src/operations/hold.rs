//! Places and releases holds. Both change the catalog first and the tables' tags second, so a kill in between can
//! leave too much held, but never too little.

use futures::{StreamExt, stream};
use lake_catalog::{Change, Dataset, DatasetId, EnvName, Hold, Target};
use lake_engine::{Capability, ColumnPath, RowFilter, RowRules};
use serde::Serialize;

use crate::config::consent::Edit;
use crate::config::filters::{CheckedFilter, Unaffected};
use crate::datasets::identity::tag_name;
use crate::filter::parse;
use crate::format::nearest;
use crate::notices::Notice;
use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention};

/// How many of a column's values are compared with one that matches no row.
const TEXTS_COMPARED: usize = 100_000;

/// What [`Retention::add_hold`] or [`Retention::remove_hold_tags`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HoldReport {
    /// The hold. A release that found none has none.
    pub hold: Option<Hold>,
    /// The tables that now have its tag, or that have lost it.
    pub tables: u64,
    /// The tables whose tag could not be changed. The catalog was changed all the same.
    pub errors: Vec<HoldFailure>,
}

/// What [`Retention::add_filtered_hold`] or [`ReleaseFilteredHold`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FilteredHoldReport {
    /// The number by which the hold is released.
    pub id: u64,
    /// The hold.
    pub hold: Hold,
    /// The live rows that an added hold keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows_held: Option<u64>,
    /// The expired rows that it matches, and that an undo could still put back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows_expired: Option<u64>,
    /// The datasets of the environment to which an added hold does not apply.
    pub does_not_apply_to: Vec<Unaffected>,
    /// What the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
}

impl FilteredHoldReport {
    fn new(hold: Hold, CheckedFilter { unaffected, notices, .. }: CheckedFilter) -> Self {
        Self {
            id: hold.id.unwrap_or_default(),
            hold,
            rows_held: None,
            rows_expired: None,
            does_not_apply_to: unaffected,
            notices,
        }
    }
}

/// Ends the target's own whole hold in the catalog. [`Retention::remove_hold_tags`] must follow.
#[derive(Clone, Debug)]
pub struct ReleaseHold(pub Target);

impl Edit for ReleaseHold {
    type Report = Option<Hold>;

    fn environments(&self) -> Vec<&EnvName> {
        vec![self.0.environment()]
    }

    async fn write(&self, change: &mut Change) -> Result<Option<Hold>> {
        Ok(change.release_hold(&self.0).await?)
    }
}

/// Ends the one of the target's own holds with a filter that has this id.
#[derive(Clone, Debug)]
pub struct ReleaseFilteredHold(pub Target, pub u64);

impl Edit for ReleaseFilteredHold {
    type Report = FilteredHoldReport;

    fn environments(&self) -> Vec<&EnvName> {
        vec![self.0.environment()]
    }

    async fn write(&self, change: &mut Change) -> Result<FilteredHoldReport> {
        Ok(FilteredHoldReport::new(change.release_filtered_hold(&self.0, self.1).await?, CheckedFilter::default()))
    }
}

/// A table whose tag could not be changed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HoldFailure {
    /// Its dataset.
    pub dataset: DatasetId,
    /// Why the tag could not be changed.
    pub error: String,
}

impl Retention {
    /// Stops all deletion from the target, waits for the sweeps that are working on it, and tags its tables.
    pub async fn add_hold(&self, target: &Target, reason: &str) -> Result<HoldReport> {
        let datasets = self.catalog.view().await?.datasets(Some(target)).await?;
        self.require(Capability::Holds, &datasets).await?;
        let mut change = self.change().await?;
        let hold = change.add_hold(target, reason).await?;
        change.commit().await?;
        self.set_tags(target, Some(hold), true).await
    }

    /// Keeps the rows that match `filter` from expiry, a cap and a forget. It waits for the sweeps that are working on the
    /// target, and changes no table.
    pub async fn add_filtered_hold(&self, target: &Target, filter: &str, reason: &str) -> Result<FilteredHoldReport> {
        let (mut checked, mut change) = (self.check_filter(target, filter, true).await?, self.change().await?);
        checked.note_columns(&mut change, target).await?;
        let hold = change.add_filtered_hold(target, filter, reason).await?;
        change.commit().await?;
        self.catalog.wait_for_sweeps(target).await?;
        let (live, expired) = self.count_held(target, filter, &mut checked.notices).await?;
        checked.notices.push(Notice::hold_is_in_this_catalog_only());
        Ok(FilteredHoldReport {
            rows_held: Some(live),
            rows_expired: Some(expired),
            ..FilteredHoldReport::new(hold, checked)
        })
    }

    /// The live and the expired rows of a hold's filter, in the tables that can be read.
    async fn count_held(&self, target: &Target, text: &str, notices: &mut Vec<Notice>) -> Result<(u64, u64)> {
        let (filter, mut rules) = (parse("the filter".to_owned(), text)?, RowRules::default());
        (rules.optional_columns, rules.holds) = (filter.columns().map(ColumnPath::key).collect(), vec![filter.clone()]);
        let datasets = self.datasets_and_new_tables(target).await?;
        let rules = &rules;
        let count = |dataset| async move {
            Ok::<_, Error>(
                self.open_with(dataset, None, None).await?.rules().ok_or(Capability::Rules)?.held_rows(rules).await?,
            )
        };
        let counts: Vec<_> = datasets.iter().map(count).collect();
        let counts: Vec<_> = stream::iter(counts).buffered(READS_AT_ONCE).collect().await;
        let (mut live, mut expired, mut capped) = (0, 0, Vec::new());
        for (dataset, held) in
            datasets.iter().zip(&counts).filter_map(|(dataset, held)| Some((dataset, held.as_ref().ok()?)))
        {
            (live, expired) = (live + held.live[0], expired + held.expired[0]);
            capped.extend(dataset.policy.max_bytes.filter(|_| held.live[0] > 0).map(|_| dataset.id.to_string()));
        }
        notices.extend(Notice::hold_shifts_cap(&capped));
        if live + expired == 0 && counts.iter().all(Result::is_ok) {
            notices.push(Notice::hold_keeps_nothing(self.nearest_value(&datasets, &filter).await));
        }
        Ok((live, expired))
    }

    /// A column of the filter, and the text in it that the filter's own is most likely a misspelling of.
    async fn nearest_value(&self, datasets: &[Dataset], filter: &RowFilter) -> Option<(String, String)> {
        let ((column, typed), mut texts) = (filter.condition().first_text()?, Vec::new());
        for dataset in datasets {
            let room = TEXTS_COMPARED.checked_sub(texts.len()).filter(|room| *room > 0);
            let Some(room) = room else { break };
            texts.extend(self.open_with(dataset, None, None).await.ok()?.rules()?.texts_in(column, room).await.ok()?);
        }
        let likely = nearest(typed, texts.iter().map(String::as_str)).filter(|text| *text != typed)?;
        Some((column.to_string(), likely.to_owned()))
    }

    /// Completes a [`ReleaseHold`] of a whole hold. It removes the hold's tag even if the catalog had no such hold.
    pub async fn remove_hold_tags(&self, target: &Target, released: Option<Hold>) -> Result<HoldReport> {
        self.set_tags(target, released, false).await
    }

    async fn set_tags(&self, target: &Target, hold: Option<Hold>, held: bool) -> Result<HoldReport> {
        self.catalog.wait_for_sweeps(target).await?;
        let name = tag_name(matches!(target, Target::Environment(_)));
        let set = |dataset: Dataset| async move {
            let change = async {
                let mut table = self.open(&dataset).await?;
                match (table.holds(), held) {
                    (holds, true) => Ok(holds.ok_or(Capability::Holds)?.hold(name).await.map(|()| true)?),
                    (Some(holds), false) => Ok(holds.release(name).await?),
                    (None, false) => Ok(false),
                }
            };
            match change.await {
                Err(Error::Engine { source: lake_engine::Error::NotFound { .. } }) if !held => Ok(false),
                changed => changed.map_err(|error| HoldFailure { dataset: dataset.id, error: error.to_string() }),
            }
        };
        let datasets = self.catalog.view().await?.datasets(Some(target)).await?;
        let results: Vec<_> = stream::iter(datasets).map(set).buffered(READS_AT_ONCE).collect().await;
        let tables = results.iter().filter(|result| matches!(result, Ok(true))).count() as u64;
        Ok(HoldReport { hold, tables, errors: results.into_iter().filter_map(Result::err).collect() })
    }
}
