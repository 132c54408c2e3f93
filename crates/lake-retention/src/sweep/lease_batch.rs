//! The leases that a run has claimed. Sweeping an idle table costs less than taking its lease, so a run that meets many
//! idle tables in a row claims and releases their leases in batches.

use std::collections::VecDeque;
use std::time::Duration;

use lake_catalog::{Claim, DatasetId, Release, Result, Run};
use tokio::sync::Mutex;

/// A batch grows by one lease for every this many idle datasets in a row.
const IDLE_FOR_ONE_MORE: usize = 4;
const MAX_CLAIMS: usize = 64;
/// No other worker can take a dataset that waits in the batch behind a slow one. It waits for at most twice this long.
const MAX_WAIT: Duration = Duration::from_millis(500);

pub(super) struct LeaseBatch<'a> {
    run: &'a Run,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unstarted: VecDeque<Claim>,
    /// Finished with nothing to record, and not yet freed. After a kill, the only cost is to read them again.
    idle: Vec<(DatasetId, Release)>,
    idle_streak: usize,
    /// Whether a batch has been claimed since the last check by [`LeaseBatch::release_when_stalled`].
    has_claimed: bool,
}

impl<'a> LeaseBatch<'a> {
    pub(super) fn new(run: &'a Run) -> Self {
        Self { run, state: Mutex::default() }
    }

    pub(super) async fn next(&self) -> Result<Option<Claim>> {
        let mut state = self.state.lock().await;
        if state.unstarted.is_empty() {
            self.run.release_idle(&std::mem::take(&mut state.idle)).await?;
            state.unstarted =
                self.run.claim_up_to(MAX_CLAIMS.min(1 + state.idle_streak / IDLE_FOR_ONE_MORE)).await?.into();
            state.has_claimed = true;
        }
        Ok(state.unstarted.pop_front())
    }

    pub(super) async fn release(&self, id: DatasetId, release: Release) -> Result<()> {
        let mut state = self.state.lock().await;
        state.idle_streak = if release.is_idle() { state.idle_streak + 1 } else { 0 };
        if release.is_idle() && !state.unstarted.is_empty() {
            state.idle.push((id, release));
            return Ok(());
        }
        drop(state);
        self.run.release(&id, &release).await
    }

    /// Frees every lease that no job is working on.
    pub(super) async fn release_all(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        self.run.release_idle(&std::mem::take(&mut state.idle)).await?;
        while let Some(id) = state.unstarted.front().map(|claim| claim.dataset.id.clone()) {
            self.run.release(&id, &Release::default()).await?;
            state.unstarted.pop_front();
        }
        Ok(())
    }

    /// Frees the waiting leases whenever the run has claimed no new batch for [`MAX_WAIT`].
    pub(super) async fn release_when_stalled(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(MAX_WAIT).await;
            let has_claimed = std::mem::take(&mut self.state.lock().await.has_claimed);
            if !has_claimed && let Err(error) = self.release_all().await {
                tracing::warn!(%error, "could not free some leases, which end with the run");
            }
        }
    }
}
