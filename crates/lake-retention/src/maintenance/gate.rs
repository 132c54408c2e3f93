//! Stops a watcher's steps when it is told to stop or pause, loses the dataset's lease, or finds that its settings have
//! changed. It also tells the engine when they may commit.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use lake_catalog::{Dataset, LEASE_TIME};
use lake_engine::executor::{Observer, Step};
use lake_engine::{Error, Gate, Timing, Work, async_trait};

use super::Watcher;
use super::source::Watched;
use super::turns::Turn;
use crate::notices::Notice;

pub(super) struct WatchGate {
    pub(super) watcher: Arc<Watcher>,
    pub(super) watched: Arc<Watched>,
    /// The open table keeps its gate, and must not keep the turn with it.
    pub(super) turn: Weak<Turn>,
    /// That of the first commit.
    pub(super) timing: Timing,
    pub(super) commits: AtomicU64,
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
        if self.watcher.stop.0.is_cancelled() || self.watcher.turns.pause.is_requested() {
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

    fn ready_to_commit(&self) -> Timing {
        match self.timing {
            Timing::AsSnapshot(first) => Timing::AsSnapshot(first + self.commits.load(Ordering::Relaxed)),
            timing => {
                self.turn.upgrade().iter().for_each(|turn| turn.stand_by());
                timing
            }
        }
    }

    fn committed(&self) {
        self.commits.fetch_add(1, Ordering::Relaxed);
    }
}

#[async_trait]
impl Observer for WatchGate {
    async fn step_ended(&self, _: Step<'_>, _: Option<&Error>, _: Work) {
        if let Some(turn) = self.turn.upgrade() {
            turn.resume().await;
        }
    }
}
