//! The health of a table's vector indices, for `explain` and a deep `verify`.

use std::fmt;

use lake_catalog::DatasetId;
use lake_engine::Table;
use serde::Serialize;

use crate::{Result, Retention, format};

/// A recall needs a search of every vector, for which `explain` waits only in a table of moderate size.
const EXPLAINED_BYTES: u64 = 256 << 20;

/// How well a vector index suits the rows that its table has now.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct IndexReport {
    /// The dataset, or the name of a table that is none.
    pub dataset: String,
    /// The index's name.
    pub index: String,
    /// The share of the 10 true nearest rows that a search finds, on a sample. None if it was not measured.
    pub recall: Option<f64>,
    /// Its partitions.
    pub partitions: u64,
    /// How many times as many rows a search reads as it would if all partitions had one size.
    pub imbalance: f64,
    /// The share of the rows that are known to have come after its training.
    pub newer_share: f64,
}

impl fmt::Display for IndexReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.recall {
            Some(recall) => write!(f, "`{}` has a recall of {recall:.2}", self.index)?,
            None => write!(f, "`{}` has no recall measured here", self.index)?,
        }
        let (partitions, percent) = (format::count(self.partitions, "partition"), (100.0 * self.newer_share).floor());
        write!(
            f,
            ", {partitions} with an imbalance of {:.1}, and at least {percent}% of its rows came after its training",
            self.imbalance
        )
    }
}

pub(super) async fn index_reports(name: &str, table: &mut dyn Table, max_bytes: u64) -> Result<Vec<IndexReport>> {
    let Some(table) = table.inspection() else { return Ok(Vec::new()) };
    let report = |health: lake_engine::IndexHealth| IndexReport {
        dataset: name.to_owned(),
        index: health.name,
        recall: health.recall,
        partitions: health.partitions,
        imbalance: health.imbalance,
        newer_share: health.newer_share,
    };
    Ok(table.index_health(max_bytes).await?.into_iter().map(report).collect())
}

impl Retention {
    /// The health of a dataset's vector indices. A large one's recall is left to a deep [`Retention::verify`].
    pub async fn index_health(&self, id: &DatasetId) -> Result<Vec<IndexReport>> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        index_reports(&id.to_string(), self.open(&dataset).await?.as_mut(), EXPLAINED_BYTES).await
    }
}
