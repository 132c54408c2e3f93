//! Limits how many tables a watcher works on at once, and lets its owner stop all of that work for a while.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, OwnedSemaphorePermit, RwLock, Semaphore};

/// Pauses a watcher. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Pause {
    requests: Arc<AtomicUsize>,
    /// Each turn holds it for reading.
    turns: Arc<RwLock<()>>,
}

/// The watcher goes on once this is dropped.
pub struct Paused {
    requests: Arc<AtomicUsize>,
    turns: Option<OwnedRwLockWriteGuard<()>>,
}

impl Pause {
    /// Returns once the watcher can commit and delete nothing more. A running step ends before its next commit.
    pub async fn begin(&self) -> Paused {
        self.requests.fetch_add(1, Ordering::SeqCst);
        let mut paused = Paused { requests: self.requests.clone(), turns: None };
        paused.turns = Some(self.turns.clone().write_owned().await);
        paused
    }

    pub(super) fn is_requested(&self) -> bool {
        self.requests.load(Ordering::SeqCst) > 0
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.requests.fetch_sub(1, Ordering::SeqCst);
    }
}

pub(super) struct Turns {
    jobs: Arc<Semaphore>,
    pub(super) pause: Pause,
}

/// The right to work on one table.
pub(super) struct Turn {
    jobs: Arc<Semaphore>,
    job: Mutex<Option<OwnedSemaphorePermit>>,
    _not_paused: OwnedRwLockReadGuard<()>,
}

impl Turns {
    pub(super) fn new(jobs: NonZeroUsize, pause: Pause) -> Self {
        Self { jobs: Arc::new(Semaphore::new(jobs.get().min(Semaphore::MAX_PERMITS))), pause }
    }

    pub(super) async fn next(&self) -> Arc<Turn> {
        loop {
            let _not_paused = self.pause.turns.clone().read_owned().await;
            let turn = Turn { jobs: self.jobs.clone(), job: Mutex::default(), _not_paused };
            turn.resume().await;
            if !self.pause.is_requested() {
                return Arc::new(turn);
            }
            tokio::task::yield_now().await;
        }
    }
}

impl Turn {
    /// Lets another table have this one's job, while this one only waits for its writers.
    pub(super) fn stand_by(&self) {
        self.job.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub(super) async fn resume(&self) {
        if self.job.lock().unwrap_or_else(PoisonError::into_inner).is_none() {
            let job = self.jobs.clone().acquire_owned().await.ok();
            *self.job.lock().unwrap_or_else(PoisonError::into_inner) = job;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_table_that_waits_for_its_writers_keeps_no_other_from_its_turn() {
        let turns = Turns::new(NonZeroUsize::MIN, Pause::default());
        let first = turns.next().await;
        assert!(turns.next().now_or_never().is_none());
        first.stand_by();
        assert!(turns.next().now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_pause_waits_for_the_running_turn_and_allows_no_other_until_it_ends() {
        let pause = Pause::default();
        let turns = Turns::new(NonZeroUsize::MAX, pause.clone());
        let (running, mut beginning) = (turns.next().await, Box::pin(pause.begin()));
        assert!((&mut beginning).now_or_never().is_none() && pause.is_requested());
        drop(running);
        let paused = beginning.await;
        assert!(turns.next().now_or_never().is_none());
        drop(paused);
        assert!(turns.next().now_or_never().is_some());
    }
}
