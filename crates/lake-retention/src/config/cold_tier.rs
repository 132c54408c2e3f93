//! Setting a cold tier, and leaving one.

use futures::{StreamExt, TryStreamExt, stream};
use lake_catalog::{Change, Dataset, DatasetId, EnvName, Target};
use lake_engine::{FactsOptions, Location, Provenance, wall_clock};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::retention::READS_AT_ONCE;
use crate::{Edit, Error, Result, Retention};

pub(crate) const CONSEQUENCES: [&str; 3] = [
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
    /// Its tier before. What is there stays there, and is still deleted as it expires.
    pub previous: Option<String>,
    /// Whether they differ.
    pub changed: bool,
}

impl Edit for SetColdTier {
    type Report = ColdTierReport;

    fn environment(&self) -> &EnvName {
        &self.environment
    }

    fn cold_tier(&self) -> Option<&Location> {
        self.tier.as_ref()
    }

    async fn write(&self, change: &mut Change) -> Result<ColdTierReport> {
        let previous = change.environment(&self.environment).await?.cold_tier;
        let cold_tier = self.tier.as_ref().map(Location::to_string);
        let changed = change.set_cold_tier(&self.environment, cold_tier.as_deref()).await?;
        Ok(ColdTierReport { environment: self.environment.clone(), cold_tier, previous, changed })
    }
}

/// What [`Retention::recall`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RecallReport {
    /// The dataset.
    pub dataset: DatasetId,
    /// Fragments that came home.
    pub fragments_recalled: u64,
    /// Their bytes.
    pub bytes_recalled: u64,
    /// Whether the next sweep would move data out again.
    pub moves_again: bool,
    /// What its operator should know, such as tags that still need the tier.
    pub warnings: Vec<String>,
}

impl Retention {
    /// Checks that `uri` is outside any table. Applying the edit writes, reads and deletes a file there. `None` clears it.
    pub async fn cold_tier(&self, environment: EnvName, uri: Option<&str>) -> Result<SetColdTier> {
        self.catalog.view().await?.environment(&environment).await?.ensure_changeable()?;
        let Some(uri) = uri else { return Ok(SetColdTier { environment, tier: None }) };
        let tier = self.engine.locate_tier(uri).await?;
        Ok(SetColdTier { environment, tier: Some(tier) })
    }

    /// Brings a dataset's data home from every cold tier. The cold copies go with the versions that name them.
    pub async fn recall(&self, id: &DatasetId) -> Result<RecallReport> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let mut table = self.open(&dataset).await?;
        let work = table.recall(&provenance("recall")).await?;
        let rules = crate::Rules::for_dataset(&dataset, wall_clock(), None)?;
        let facts = table.facts(&rules.facts_options()).await;
        let report = RecallReport {
            dataset: dataset.id,
            fragments_recalled: work.parts_moved,
            bytes_recalled: work.bytes_moved,
            moves_again: facts.as_ref().is_ok_and(|facts| !crate::plan(facts, &rules, rules.now).moves.is_empty()),
            warnings: facts.map(|facts| facts.warnings).unwrap_or_default(),
        };
        if work.parts_moved > 0 {
            self.record("dataset.recalled", id, &report).await?;
        }
        Ok(report)
    }

    /// Has a table that was renamed or restored own its cold files again. False if there was no doubt that it does.
    pub async fn adopt(&self, id: &DatasetId) -> Result<bool> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let adopted = self.open(&dataset).await?.adopt(&provenance("adopt")).await?;
        if adopted {
            self.record("dataset.adopted", id, json!({ "uri": dataset.registration.uri })).await?;
        }
        Ok(adopted)
    }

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

fn provenance(command: &str) -> Provenance {
    Provenance::new(format!("{command}-{}", wall_clock().format("%Y%m%dT%H%M%SZ")), None)
}
