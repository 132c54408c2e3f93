//! Stops a watcher's steps when it is told to stop, loses the dataset's lease, or finds that its settings have changed.

use std::convert::Infallible;
use std::sync::Arc;

use lake_catalog::{Dataset, LEASE_TIME};
use lake_engine::{Gate, async_trait};

use super::Watcher;
use super::source::Watched;
use crate::notices::Notice;

pub(super) struct WatchGate {
    pub(super) watcher: Arc<Watcher>,
    pub(super) watched: Arc<Watched>,
}

impl WatchGate {
    /// Keeps the lease during a step that takes longer than it lasts.
    pub(super) async fn keep_renewing(&self) -> Infallible {
        loop {
            tokio::time::sleep(LEASE_TIME / 4).await;
            if let Err(reason) = self.check().await {
                tracing::debug!(reason, "could not renew a lease");
            }
        }
    }
}

#[async_trait]
impl Gate for WatchGate {
    async fn check(&self) -> Result<(), String> {
        if self.watcher.stop.0.is_cancelled() {
            return Err(Notice::stop_requested().message);
        }
        let (Some((retention, maintainer)), Some(dataset)) = (&self.watcher.catalog, &self.watched.dataset) else {
            return Ok(());
        };
        let refusal = async {
            if !maintainer.claim(&dataset.id).await? {
                return Ok(Some(Notice::lease_lost()));
            }
            let now = retention.catalog.view().await?.dataset(&dataset.id).await?;
            // An erasure request and the brake each forbid a cleanup that was planned without them.
            let stops_cleanup = |of: &Dataset| of.sweep_state.has_active_erasures || of.sweep_state.braked;
            let has_changed = !now.has_the_settings_of(dataset) || stops_cleanup(&now) && !stops_cleanup(dataset);
            Ok::<_, lake_catalog::Error>(has_changed.then(Notice::settings_changed))
        };
        let refusal = refusal.await.inspect_err(|error| tracing::warn!(%error, "could not check a dataset's lease"));
        refusal.map_err(|error| error.to_string())?.map_or(Ok(()), |notice| Err(notice.message))
    }
}
