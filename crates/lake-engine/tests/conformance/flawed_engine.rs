//! The in-memory engine with one flaw.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::testing::MemoryEngine;
use lake_engine::{
    Cache, Capability, Changes, Column, Discovered, Expired, Expiry, Facts, FactsOptions, Gate, Group, Inspection,
    Location, PartId, Provenance, Result, RowFilter, RowRules, Selector, Share, Support, Table, TableEngine, Timestamp,
    Traces, Work, async_trait,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    None,
    /// It answers No for a capability that it has.
    Denies(Capability),
    DiscoversKnownTables,
    ExpiresAtTheCutoff,
    CleansUpWithoutGrace,
    TakesAnyTier,
    MovesNothing,
    RecallsNothing,
    AdoptsNothing,
    ReconcilesNothing,
    ExpiresWhileHeld,
    ScrubsWhileHeld,
    MovesItsHold,
    ListsTheOldestRunFirst,
    OnlyCountsTheRowsToUndo,
    CountsAnUndoTwice,
    ErasesByTheVersionCount,
    ErasesWithoutGrace,
    ReportsNoRemains,
    FindsNoFault,
    FindsNoOrphan,
    IgnoresTheGate,
    CleansUpWithoutTheGate,
    ScrubsWithoutTheGate,
    SeesNoChange,
    FindsNoTrace,
    UndoesForgottenRows,
    IgnoresRowHolds,
    IgnoresOwnExpiry,
    IgnoresTheCap,
}

pub(crate) struct FlawedEngine {
    pub(crate) inner: MemoryEngine,
    pub(crate) flaw: Flaw,
}

#[async_trait]
impl TableEngine for FlawedEngine {
    fn supports(&self, capability: Capability) -> Support {
        if self.flaw == Flaw::Denies(capability) { Support::No } else { self.inner.supports(capability) }
    }

    async fn locate(&self, uri: &str) -> Result<Location> {
        self.inner.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.inner.discover(root).await
    }

    async fn discover_new(&self, root: &Location, known: &HashSet<String>) -> Result<Vec<Discovered>> {
        match self.flaw {
            Flaw::DiscoversKnownTables => self.inner.discover(root).await,
            _ => self.inner.discover_new(root, known).await,
        }
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        let (inner, ungated) = (self.inner.open(location, cache).await?, self.inner.open(location, None).await?);
        Ok(Box::new(FlawedTable { inner, ungated, flaw: self.flaw }))
    }

    async fn locate_tier(&self, uri: &str) -> Result<Location> {
        match self.flaw {
            Flaw::TakesAnyTier => self.inner.locate(uri).await,
            _ => self.inner.locate_tier(uri).await,
        }
    }

    async fn probe_tier(&self, tier: &Location) -> Result<()> {
        self.inner.probe_tier(tier).await
    }
}

struct FlawedTable {
    inner: Box<dyn Table>,
    /// The same table, which is never given the gate.
    ungated: Box<dyn Table>,
    flaw: Flaw,
}

impl FlawedTable {
    async fn release_all(&mut self) -> Result<()> {
        for name in self.inner.facts(&FactsOptions::default()).await?.holds {
            self.inner.release(&name).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Table for FlawedTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        self.inner.columns().await
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        self.inner.facts(options).await
    }

    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work> {
        match self.flaw {
            Flaw::ExpiresAtTheCutoff => {
                let later = Expiry::new(expiry.column.clone(), expiry.cutoff + TimeDelta::nanoseconds(1));
                self.inner.expire(&later, provenance).await
            }
            Flaw::ExpiresWhileHeld => {
                self.release_all().await?;
                self.inner.expire(expiry, provenance).await
            }
            _ => self.inner.expire(expiry, provenance).await,
        }
    }

    async fn compact(&mut self, groups: &[Group], provenance: &Provenance) -> Result<Work> {
        self.inner.compact(groups, provenance).await
    }

    async fn refresh_indices(&mut self, provenance: &Provenance) -> Result<Work> {
        self.inner.refresh_indices(provenance).await
    }

    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, provenance: &Provenance) -> Result<Work> {
        match self.flaw {
            Flaw::MovesNothing => Ok(Work::default()),
            _ => self.inner.move_to_tier(parts, tier, provenance).await,
        }
    }

    async fn recall(&mut self, provenance: &Provenance) -> Result<Work> {
        match self.flaw {
            Flaw::RecallsNothing => Ok(Work::default()),
            _ => self.inner.recall(provenance).await,
        }
    }

    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool> {
        match self.flaw {
            Flaw::AdoptsNothing => Ok(false),
            _ => self.inner.adopt(provenance).await,
        }
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        match self.flaw {
            Flaw::CleansUpWithoutGrace => self.inner.clean_up(Duration::ZERO).await,
            Flaw::CleansUpWithoutTheGate => self.ungated.clean_up(grace).await,
            _ => self.inner.clean_up(grace).await,
        }
    }

    async fn reconcile(&mut self) -> Result<Work> {
        match self.flaw {
            Flaw::ReconcilesNothing => Ok(Work::default()),
            _ => self.inner.reconcile().await,
        }
    }

    async fn hold(&mut self, name: &str) -> Result<()> {
        if self.flaw == Flaw::MovesItsHold {
            self.inner.release(name).await?;
        }
        self.inner.hold(name).await
    }

    async fn release(&mut self, name: &str) -> Result<bool> {
        self.inner.release(name).await
    }

    async fn expiries(&mut self) -> Result<Vec<Expired>> {
        let mut runs = self.inner.expiries().await?;
        if self.flaw == Flaw::ListsTheOldestRunFirst {
            runs.reverse();
        }
        Ok(runs)
    }

    async fn undo(&mut self, expired: &Expired) -> Result<u64> {
        match self.flaw {
            Flaw::OnlyCountsTheRowsToUndo => Ok(expired.rows),
            Flaw::CountsAnUndoTwice => self.inner.undo(expired).await.map(|_| expired.rows),
            _ => self.inner.undo(expired).await,
        }
    }

    async fn scrub(&mut self, provenance: &Provenance) -> Result<Work> {
        match self.flaw {
            Flaw::ScrubsWhileHeld => {
                self.release_all().await?;
                self.inner.scrub(provenance).await
            }
            Flaw::ScrubsWithoutTheGate => self.ungated.scrub(provenance).await,
            _ => self.inner.scrub(provenance).await,
        }
    }

    async fn erase(&mut self, grace: Duration) -> Result<Work> {
        match self.flaw {
            Flaw::ErasesByTheVersionCount => self.inner.clean_up(grace).await,
            Flaw::ErasesWithoutGrace => self.inner.erase(Duration::ZERO).await,
            _ => self.inner.erase(grace).await,
        }
    }

    async fn remains(&mut self) -> Result<Vec<String>> {
        match self.flaw {
            Flaw::ReportsNoRemains => Ok(Vec::new()),
            _ => self.inner.remains().await,
        }
    }

    async fn changes_since(&mut self, serial: u64) -> Result<Changes> {
        match self.flaw {
            Flaw::SeesNoChange => Ok(Changes::default()),
            _ => self.inner.changes_since(serial).await,
        }
    }

    async fn scrub_has_lasted(&mut self, serial: u64) -> Result<bool> {
        self.inner.scrub_has_lasted(serial).await
    }

    async fn find(&mut self, selector: &Selector) -> Result<u64> {
        self.inner.find(selector).await
    }

    async fn forget(&mut self, selectors: &[Selector], provenance: &Provenance) -> Result<Vec<u64>> {
        self.inner.forget(selectors, provenance).await
    }

    async fn traces(&mut self, selectors: &[Selector]) -> Result<Vec<Traces>> {
        match self.flaw {
            Flaw::FindsNoTrace => Ok(vec![Traces::Absent; selectors.len()]),
            _ => self.inner.traces(selectors).await,
        }
    }

    async fn undo_except(&mut self, expired: &Expired, forgotten: &[Selector]) -> Result<u64> {
        match self.flaw {
            Flaw::UndoesForgottenRows => self.inner.undo(expired).await,
            _ => self.inner.undo_except(expired, forgotten).await,
        }
    }

    fn set_row_rules(&mut self, rules: Arc<RowRules>) -> Result<()> {
        let mut rules = RowRules::clone(&rules);
        match self.flaw {
            Flaw::IgnoresRowHolds => rules.holds.clear(),
            Flaw::IgnoresOwnExpiry => rules.expires_column = None,
            Flaw::IgnoresTheCap => rules.cap = None,
            _ => {}
        }
        self.inner.set_row_rules(Arc::new(rules))
    }

    async fn check_filter(&mut self, filter: &RowFilter) -> Result<()> {
        self.inner.check_filter(filter).await
    }

    async fn due_times(&mut self, part: PartId, expiry: &Expiry, older_than: Timestamp) -> Result<Vec<Timestamp>> {
        self.inner.due_times(part, expiry, older_than).await
    }

    fn expired_shares(&self) -> Result<Vec<Share>> {
        self.inner.expired_shares()
    }

    async fn find_held(&mut self, selector: &Selector) -> Result<Vec<u64>> {
        self.inner.find_held(selector).await
    }

    async fn inspect(&mut self) -> Result<Inspection> {
        let mut inspection = self.inner.inspect().await?;
        match self.flaw {
            Flaw::FindsNoFault => inspection.faults.clear(),
            Flaw::FindsNoOrphan => inspection.orphans.clear(),
            _ => {}
        }
        Ok(inspection)
    }

    fn set_gate(&mut self, gate: Arc<dyn Gate>) {
        if self.flaw != Flaw::IgnoresTheGate {
            self.inner.set_gate(gate);
        }
    }

    fn cache(&self) -> Option<Cache> {
        self.inner.cache()
    }
}
