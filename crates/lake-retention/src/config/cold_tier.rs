//! Sets or clears an environment's cold tier, and keeps its cold data from being abandoned.

use futures::{StreamExt, TryStreamExt, stream};
use lake_catalog::{Change, Dataset, EnvName, Target};
use lake_engine::{Capability, FactsOptions, Location};
use serde::Serialize;
use utoipa::ToSchema;

use super::consent::Edit;
use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention};

/// What the operator is told before a cold tier is set.
pub(super) const CONSEQUENCES: [&str; 3] = [
    "Every reader and writer of the tables needs access to the tier, under this same URI.",
    "A copy of a table's directory is no longer a whole backup.",
    "Very old Lance clients can no longer open a table, even after a recall.",
];

/// Sets or clears an environment's cold tier. Made by [`Retention::cold_tier`].
#[derive(Clone, Debug)]
pub struct SetColdTier {
    environment: EnvName,
    tier: Option<Location>,
}

/// What [`SetColdTier`] did.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct ColdTierReport {
    /// The environment.
    pub environment: EnvName,
    /// Its tier now.
    pub cold_tier: Option<String>,
    /// Its tier before. Data in that tier stays there, and is still deleted as it expires.
    pub previous: Option<String>,
    /// Whether the tier changed.
    pub changed: bool,
}

impl Edit for SetColdTier {
    type Report = ColdTierReport;

    fn environments(&self) -> Vec<&EnvName> {
        vec![&self.environment]
    }

    fn cold_tiers(&self) -> Vec<(&EnvName, &Location)> {
        self.tier.iter().map(|tier| (&self.environment, tier)).collect()
    }

    async fn write(&self, change: &mut Change) -> Result<ColdTierReport> {
        let previous = change.environment(&self.environment).await?.cold_tier;
        let cold_tier = self.tier.as_ref().map(Location::to_string);
        let changed = change.set_cold_tier(&self.environment, cold_tier.as_deref()).await?;
        Ok(ColdTierReport { environment: self.environment.clone(), cold_tier, previous, changed })
    }
}

impl Retention {
    /// Checks that `uri` is outside any table. Applying the edit writes, reads and deletes a file there. `None` clears it.
    pub async fn cold_tier(&self, environment: EnvName, uri: Option<&str>) -> Result<SetColdTier> {
        self.catalog.view().await?.environment(&environment).await?.ensure_changeable()?;
        let Some(uri) = uri else { return Ok(SetColdTier { environment, tier: None }) };
        let tier = self.engine.cold_tiers().ok_or(Capability::ColdTier)?.locate_tier(uri).await?;
        Ok(SetColdTier { environment, tier: Some(tier) })
    }

    /// Fails if a dataset cannot find its cold files. The tier's disk is then most likely not mounted, and creating its
    /// directory again would let sweeps move data to the wrong disk.
    pub(super) async fn refuse_missing_cold_data(&self, environment: &EnvName) -> Result<()> {
        let datasets = self.catalog.view().await?.datasets(Some(&Target::Environment(environment.clone()))).await?;
        let check = |dataset: Dataset| async move {
            let facts = async { Ok::<_, Error>(self.open(&dataset).await?.facts(&FactsOptions::default()).await?) };
            match facts.await.ok().and_then(|facts| facts.unread_parts) {
                Some(reason) => Err(lake_engine::Error::Refused { location: dataset.id.to_string(), reason }.into()),
                None => Ok(()),
            }
        };
        stream::iter(datasets).map(check).buffered(READS_AT_ONCE).try_collect().await
    }

    /// Fails if a dataset in scope has data in a cold tier, which nothing would delete once the dataset is unregistered.
    pub(crate) async fn refuse_cold_data(&self, scope: &Target) -> Result<()> {
        let datasets = self.catalog.view().await?.datasets(Some(scope)).await?;
        let check = |dataset: Dataset| async move {
            let facts = async { Ok(self.open(&dataset).await?.facts(&FactsOptions::default()).await?) };
            let reason = match facts.await {
                Ok(facts) if facts.total(|part| part.cold_bytes) > 0 => {
                    "has data in a cold tier, which nothing would delete".to_owned()
                }
                Ok(facts) if facts.needs_cold_tier => {
                    "has data in a cold tier for its tags, branches or managed blobs".to_owned()
                }
                // A table that is gone has nothing to recall.
                Err(Error::Engine {
                    source: lake_engine::Error::NotFound { .. } | lake_engine::Error::NotATable { .. },
                }) => return Ok(()),
                Err(error) if dataset.cold_tier.is_some() => {
                    format!("may have data in a cold tier, and cannot be read: {error}")
                }
                _ => return Ok(()),
            };
            Err(Error::HasColdData { dataset: dataset.id, reason })
        };
        stream::iter(datasets).map(check).buffered(READS_AT_ONCE).try_collect().await
    }
}
