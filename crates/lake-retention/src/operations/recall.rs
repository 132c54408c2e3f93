use lake_catalog::DatasetId;
use lake_engine::{Capability, wall_clock};
use serde::Serialize;

use crate::notices::Notice;
use crate::plan::plan;
use crate::plan::table_policy::TablePolicy;
use crate::retention::provenance_of;
use crate::{Result, Retention};

/// What [`Retention::recall`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RecallReport {
    /// The dataset.
    pub dataset: DatasetId,
    /// Fragments that were copied back from a cold tier.
    pub fragments_recalled: u64,
    /// Their bytes.
    pub bytes_recalled: u64,
    /// Whether the next sweep would move data out again.
    pub moves_again: bool,
    /// What its operator should know, such as tags that still need the tier.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
}

impl Retention {
    /// Copies a dataset's data back from every cold tier. The cold files are deleted with the versions that name them.
    pub async fn recall(&self, id: &DatasetId) -> Result<RecallReport> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let mut table = self.open(&dataset).await?;
        let work = table.cold_tier().ok_or(Capability::ColdTier)?.recall(&provenance_of("recall")).await?;
        let policy = TablePolicy::for_dataset(&dataset, wall_clock(), None)?;
        let facts = table.facts(&policy.facts_options()).await.ok();
        let notices: Vec<_> = facts.iter().flat_map(|facts| facts.notices.clone()).map(Notice::from).collect();
        let report = RecallReport {
            dataset: dataset.id,
            fragments_recalled: work.parts_moved,
            bytes_recalled: work.bytes_moved,
            moves_again: facts.is_some_and(|facts| !plan(&facts, &policy, policy.now).moves.is_empty()),
            notices,
        };
        if work.parts_moved > 0 {
            self.audit("dataset.recalled", id, &report).await?;
            self.measure_again(id).await;
        }
        Ok(report)
    }
}
