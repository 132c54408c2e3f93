//! Tells the engine when a watcher's steps may commit. It adds that, and the watcher's pause, to each pass's gate.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use lake_catalog::LEASE_TIME;
use lake_engine::internal::executor::{Executor, Observer, OnFailure, Outcome, Step, Steps};
use lake_engine::{Error, Gate, Table, Timing, Work, async_trait};

use super::turns::{Pause, Turn};
use crate::gate::StepGate;
use crate::notices::Notice;
use crate::retention::provenance_of;

/// A table stays open from one pass to the next, and keeps the gate that it was opened with. Between passes that is closed.
#[derive(Default)]
pub(super) struct TimedGate(Mutex<Option<Current>>);

pub(super) struct Current {
    pub(super) gate: Arc<StepGate>,
    pub(super) pause: Pause,
    pub(super) turn: Weak<Turn>,
    /// That of the first commit.
    pub(super) timing: Timing,
    pub(super) commits: u64,
}

impl TimedGate {
    fn current(&self) -> MutexGuard<'_, Option<Current>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the steps of one pass. It also returns how many commits they made.
    pub(super) async fn run(
        self: &Arc<Self>,
        pass: Current,
        table: &mut dyn Table,
        steps: &Steps<'_>,
    ) -> (Outcome, u64) {
        *self.current() = Some(pass);
        let (provenance, on_failure) = (provenance_of("maintain"), OnFailure::Continue);
        let executor = Executor { provenance, on_failure, gate: Some(self.clone()), observer: Some(&**self) };
        let outcome = tokio::select! {
            outcome = executor.run(table, steps) => outcome,
            never = self.keep_renewing() => match never {},
        };
        (outcome, self.current().take().map_or(0, |pass| pass.commits))
    }

    /// Keeps the lease during a step that takes longer than it lasts.
    async fn keep_renewing(&self) -> Infallible {
        loop {
            tokio::time::sleep(LEASE_TIME / 4).await;
            if let Err(reason) = self.check().await {
                tracing::debug!(reason, "could not renew a lease");
            }
        }
    }
}

#[async_trait]
impl Gate for TimedGate {
    async fn check(&self) -> Result<(), String> {
        let gate = self.current().as_ref().filter(|pass| !pass.pause.is_requested()).map(|pass| pass.gate.clone());
        gate.ok_or_else(|| Notice::stop_requested().message)?.check().await
    }

    fn ready_to_commit(&self) -> Timing {
        match &*self.current() {
            None => Timing::AtOnce,
            Some(Current { timing: Timing::AsSnapshot(first), commits, .. }) => Timing::AsSnapshot(first + commits),
            Some(Current { timing, turn, .. }) => {
                turn.upgrade().iter().for_each(|turn| turn.stand_by());
                *timing
            }
        }
    }

    fn committed(&self) {
        self.current().iter_mut().for_each(|pass| pass.commits += 1);
    }
}

#[async_trait]
impl Observer for TimedGate {
    async fn step_ended(&self, _: Step<'_>, _: Option<&Error>, _: Work) {
        let turn = self.current().as_ref().and_then(|pass| pass.turn.upgrade());
        if let Some(turn) = turn {
            turn.resume().await;
        }
    }
}
