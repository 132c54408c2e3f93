//! Places and releases holds. Both change the catalog first and the tables' tags second, so a kill in between can
//! leave too much held, but never too little.

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, Hold, Target};
use lake_engine::Capability;
use serde::Serialize;

use crate::config::filters::{CheckedFilter, Unaffected};
use crate::notices::Notice;
use crate::plan::holds::tag_name;
use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention};

/// What [`Retention::add_hold`] or [`Retention::release_hold`] did.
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

/// What [`Retention::add_filtered_hold`] or [`Retention::release_filtered_hold`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FilteredHoldReport {
    /// The number by which the hold is released.
    pub id: u64,
    /// The hold.
    pub hold: Hold,
    /// The datasets of the environment to which an added hold does not apply.
    pub does_not_apply_to: Vec<Unaffected>,
    /// What the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
}

impl FilteredHoldReport {
    fn new(hold: Hold, CheckedFilter { unaffected, notices, .. }: CheckedFilter) -> Self {
        Self { id: hold.id.unwrap_or_default(), hold, does_not_apply_to: unaffected, notices }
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
        let (mut checked, mut change) = (self.check_filter(target, filter).await?, self.change().await?);
        checked.note_columns(&mut change, target).await?;
        let hold = change.add_filtered_hold(target, filter, reason).await?;
        change.commit().await?;
        self.catalog.wait_for_sweeps(target).await?;
        checked.notices.push(Notice::hold_is_in_this_catalog_only());
        Ok(FilteredHoldReport::new(hold, checked))
    }

    /// Ends one of the target's own holds with a filter.
    pub async fn release_filtered_hold(&self, target: &Target, id: u64) -> Result<FilteredHoldReport> {
        let mut change = self.change().await?;
        let hold = change.release_filtered_hold(target, id).await?;
        change.commit().await?;
        Ok(FilteredHoldReport::new(hold, CheckedFilter::default()))
    }

    /// Ends the target's own whole hold. It removes the hold's tag even if the catalog has no such hold.
    pub async fn release_hold(&self, target: &Target) -> Result<HoldReport> {
        let mut change = self.change().await?;
        let hold = change.release_hold(target).await?;
        change.commit().await?;
        self.set_tags(target, hold, false).await
    }

    /// Gives newly registered tables the tag of their environment's hold, which binds programs that have no catalog.
    /// Where that fails, the next sweep sets the tag.
    pub(crate) async fn tag_held_tables(&self, datasets: Vec<&Dataset>) {
        for dataset in datasets.into_iter().filter(|dataset| !dataset.holds.is_empty()) {
            let tag = async {
                let mut table = self.open(dataset).await?;
                Ok::<_, Error>(table.holds().ok_or(Capability::Holds)?.hold(tag_name(true)).await?)
            };
            if let Err(error) = tag.await {
                tracing::warn!(dataset = %dataset.id, %error, "could not tag the table as held");
            }
        }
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
