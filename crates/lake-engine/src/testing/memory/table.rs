//! An open table. It holds no data, so every call sees the table as it then is.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::MemoryEngine;
use super::facts::columns;
use super::history::History;
use super::rules::{Judge, check_filter};
use crate::{
    CapRow, Changes, ColdTier, Column, Copies, Erasure, Error, Expired, Expiry, Facts, FactsOptions, Forget, Gate,
    Group, HeldRows, Holds, Inspect, Inspection, Lifecycle, Location, PartId, Provenance, Recovery, Result, RowFilter,
    RowRules, Rules, Selector, Share, Table, Traces, Undo, Work,
};

pub(super) struct MemoryTable {
    pub(super) engine: MemoryEngine,
    pub(super) location: Location,
    pub(super) gate: Option<Arc<dyn Gate>>,
}

impl MemoryTable {
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut History) -> T) -> Result<T> {
        self.engine.with(&self.location, work)
    }

    /// Runs a step. With a gate it first tries the step on a copy, and asks only if the step would change something.
    pub(super) async fn step<T>(&self, step: impl Fn(&mut History) -> Result<T>) -> Result<T> {
        if let Some(gate) = &self.gate {
            let old = self.with(|history| history.clone())?;
            let mut copy = old.clone();
            let outcome = step(&mut copy)?;
            if copy == old {
                return Ok(outcome);
            }
            gate.check().await.map_err(|reason| Error::Stopped { reason })?;
        }
        self.with(step)?
    }

    /// Runs a step that counts as a write if it makes a version.
    pub(super) async fn writing_step<T>(&self, step: impl Fn(&mut History) -> Result<T>) -> Result<T> {
        let now = self.engine.now();
        self.step(|history| {
            let (before, outcome) = (history.current().number, step(history)?);
            if history.current().number != before {
                history.last_write_at = now;
            }
            Ok(outcome)
        })
        .await
    }
}

#[async_trait]
impl Table for MemoryTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        Ok(columns())
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        self.with(|history| {
            let mut facts = history.facts(options)?;
            if let Some((expiry, rules)) = options.expiry.as_ref().zip(options.row_rules.clone()) {
                Judge::new(rules)?.describe(history, expiry, &mut facts);
            }
            Ok(facts)
        })?
    }

    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work> {
        Ok(self.expire_by_rules(expiry, &Arc::default(), provenance).await?.0)
    }

    async fn compact(&mut self, groups: &[Group], _provenance: &Provenance) -> Result<Work> {
        self.step(|history| Ok(history.compact(groups))).await
    }

    async fn refresh_indices(&mut self, _provenance: &Provenance) -> Result<Work> {
        self.step(|history| Ok(history.refresh_indices())).await
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        self.step(|history| history.clean_up(grace)).await
    }

    async fn reconcile(&mut self) -> Result<Work> {
        self.step(|history| Ok(history.reconcile())).await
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

    fn copies(&mut self) -> Option<&mut dyn Copies> {
        Some(self)
    }

    fn recovery(&mut self) -> Option<&mut dyn Recovery> {
        Some(self)
    }

    fn lifecycle(&mut self) -> Option<&mut dyn Lifecycle> {
        Some(self)
    }

    fn inspection(&mut self) -> Option<&mut dyn Inspect> {
        Some(self)
    }
}

#[async_trait]
impl ColdTier for MemoryTable {
    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, _provenance: &Provenance) -> Result<Work> {
        if !self.engine.storage().tiers.contains(tier) {
            return Err(Error::NotFound { location: tier.to_string() });
        }
        self.step(|history| history.move_to_tier(parts)).await
    }

    async fn recall(&mut self, _provenance: &Provenance) -> Result<Work> {
        self.step(|history| Ok(history.recall())).await
    }

    async fn adopt(&mut self, _provenance: &Provenance) -> Result<bool> {
        self.step(|history| Ok(history.adopt())).await
    }
}

#[async_trait]
impl Holds for MemoryTable {
    async fn hold(&mut self, name: &str) -> Result<()> {
        self.with(|history| {
            let current = history.current().number;
            history.holds.entry(name.to_owned()).or_insert(current);
        })
    }

    async fn release(&mut self, name: &str) -> Result<bool> {
        self.with(|history| history.holds.remove(name).is_some())
    }
}

#[async_trait]
impl Undo for MemoryTable {
    async fn expiries(&mut self) -> Result<Vec<Expired>> {
        self.with(|history| history.expiries())
    }

    async fn undo(&mut self, expired: &Expired, forgotten: &[Selector], rules: &RowRules) -> Result<u64> {
        let judge = Judge::new(Arc::new(rules.clone()))?;
        self.writing_step(|history| history.undo(expired, forgotten, |row| judge.is_held(row))).await
    }
}

#[async_trait]
impl Erasure for MemoryTable {
    async fn scrub(&mut self, _provenance: &Provenance) -> Result<Work> {
        self.step(History::scrub).await
    }

    async fn remains(&mut self) -> Result<Vec<String>> {
        self.with(|history| history.remains())
    }

    async fn changes_since(&mut self, serial: u64) -> Result<Changes> {
        self.with(|history| history.changes_since(serial))
    }

    async fn scrub_has_lasted(&mut self, serial: u64) -> Result<bool> {
        self.with(|history| history.scrub_has_lasted(serial))
    }
}

#[async_trait]
impl Forget for MemoryTable {
    async fn find(&mut self, selector: &Selector) -> Result<u64> {
        self.with(|history| history.find(selector))?
    }

    async fn has_column(&mut self, column: &str) -> Result<bool> {
        Ok(column == "id")
    }

    async fn find_held(&mut self, selector: &Selector, rules: &RowRules) -> Result<Vec<u64>> {
        self.with(|history| Judge::new(Arc::new(rules.clone()))?.find_held(history, selector))?
    }

    async fn forget(&mut self, selectors: &[Selector], rules: &RowRules, _provenance: &Provenance) -> Result<Vec<u64>> {
        let judge = Judge::new(Arc::new(rules.clone()))?;
        self.step(|history| history.forget(selectors, |row| judge.is_held(row))).await
    }

    async fn traces(&mut self, selectors: &[Selector]) -> Result<Vec<Traces>> {
        self.with(|history| history.traces(selectors))?
    }
}

#[async_trait]
impl Rules for MemoryTable {
    async fn check_filter(&mut self, filter: &RowFilter) -> Result<()> {
        check_filter(filter)
    }

    async fn held_rows(&mut self, rules: &RowRules) -> Result<HeldRows> {
        let judge = Judge::new(Arc::new(rules.clone()))?;
        self.with(|history| judge.held_rows(history))
    }

    async fn cap_rows(&mut self, part: PartId, expiry: &Expiry, rules: &Arc<RowRules>) -> Result<Vec<CapRow>> {
        self.with(|history| Judge::new(rules.clone())?.cap_rows(history, part, expiry))?
    }

    async fn expire_by_rules(
        &mut self,
        expiry: &Expiry,
        rules: &Arc<RowRules>,
        provenance: &Provenance,
    ) -> Result<(Work, Vec<Share>)> {
        let judge = Judge::new(rules.clone())?;
        let expired = self.step(|history| judge.expire(history, expiry, provenance)).await?;
        Ok((Work { rows_expired: expired.iter().map(|share| share.due_rows).sum(), ..Work::default() }, expired))
    }
}

#[async_trait]
impl Inspect for MemoryTable {
    async fn inspect(&mut self) -> Result<Inspection> {
        self.with(|history| history.inspect())
    }
}

#[async_trait]
impl Copies for MemoryTable {
    async fn id(&mut self) -> Result<Option<String>> {
        self.with(|history| history.id.clone())
    }

    async fn renew_id(&mut self) -> Result<String> {
        self.with(|history| history.id.insert(uuid::Uuid::new_v4().to_string()).clone())
    }

    async fn sources(&mut self) -> Result<Vec<Location>> {
        Ok(Vec::new())
    }

    async fn protect_source(&mut self, _source: &Location) -> Result<()> {
        Ok(())
    }
}
