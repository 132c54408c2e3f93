//! Places and releases holds. Both change the catalog first and the tables' tags second, so a kill in between can
//! leave too much held, but never too little.

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, Hold, Target};
use lake_engine::{Capability, FactsOptions, Table};
use serde::Serialize;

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
        self.require(Capability::Holds)?;
        let mut change = self.change().await?;
        let hold = change.add_hold(target, reason).await?;
        change.commit().await?;
        self.set_tags(target, Some(hold), true).await
    }

    /// Ends the target's own hold. It removes the hold's tag even if the catalog has no such hold.
    pub async fn release_hold(&self, target: &Target) -> Result<HoldReport> {
        let mut change = self.change().await?;
        let hold = change.release_hold(target).await?;
        change.commit().await?;
        self.set_tags(target, hold, false).await
    }

    async fn set_tags(&self, target: &Target, hold: Option<Hold>, held: bool) -> Result<HoldReport> {
        self.catalog.wait_for_sweeps(target).await?;
        let name = tag_name(matches!(target, Target::Environment(_)));
        let set = |dataset: Dataset| async move {
            let change = async {
                let mut table = self.open(&dataset).await?;
                Ok(if held { table.hold(name).await.map(|()| true)? } else { release(table.as_mut(), name).await? })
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

/// An engine with no holds has no tag to remove. If its facts show one all the same, the error stands.
async fn release(table: &mut dyn Table, name: &str) -> lake_engine::Result<bool> {
    match table.release(name).await {
        Err(lake_engine::Error::Unsupported { .. }) if !table.facts(&FactsOptions::default()).await?.is_held() => {
            Ok(false)
        }
        released => released,
    }
}
