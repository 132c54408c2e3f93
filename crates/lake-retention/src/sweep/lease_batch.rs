//! The leases that a run has in hand. An idle table costs less than its lease does, so a row of them is taken in bulk.

use std::collections::VecDeque;
use std::time::Duration;

use lake_catalog::{Claim, DatasetId, Release, Result, Run};
use tokio::sync::Mutex;

/// Each this many idle datasets in a row add one to a claim.
const IDLE_FOR_ONE_MORE: usize = 4;
const MAX_CLAIMS: usize = 64;
/// A dataset waits in hand behind a slow one, where no other worker can take it, for at most twice this.
const MAX_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Hand<'a> {
    run: &'a Run,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unstarted: VecDeque<Claim>,
    /// Finished with nothing to record, and not yet freed. After a kill they are only looked at again.
    idle: Vec<(DatasetId, Release)>,
    streak: usize,
    /// Whether it has claimed since the last look of [`Hand::keep_emptying`].
    is_moving: bool,
}

impl<'a> Hand<'a> {
    pub(crate) fn new(run: &'a Run) -> Self {
        Self { run, state: Mutex::default() }
    }

    pub(crate) async fn next(&self) -> Result<Option<Claim>> {
        let mut state = self.state.lock().await;
        if state.unstarted.is_empty() {
            self.run.release_idle(&std::mem::take(&mut state.idle)).await?;
            state.unstarted = self.run.claim_up_to(MAX_CLAIMS.min(1 + state.streak / IDLE_FOR_ONE_MORE)).await?.into();
            state.is_moving = true;
        }
        Ok(state.unstarted.pop_front())
    }

    pub(crate) async fn release(&self, id: DatasetId, release: Release) -> Result<()> {
        let mut state = self.state.lock().await;
        state.streak = if release.is_idle() { state.streak + 1 } else { 0 };
        if release.is_idle() && !state.unstarted.is_empty() {
            state.idle.push((id, release));
            return Ok(());
        }
        drop(state);
        self.run.release(&id, &release).await
    }

    /// Frees every lease that no job is at work on.
    pub(crate) async fn empty(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        self.run.release_idle(&std::mem::take(&mut state.idle)).await?;
        while let Some(id) = state.unstarted.front().map(|claim| claim.dataset.id.clone()) {
            self.run.release(&id, &Release::default()).await?;
            state.unstarted.pop_front();
        }
        Ok(())
    }

    pub(crate) async fn keep_emptying(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(MAX_WAIT).await;
            let is_moving = std::mem::take(&mut self.state.lock().await.is_moving);
            if !is_moving && let Err(error) = self.empty().await {
                tracing::warn!(%error, "could not free some leases, which end with the run");
            }
        }
    }
}
