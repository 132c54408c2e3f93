//! Stops the steps of a sweep, a command or a maintainer once their plan is out of date. The executor checks before each
//! step, and the engine before each commit and deletion.

use std::sync::{Arc, Mutex, PoisonError};

use lake_catalog::{Catalog, Dataset, Maintainer, Run};
use lake_engine::internal::executor::Executor;
use lake_engine::{Gate, Provenance, Table, async_trait};
use tokio_util::sync::CancellationToken;

use crate::notices::Notice;
use crate::{Result, Retention};

/// What entitles the caller to work on a dataset.
pub(crate) enum Lease {
    /// A command needs none.
    None,
    Sweep(Arc<Run>),
    Maintainer(Maintainer),
}

/// Why the gate has refused a step. The engine hands back only a message.
#[derive(Clone)]
pub(crate) struct Refusal {
    pub(crate) notice: Notice,
    /// The catalog's error, if it could not be asked.
    pub(crate) error: Option<String>,
}

pub(crate) struct StepGate {
    stop: CancellationToken,
    /// The dataset as the plan saw it. A table that is in no catalog has none.
    planned_for: Option<(Catalog, Dataset, Lease)>,
    refusal: Mutex<Option<Refusal>>,
}

impl StepGate {
    pub(crate) fn new(stop: CancellationToken, planned_for: Option<(Catalog, Dataset, Lease)>) -> Arc<Self> {
        Arc::new(Self { stop, planned_for, refusal: Mutex::default() })
    }

    pub(crate) fn last_refusal(&self) -> Option<Refusal> {
        self.refusal.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn objection(&self) -> lake_catalog::Result<Option<Notice>> {
        if self.stop.is_cancelled() {
            return Ok(Some(Notice::stop_requested()));
        }
        let Some((catalog, planned_for, lease)) = &self.planned_for else { return Ok(None) };
        let current = match lease {
            Lease::Sweep(run) => run.held(&planned_for.id).await?,
            Lease::Maintainer(maintainer) if !maintainer.claim(&planned_for.id).await? => None,
            Lease::Maintainer(_) | Lease::None => Some(catalog.view().await?.dataset(&planned_for.id).await?),
        };
        let Some(current) = current else { return Ok(Some(Notice::lease_lost())) };
        // An erasure request and the brake each forbid a maintainer's cleanup that was planned without them.
        let stops_cleanup = |of: &Dataset| of.sweep_state.has_active_erasures || of.sweep_state.braked;
        let is_outranked =
            matches!(lease, Lease::Maintainer(_)) && stops_cleanup(&current) && !stops_cleanup(planned_for);
        Ok((is_outranked || !current.has_the_settings_of(planned_for)).then(Notice::settings_changed))
    }
}

#[async_trait]
impl Gate for StepGate {
    async fn check(&self) -> Result<(), String> {
        let refusal = match self.objection().await {
            Ok(None) => return Ok(()),
            Ok(Some(notice)) => Refusal { notice, error: None },
            Err(error) => {
                tracing::warn!(%error, "could not check a dataset's lease and settings");
                Refusal { notice: Notice::lease_unchecked(), error: Some(error.to_string()) }
            }
        };
        let message = refusal.error.clone().unwrap_or_else(|| refusal.notice.to_string());
        *self.refusal.lock().unwrap_or_else(PoisonError::into_inner) = Some(refusal);
        Err(message)
    }
}

impl Retention {
    /// Opens a table for the steps of a command, with the executor that runs them.
    pub(crate) async fn open_for_steps(
        &self,
        dataset: &Dataset,
        provenance: Provenance,
    ) -> Result<(Box<dyn Table>, Executor<'static>)> {
        let gate = StepGate::new(CancellationToken::new(), Some((self.catalog.clone(), dataset.clone(), Lease::None)));
        self.reload_stores_for(dataset).await?;
        let table = self.open_with(dataset, self.cache_of(dataset).await?, Some(gate.clone())).await?;
        Ok((table, Executor { provenance, gate: Some(gate), ..Executor::default() }))
    }
}
