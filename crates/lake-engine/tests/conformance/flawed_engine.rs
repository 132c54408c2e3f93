//! The in-memory engine with one flaw.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::testing::MemoryEngine;
use lake_engine::{
    Cache, Changes, ColdTier, ColdTiers, Column, Discovered, Erasure, Expired, Expiry, Facts, FactsOptions, Forget,
    Group, Holds, Inspect, Inspection, Location, OpenOptions, PartId, Provenance, Result, RowFilter, RowRules, Rules,
    Selector, Share, Table, TableEngine, Traces, Undo, Work, async_trait,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    None,
    /// Its tables hand out a cold tier, and it does not.
    LosesItsTiers,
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

    async fn open(&self, location: &Location, _cache: Option<Cache>) -> Result<Box<dyn Table>> {
        self.open_with(location, OpenOptions::default()).await
    }

    async fn open_with(&self, location: &Location, mut options: OpenOptions) -> Result<Box<dyn Table>> {
        options.gate.take_if(|_| self.flaw == Flaw::IgnoresTheGate);
        let (inner, ungated) = (self.inner.open_with(location, options).await?, self.inner.open(location, None).await?);
        Ok(Box::new(FlawedTable { inner, ungated, flaw: self.flaw }))
    }

    fn cold_tiers(&self) -> Option<&dyn ColdTiers> {
        (self.flaw != Flaw::LosesItsTiers).then_some(self)
    }
}

#[async_trait]
impl ColdTiers for FlawedEngine {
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
    fn flawed(&self, rules: &RowRules) -> Arc<RowRules> {
        let mut rules = rules.clone();
        match self.flaw {
            Flaw::IgnoresRowHolds => rules.holds.clear(),
            Flaw::IgnoresOwnExpiry => rules.expires_column = None,
            Flaw::IgnoresTheCap => rules.cap = None,
            _ => {}
        }
        Arc::new(rules)
    }

    async fn release_all(&mut self) -> Result<()> {
        for name in self.inner.facts(&FactsOptions::default()).await?.holds {
            self.inner.holds().unwrap().release(&name).await?;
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
        let mut options = options.clone();
        options.row_rules = options.row_rules.map(|rules| self.flawed(&rules));
        self.inner.facts(&options).await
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

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        let facts = self.inner.facts(&FactsOptions::default()).await?;
        let (is_scrubbed, is_short) = (facts.last_scrub.is_some(), facts.snapshots.len() <= 10);
        match self.flaw {
            Flaw::CleansUpWithoutGrace => self.inner.clean_up(Duration::ZERO).await,
            Flaw::ErasesWithoutGrace if is_scrubbed => self.inner.clean_up(Duration::ZERO).await,
            Flaw::ErasesByTheVersionCount if is_scrubbed && is_short => Ok(Work::default()),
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

    fn cache(&self) -> Option<Cache> {
        self.inner.cache()
    }

    fn cold_tier(&mut self) -> Option<&mut dyn ColdTier> {
        Some(self)
    }

    fn holds(&mut self) -> Option<&mut dyn Holds> {
        Some(self)
    }

    fn undoing(&mut self) -> Option<&mut dyn Undo> {
        Some(self)
    }

    fn erasure(&mut self) -> Option<&mut dyn Erasure> {
        Some(self)
    }

    fn forgetting(&mut self) -> Option<&mut dyn Forget> {
        Some(self)
    }

    fn rules(&mut self) -> Option<&mut dyn Rules> {
        Some(self)
    }

    fn inspection(&mut self) -> Option<&mut dyn Inspect> {
        Some(self)
    }
}

#[async_trait]
impl ColdTier for FlawedTable {
    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, provenance: &Provenance) -> Result<Work> {
        match self.flaw {
            Flaw::MovesNothing => Ok(Work::default()),
            _ => self.inner.cold_tier().unwrap().move_to_tier(parts, tier, provenance).await,
        }
    }

    async fn recall(&mut self, provenance: &Provenance) -> Result<Work> {
        match self.flaw {
            Flaw::RecallsNothing => Ok(Work::default()),
            _ => self.inner.cold_tier().unwrap().recall(provenance).await,
        }
    }

    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool> {
        match self.flaw {
            Flaw::AdoptsNothing => Ok(false),
            _ => self.inner.cold_tier().unwrap().adopt(provenance).await,
        }
    }
}

#[async_trait]
impl Holds for FlawedTable {
    async fn hold(&mut self, name: &str) -> Result<()> {
        if self.flaw == Flaw::MovesItsHold {
            self.inner.holds().unwrap().release(name).await?;
        }
        self.inner.holds().unwrap().hold(name).await
    }

    async fn release(&mut self, name: &str) -> Result<bool> {
        self.inner.holds().unwrap().release(name).await
    }
}

#[async_trait]
impl Undo for FlawedTable {
    async fn expiries(&mut self) -> Result<Vec<Expired>> {
        let mut runs = self.inner.undoing().unwrap().expiries().await?;
        if self.flaw == Flaw::ListsTheOldestRunFirst {
            runs.reverse();
        }
        Ok(runs)
    }

    async fn undo(&mut self, expired: &Expired, forgotten: &[Selector], rules: &RowRules) -> Result<u64> {
        match self.flaw {
            Flaw::OnlyCountsTheRowsToUndo => Ok(expired.rows),
            Flaw::CountsAnUndoTwice => {
                self.inner.undoing().unwrap().undo(expired, forgotten, rules).await.map(|_| expired.rows)
            }
            Flaw::UndoesForgottenRows => self.inner.undoing().unwrap().undo(expired, &[], rules).await,
            _ => self.inner.undoing().unwrap().undo(expired, forgotten, rules).await,
        }
    }
}

#[async_trait]
impl Erasure for FlawedTable {
    async fn scrub(&mut self, provenance: &Provenance) -> Result<Work> {
        match self.flaw {
            Flaw::ScrubsWhileHeld => {
                self.release_all().await?;
                self.inner.erasure().unwrap().scrub(provenance).await
            }
            Flaw::ScrubsWithoutTheGate => self.ungated.erasure().unwrap().scrub(provenance).await,
            _ => self.inner.erasure().unwrap().scrub(provenance).await,
        }
    }

    async fn remains(&mut self) -> Result<Vec<String>> {
        match self.flaw {
            Flaw::ReportsNoRemains => Ok(Vec::new()),
            _ => self.inner.erasure().unwrap().remains().await,
        }
    }

    async fn changes_since(&mut self, serial: u64) -> Result<Changes> {
        match self.flaw {
            Flaw::SeesNoChange => Ok(Changes::default()),
            _ => self.inner.erasure().unwrap().changes_since(serial).await,
        }
    }

    async fn scrub_has_lasted(&mut self, serial: u64) -> Result<bool> {
        self.inner.erasure().unwrap().scrub_has_lasted(serial).await
    }
}

#[async_trait]
impl Forget for FlawedTable {
    async fn find(&mut self, selector: &Selector) -> Result<u64> {
        self.inner.forgetting().unwrap().find(selector).await
    }

    async fn has_column(&mut self, column: &str) -> Result<bool> {
        self.inner.forgetting().unwrap().has_column(column).await
    }

    async fn find_held(&mut self, selector: &Selector, rules: &RowRules) -> Result<Vec<u64>> {
        self.inner.forgetting().unwrap().find_held(selector, rules).await
    }

    async fn forget(&mut self, selectors: &[Selector], rules: &RowRules, provenance: &Provenance) -> Result<Vec<u64>> {
        self.inner.forgetting().unwrap().forget(selectors, rules, provenance).await
    }

    async fn traces(&mut self, selectors: &[Selector]) -> Result<Vec<Traces>> {
        match self.flaw {
            Flaw::FindsNoTrace => Ok(vec![Traces::Absent; selectors.len()]),
            _ => self.inner.forgetting().unwrap().traces(selectors).await,
        }
    }
}

#[async_trait]
impl Rules for FlawedTable {
    async fn check_filter(&mut self, filter: &RowFilter) -> Result<()> {
        self.inner.rules().unwrap().check_filter(filter).await
    }

    async fn held_rows(&mut self, rules: &RowRules) -> Result<lake_engine::HeldRows> {
        self.inner.rules().unwrap().held_rows(rules).await
    }

    async fn cap_rows(
        &mut self,
        part: PartId,
        expiry: &Expiry,
        rules: &Arc<RowRules>,
    ) -> Result<Vec<lake_engine::CapRow>> {
        self.inner.rules().unwrap().cap_rows(part, expiry, rules).await
    }

    async fn expire_by_rules(
        &mut self,
        expiry: &Expiry,
        rules: &Arc<RowRules>,
        provenance: &Provenance,
    ) -> Result<(Work, Vec<Share>)> {
        let rules = self.flawed(rules);
        self.inner.rules().unwrap().expire_by_rules(expiry, &rules, provenance).await
    }
}

#[async_trait]
impl Inspect for FlawedTable {
    async fn inspect(&mut self) -> Result<Inspection> {
        let mut inspection = self.inner.inspection().unwrap().inspect().await?;
        match self.flaw {
            Flaw::FindsNoFault => inspection.faults.clear(),
            Flaw::FindsNoOrphan => inspection.orphans.clear(),
            _ => {}
        }
        Ok(inspection)
    }
}
