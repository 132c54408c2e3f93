//! Stops a dataset's sweep once its plan is out of date. The executor checks before each step, and the engine before
//! each commit and deletion.

use std::sync::PoisonError;

use lake_engine::{Gate, async_trait};

use super::dataset::DatasetSweep;
use crate::notices::Notice;

#[async_trait]
impl Gate for DatasetSweep {
    async fn check(&self) -> Result<(), String> {
        let refusal = match &self.worker.run {
            None => return Err("a dry run writes nothing".to_owned()),
            Some(_) if self.worker.is_stopping() => Notice::stop_requested(),
            Some(run) => match run.held(&self.dataset.id).await {
                Ok(Some(dataset)) if dataset.has_the_settings_of(&self.dataset) => return Ok(()),
                Ok(Some(_)) => Notice::settings_changed(),
                Ok(None) => Notice::lease_lost(),
                Err(error) => {
                    self.report().fail(error);
                    Notice::lease_unchecked()
                }
            },
        };
        Err(self.refusal.lock().unwrap_or_else(PoisonError::into_inner).insert(refusal).to_string())
    }
}
