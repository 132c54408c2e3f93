use lake_catalog::DatasetId;
use lake_engine::Capability;
use serde_json::json;

use crate::retention::provenance_of;
use crate::{Result, Retention};

impl Retention {
    /// Makes a table that was renamed or restored the owner of its cold files again.
    ///
    /// Returns false, and changes nothing, if the ownership was not in doubt.
    pub async fn adopt(&self, id: &DatasetId) -> Result<bool> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let adopted =
            self.open(&dataset).await?.cold_tier().ok_or(Capability::ColdTier)?.adopt(&provenance_of("adopt")).await?;
        if adopted {
            self.audit("dataset.adopted", id, json!({ "uri": dataset.registration.uri })).await?;
        }
        Ok(adopted)
    }
}
