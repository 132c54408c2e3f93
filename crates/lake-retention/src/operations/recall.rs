use lake_catalog::DatasetId;
use lake_engine::wall_clock;
use serde::Serialize;

use crate::notices::{Notice, messages};
use crate::plan::plan;
use crate::plan::rules::Rules;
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
    pub warnings: Vec<String>,
    /// The same warnings, each with its kind.
    pub notices: Vec<Notice>,
}

impl Retention {
    /// Copies a dataset's data back from every cold tier. The cold files are deleted with the versions that name them.
    pub async fn recall(&self, id: &DatasetId) -> Result<RecallReport> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let mut table = self.open(&dataset).await?;
        let work = table.recall(&provenance_of("recall")).await?;
        let rules = Rules::for_dataset(&dataset, wall_clock(), None)?;
        let facts = table.facts(&rules.facts_options()).await.ok();
        let notices: Vec<_> = facts.iter().flat_map(|facts| facts.notices()).map(Notice::from).collect();
        let report = RecallReport {
            dataset: dataset.id,
            fragments_recalled: work.parts_moved,
            bytes_recalled: work.bytes_moved,
            moves_again: facts.is_some_and(|facts| !plan(&facts, &rules, rules.now).moves.is_empty()),
            warnings: messages(&notices),
            notices,
        };
        if work.parts_moved > 0 {
            self.audit("dataset.recalled", id, &report).await?;
            self.measure_again(id).await;
        }
        Ok(report)
    }
}
