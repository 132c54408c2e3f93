//! The checks of [`OpenOptions::gate`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;

use super::step::Step;
use super::suite::{Suite, facts, rows};
use super::undo::expired_run;
use crate::{Capability, FactsOptions, Gate, Group, Location, OpenOptions, Result, Table};

const REASON: &str = "the conformance suite has closed the gate";

/// A gate that starts closed.
#[derive(Default)]
struct Switch {
    is_open: AtomicBool,
}

#[async_trait]
impl Gate for Switch {
    async fn check(&self) -> Result<(), String> {
        if self.is_open.load(Ordering::Relaxed) { Ok(()) } else { Err(REASON.to_owned()) }
    }
}

async fn stored_bytes(table: &mut dyn Table) -> Result<u64> {
    Ok(table.facts(&FactsOptions { usage: true, ..FactsOptions::default() }).await?.stored_bytes)
}

impl Suite<'_> {
    async fn open_behind(&self, gate: Arc<Switch>, location: &Location) -> Result<Box<dyn Table>> {
        self.engine.open_with(location, OpenOptions { gate: Some(gate), ..OpenOptions::default() }).await
    }

    /// Whether a closed gate stops an expiry.
    pub(super) async fn checks_gates(&self) -> Result<bool> {
        let (location, _) = self.table("gate", &[rows(0..8)]).await?;
        Ok(Step::Expire(5).run(self.open_behind(Arc::default(), &location).await?.as_mut()).await.is_err())
    }

    pub(super) async fn check_gate(&self) -> Result<()> {
        self.the_core_steps_ask_the_gate().await?;
        if self.has(Capability::Undo).await? {
            let (location, mut table) = self.table("gate_undo", &[rows(0..8)]).await?;
            let run = expired_run(table.as_mut(), 5).await?;
            self.each_step_asks(&location, &[Step::Undo(run)]).await?;
        }
        if self.has(Capability::Erasure).await? {
            let (location, _) = self.table("gate_erasure", &[rows(0..8)]).await?;
            self.each_step_asks(&location, &[Step::Expire(5), Step::Scrub, Step::CleanUp]).await?;
        }
        if self.has(Capability::Forget).await? {
            let (location, _) = self.table("gate_forget", &[rows(0..3)]).await?;
            self.each_step_asks(&location, &[Step::Forget(1)]).await?;
        }
        if self.has(Capability::ColdTier).await? {
            self.the_steps_of_a_cold_tier_ask_the_gate().await?;
        }
        Ok(())
    }

    async fn the_core_steps_ask_the_gate(&self) -> Result<()> {
        let (location, mut table) = self.table("gate", &[rows(3..8), rows(8..10)]).await?;
        let compact = Step::Compact(vec![Group::of(&facts(table.as_mut()).await?.parts)]);
        self.fixture.index(&location).await?;
        self.outlast_version_count(&location).await?;
        self.each_step_asks(&location, &[Step::Expire(5), compact, Step::RefreshIndices, Step::CleanUp]).await
    }

    async fn the_steps_of_a_cold_tier_ask_the_gate(&self) -> Result<()> {
        let (location, mut table) = self.table("gate_cold", &[rows(0..8)]).await?;
        let part = facts(table.as_mut()).await?.parts[0].id;
        self.each_step_asks(&location, &[Step::Move(vec![part], self.tier().await?)]).await?;
        // A sweep ends with these two steps, and an engine may need them to record that the move is over.
        Step::CleanUp.run(table.as_mut()).await?;
        table.reconcile().await?;
        self.each_step_asks(&location, &[Step::Recall]).await?;

        self.outlast_version_count(&location).await?;
        Step::CleanUp.run(table.as_mut()).await?;
        // An engine whose cleanup deletes cold files leaves nothing for `reconcile` to ask about.
        if facts(table.as_mut()).await?.stored_cold_bytes > 0 {
            self.each_step_asks(&location, &[Step::Reconcile]).await?;
        }
        Ok(())
    }

    /// Runs each step with the gate closed and then with it open. The second shows that the first had work to stop.
    async fn each_step_asks(&self, location: &Location, steps: &[Step]) -> Result<()> {
        let gate = Arc::new(Switch::default());
        let mut table = self.open_behind(gate.clone(), location).await?;
        for step in steps {
            gate.is_open.store(false, Ordering::Relaxed);
            let (name, old_bytes) = (step.name(), stored_bytes(table.as_mut()).await?);
            let reason = self.assert_stopped(location, table.as_mut(), step, "a closed gate").await?;
            assert!(reason.contains(REASON), "{name} must pass on the gate's reason, but it gave `{reason}`");
            let new_bytes = stored_bytes(table.as_mut()).await?;
            assert!(new_bytes >= old_bytes, "{name} must delete no file when a closed gate stops it");

            gate.is_open.store(true, Ordering::Relaxed);
            assert!(step.run(table.as_mut()).await?, "{name} must do its work once the gate is open");
        }
        Ok(())
    }
}
