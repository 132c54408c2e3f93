//! When a plan stops being good. The sweep asks before each step, and the engine before each commit and deletion.

use lake_engine::{Gate, async_trait};

use crate::sweep::dataset::Visit;

pub(crate) const TOLD_TO_STOP: &str = "the sweep was told to stop, so the rest is left to another";

#[async_trait]
impl Gate for Visit {
    async fn check(&self) -> Result<(), String> {
        let reason = match &self.worker.run {
            None => "a dry run writes nothing",
            Some(_) if self.worker.is_stopping() => TOLD_TO_STOP,
            Some(run) => match run.held(&self.dataset.id).await {
                Ok(Some(dataset)) if dataset.has_the_settings_of(&self.dataset) => return Ok(()),
                Ok(Some(_)) => "its settings or its holds changed during the sweep, so the rest is left to the next",
                Ok(None) => "it was unregistered or taken over by another sweep, so the rest is left undone",
                Err(error) => {
                    self.report().fail(error);
                    "its lease could not be checked, so the rest is left undone"
                }
            },
        };
        Err(reason.to_owned())
    }
}
