//! Stops a command once its dataset's settings are not those that it was planned for, such as after a new hold.

use std::sync::Arc;

use lake_catalog::Dataset;
use lake_engine::executor::Executor;
use lake_engine::{Gate, Provenance, async_trait};

use crate::Retention;
use crate::notices::Notice;

struct SettingsGate {
    retention: Retention,
    planned_for: Dataset,
}

#[async_trait]
impl Gate for SettingsGate {
    async fn check(&self) -> Result<(), String> {
        let current = async { self.retention.catalog.view().await?.dataset(&self.planned_for.id).await };
        match current.await.map_err(|error| error.to_string())?.has_the_settings_of(&self.planned_for) {
            true => Ok(()),
            false => Err(Notice::settings_changed().message),
        }
    }
}

impl Retention {
    /// Runs the steps of a command, which has no lease to check.
    pub(crate) fn executor_for(&self, planned_for: &Dataset, provenance: Provenance) -> Executor<'static> {
        let gate = SettingsGate { retention: self.clone(), planned_for: planned_for.clone() };
        Executor { provenance, gate: Some(Arc::new(gate)), ..Executor::default() }
    }
}
