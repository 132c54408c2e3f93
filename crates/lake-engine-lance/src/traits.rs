//! The traits of `lake-engine` for an open table. Each call repeats an operation's attempt until it stops losing races.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lake_engine::{
    Cache, CapRow, Changes, ColdTier, Column, ColumnPath, Copies, Erasure, Error, Expired, Expiry, Facts, FactsOptions,
    Forget, Group, HeldRows, HistoryEntry, Holds, Inspect, Inspection, Lifecycle, Location, LostColumn, PartId,
    Provenance, Recovery, Repair, RepairOptions, Result, Rollback, RollbackOptions, RowFilter, RowRules, Rules,
    Selector, Share, SweepGroups, SweepMarks, Table, Traces, Undo, Work,
};

use crate::columns::Resolved;
use crate::failure::{AttemptResult, Failure, retrying};
use crate::filter;
use crate::operations::compact::{COMPACTION_ROUNDS, CompactionRound, RewriteScope, pieces};
use crate::operations::expire::BusyFragments;
use crate::table::LanceTable;
use crate::time::column;
use crate::time::field::GivenRules;
use crate::versions::{clones, managed_mark, swept_mark, table_id};

impl LanceTable {
    /// Tries the fragments that other writers keep changing last, so that they do not hold up the rest.
    async fn expire_due_rows(
        &mut self,
        expiry: &Expiry,
        rules: Option<&GivenRules>,
        provenance: &Provenance,
    ) -> Result<(Work, Vec<Share>)> {
        let mut busy = BusyFragments::default();
        let (mut total, mut shares) = retrying!(self, self.try_expire(expiry, rules, provenance, &mut busy))?;
        if !busy.is_empty() {
            match retrying!(self, self.try_expire(expiry, rules, provenance, &mut BusyFragments::default())) {
                Err(Error::Conflict { .. }) if total.rows_expired > 0 => {}
                rest => {
                    let (work, more) = rest?;
                    total += work;
                    shares.extend(more);
                }
            }
        }
        Ok((total, Share::sum(shares)))
    }
}

#[async_trait]
impl Table for LanceTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        let latest = retrying!(self, self.load_latest())?;
        Ok(column::columns(latest.dataset.schema()))
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        retrying!(self, self.try_facts(options)).map(|facts| self.with_room(facts, options))
    }

    async fn current_facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        retrying!(self, self.try_current_facts(options)).map(|facts| self.with_room(facts, options))
    }

    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work> {
        Ok(self.expire_due_rows(expiry, None, provenance).await?.0)
    }

    async fn compact(&mut self, groups: &[Group], provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        if self.last_loaded().is_none_or(|latest| latest.dataset.manifest().index_section.is_some()) {
            total += retrying!(self, Box::pin(self.drain_reuse_index(provenance)))?;
        }
        for round in 0..COMPACTION_ROUNDS {
            let groups = pieces::for_round(round, groups, self.last_loaded());
            let CompactionRound { work, lost_a_race } =
                retrying!(self, self.try_compact(&groups, RewriteScope::HotOnly, provenance))?;
            // Each round meets the same groups that do not fit.
            total.bytes_awaiting_room = 0;
            total += work;
            if !lost_a_race {
                break;
            }
        }
        Ok(total)
    }

    async fn refresh_indices(&mut self, provenance: &Provenance) -> Result<Work> {
        retrying!(self, self.try_refresh_indices(provenance))
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        retrying!(self, self.try_clean_up(grace))
    }

    async fn reconcile(&mut self) -> Result<Work> {
        retrying!(self, self.try_reconcile())
    }

    fn cache(&self) -> Option<Cache> {
        self.unchanged.clone().or_else(|| self.cache.encode())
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

    fn recovery(&mut self) -> Option<&mut dyn Recovery> {
        Some(self)
    }

    fn lifecycle(&mut self) -> Option<&mut dyn Lifecycle> {
        Some(self)
    }

    fn copies(&mut self) -> Option<&mut dyn Copies> {
        Some(self)
    }

    fn sweep_marks(&mut self) -> Option<&mut dyn SweepMarks> {
        Some(self)
    }
}

#[async_trait]
impl ColdTier for LanceTable {
    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, provenance: &Provenance) -> Result<Work> {
        retrying!(self, self.try_move(parts, tier, provenance))
    }

    async fn recall(&mut self, provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        while let Some(work) = retrying!(self, self.try_recall(provenance))? {
            total += work;
        }
        Ok(total)
    }

    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool> {
        retrying!(self, self.try_adopt(provenance))
    }
}

#[async_trait]
impl Holds for LanceTable {
    async fn hold(&mut self, name: &str) -> Result<()> {
        retrying!(self, self.try_hold(name))
    }

    async fn release(&mut self, name: &str) -> Result<bool> {
        retrying!(self, self.try_release(name))
    }
}

#[async_trait]
impl Undo for LanceTable {
    async fn expiries(&mut self) -> Result<Vec<Expired>> {
        retrying!(self, self.try_expiries())
    }

    async fn undo(&mut self, expired: &Expired, forgotten: &[Selector], rules: &RowRules) -> Result<u64> {
        retrying!(self, self.try_undo(expired, forgotten, rules))
    }

    async fn count_forgotten(&mut self, expired: &Expired, forgotten: &[Selector], rules: &RowRules) -> Result<u64> {
        retrying!(self, Box::pin(self.try_count_forgotten(expired, forgotten, rules)))
    }
}

#[async_trait]
impl Erasure for LanceTable {
    async fn scrub(&mut self, provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        retrying!(self, self.try_scrub(provenance, &mut total)).map(|()| total)
    }

    async fn remains(&mut self) -> Result<Vec<String>> {
        let remains = retrying!(self, self.try_remains())?;
        Ok(remains.iter().map(ToString::to_string).collect())
    }

    async fn changes_since(&mut self, serial: u64) -> Result<Changes> {
        retrying!(self, self.try_changes_since(serial))
    }

    async fn scrub_has_lasted(&mut self, serial: u64) -> Result<bool> {
        retrying!(self, self.try_scrub_has_lasted(serial))
    }
}

#[async_trait]
impl Forget for LanceTable {
    async fn find(&mut self, selector: &Selector) -> Result<u64> {
        Ok(self.find_each(std::slice::from_ref(selector)).await?.iter().sum())
    }

    async fn find_each(&mut self, selectors: &[Selector]) -> Result<Vec<u64>> {
        retrying!(self, self.try_find(selectors))
    }

    async fn has_column(&mut self, column: &str) -> Result<bool> {
        Ok(Resolved::of_name(retrying!(self, self.load_latest())?.dataset.schema(), column).is_some())
    }

    async fn lost_column(&mut self, column: &str) -> Result<Option<LostColumn>> {
        retrying!(self, self.try_lost_column(column))
    }

    async fn find_held(&mut self, selector: &Selector, rules: &RowRules) -> Result<Vec<u64>> {
        retrying!(self, self.try_find_held(selector, rules))
    }

    async fn forget(&mut self, selectors: &[Selector], rules: &RowRules, provenance: &Provenance) -> Result<Vec<u64>> {
        retrying!(self, self.try_forget(selectors, rules, provenance))
    }

    async fn traces(&mut self, selectors: &[Selector]) -> Result<Vec<Traces>> {
        retrying!(self, self.try_traces(selectors))
    }
}

#[async_trait]
impl Rules for LanceTable {
    async fn check_filter(&mut self, row_filter: &RowFilter) -> Result<()> {
        filter::check(retrying!(self, self.load_latest())?.dataset.schema(), row_filter)
    }

    async fn held_rows(&mut self, rules: &RowRules) -> Result<HeldRows> {
        retrying!(self, self.try_held_rows(rules))
    }

    async fn texts_in(&mut self, column: &ColumnPath, limit: usize) -> Result<Vec<String>> {
        let latest = retrying!(self, self.load_latest())?;
        retrying!(self, filter::texts_in(&latest.dataset, column, limit))
    }

    async fn cap_rows(&mut self, part: PartId, expiry: &Expiry, rules: &Arc<RowRules>) -> Result<Vec<CapRow>> {
        retrying!(self, self.try_cap_rows(part, expiry, &GivenRules::new(rules)))
    }

    async fn expire_by_rules(
        &mut self,
        expiry: &Expiry,
        rules: &Arc<RowRules>,
        provenance: &Provenance,
    ) -> Result<(Work, Vec<Share>)> {
        self.expire_due_rows(expiry, Some(&GivenRules::new(rules)), provenance).await
    }
}

#[async_trait]
impl Inspect for LanceTable {
    async fn inspect(&mut self) -> Result<Inspection> {
        retrying!(self, Box::pin(self.try_inspect(false)))
    }

    async fn inspect_deeply(&mut self) -> Result<Inspection> {
        retrying!(self, Box::pin(self.try_inspect(true)))
    }

    async fn index_health(&mut self, max_bytes: u64) -> Result<Vec<lake_engine::IndexHealth>> {
        retrying!(self, Box::pin(self.try_index_health(max_bytes)))
    }

    async fn index_builds(&mut self) -> Result<BTreeMap<String, bool>> {
        retrying!(self, self.try_index_builds())
    }
}

#[async_trait]
impl Recovery for LanceTable {
    async fn history(&mut self, before: u64, limit: usize, folds: bool) -> Result<Vec<HistoryEntry>> {
        retrying!(self, self.try_log(before, limit, folds))
    }

    async fn repair(&mut self, options: &RepairOptions, provenance: &Provenance) -> Result<Repair> {
        retrying!(self, Box::pin(self.try_repair(options, provenance)))
    }

    async fn roll_back(&mut self, options: &RollbackOptions, provenance: &Provenance) -> Result<Rollback> {
        retrying!(self, Box::pin(self.try_roll_back(options, provenance)))
    }

    async fn mark_forget(&mut self, request: &str) -> Result<()> {
        retrying!(self, self.try_mark_forget(request))
    }
}

#[async_trait]
impl Lifecycle for LanceTable {
    async fn record_write_times(&mut self) -> Result<()> {
        retrying!(self, self.try_record_write_times())
    }

    async fn removal_blocker(&mut self) -> Result<Option<String>> {
        retrying!(self, self.try_removal_blocker())
    }

    async fn remove(&mut self, serial: u64, grace: Duration) -> Result<Work> {
        retrying!(self, Box::pin(self.try_remove(serial, grace)))
    }
}

#[async_trait]
impl Copies for LanceTable {
    async fn id(&mut self) -> Result<Option<String>> {
        retrying!(self, self.list_refs())?;
        Ok(self.id.clone())
    }

    async fn renew_id(&mut self) -> Result<String> {
        let files = retrying!(self, self.list_refs())?;
        let id = table_id::renew(&self.store, &files).await;
        id.map_err(|error| Failure::from(error).into_error(self.store.name()))
    }

    async fn sources(&mut self) -> Result<Vec<Location>> {
        // A sweep asks this of every table after its facts, so an idle table must not be loaded for it.
        let sources = match (self.last_loaded(), &self.cache.facts) {
            (Some(latest), _) => clones::lenders(latest.dataset.manifest(), &self.store.location),
            (None, Some(cached)) if self.recorded_writer.is_some() => cached.sources.clone(),
            _ => clones::lenders(retrying!(self, self.load_latest())?.dataset.manifest(), &self.store.location),
        };
        Ok(sources.into_iter().map(Location::new).collect())
    }

    async fn protect_source(&mut self, source: &Location) -> Result<()> {
        retrying!(self, clones::protect(&self.store, source.as_str()))
    }
}

#[async_trait]
impl SweepMarks for LanceTable {
    async fn mark_as_swept(&mut self) -> Result<()> {
        let mark = async {
            self.is_managed = managed_mark::update(&self.store, self.is_managed).await?;
            swept_mark::write(&self.store).await
        };
        mark.await.map_err(|error| Failure::from(error).into_error(self.store.name()))
    }

    async fn unmark(&mut self) -> Result<()> {
        let marks = retrying!(self, self.list_refs())?.into_iter().filter(swept_mark::is_left_by_a_sweep);
        self.store.discard(marks.map(|file| file.location).collect()).await;
        Ok(())
    }

    async fn record_sweep_groups(&mut self, groups: &SweepGroups) -> Result<()> {
        retrying!(self, async { AttemptResult::Ok(swept_mark::write_groups(&self.store, groups).await?) })
    }

    async fn sweep_groups(&mut self) -> Result<Option<SweepGroups>> {
        retrying!(self, async { AttemptResult::Ok(swept_mark::read_groups(&self.store).await?) })
    }
}
