//! Reads a table for its requests, and tells the [machine](super::machine) what it has seen.
//!
//! A sweep, a purge and a forget all call [`Erasures::before_steps`]. The first two then run their steps, with the scrub and
//! the cleanup that the requests need, and call [`Erasures::after_steps`].

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use lake_catalog::{ErasureDetails, ErasureKind, ErasureStep, NewErasure, Run, Target};
use lake_engine::internal::executor::{Executor, Outcome, Steps};
use lake_engine::{Capability, Erasure, Error, Facts, RowRules, Table, Timestamp, Traces};

use super::blockers::Blockers;
use super::columns::FoundColumns;
use super::covered::{covered_by, live_rows};
use super::ledger::{Erasures, mark};
use super::machine::{LiveRows, Observation, Request};
use crate::Result;
use crate::assess::Assessment;
use crate::assess::history::HistoryScan;
use crate::notices::Notice;
use crate::plan::erasure::first_expired;
use crate::plan::holds;
use crate::plan::table_policy::TablePolicy;

/// Whose steps have run.
#[derive(Clone, Copy)]
pub(crate) enum Caller<'a> {
    Sweep(&'a Run),
    /// A purge with this request. If that is a new one, later purges continue it until the given time.
    Purge {
        id: u64,
        continued_until: Option<Timestamp>,
    },
}

/// Whether the current version still descends from the scrub that made version `scrub`, and nothing has undone it.
pub(crate) fn still_stands(scrub: Option<u64>, facts: &Facts) -> bool {
    !facts.needs_scrub && facts.last_scrub >= scrub
}

fn erasure(table: &mut dyn Table) -> lake_engine::Result<&mut dyn Erasure> {
    Ok(table.erasure().ok_or(Capability::Erasure)?)
}

/// What could hold deleted rows, apart from the table's versions.
async fn other_places(table: &mut dyn Table, facts: &Facts) -> lake_engine::Result<Vec<Notice>> {
    let abandoned = facts.notices.iter().filter(|notice| notice.kind == lake_engine::Notice::ABANDONED_COLD_FILES);
    let places = erasure(table)?.remains().await?.into_iter().chain(abandoned.map(|notice| notice.message.clone()));
    Ok(places.map(Notice::remains).chain(facts.unread_parts.as_deref().map(Notice::cold_tier_unreadable)).collect())
}

async fn scrub_again(request: &mut Request, table: &mut dyn Table, reason: Option<Notice>) -> Result<()> {
    let has_restored_rows = match request.ledger.progress.scrub.filter(|_| request.ledger.kind == ErasureKind::Purge) {
        Some(scrub) => erasure(table)?.changes_since(scrub).await?.has_restored_rows,
        None => false,
    };
    request.observe(Observation::ScrubUndone { reason, has_restored_rows });
    Ok(())
}

impl Erasures<'_> {
    /// Brings the requests up to date with the table, and deletes the live rows of the forgets. Returns how many there were.
    pub(crate) async fn before_steps(
        &mut self,
        table: &mut dyn Table,
        facts: &Facts,
        policy: &TablePolicy,
        executor: &Executor<'_>,
    ) -> Result<u64> {
        let mut known = HashMap::new();
        for request in self.active().filter(|request| request.selector.is_some()) {
            let mut found = match known.entry(request.columns.clone()) {
                Entry::Occupied(found) => FoundColumns::clone(found.get()),
                Entry::Vacant(place) => place.insert(FoundColumns::read(table, &request.columns).await?).clone(),
            };
            if let Some((_, new)) = &request.ledger.progress.renamed_column {
                found.is_renamed_back = !table.forgetting().ok_or(Capability::Forget)?.has_column(new).await?;
            }
            request.observe(Observation::Columns { found, serial: facts.serial() });
            if request.ledger.step != ErasureStep::CleanUp && facts.change_blocker.is_none() {
                mark(table, &request.ledger).await;
            }
        }
        if policy.is_held(facts) {
            self.search(table, facts).await;
            self.block(&holds::notices(self.dataset, facts));
            return Ok(0);
        }
        for request in
            self.ready_for(ErasureStep::CleanUp).filter(|one| !still_stands(one.ledger.progress.scrub, facts))
        {
            scrub_again(request, table, None).await?;
        }
        let rows = self.delete_forgotten(table, facts, &policy.row_rules.clone().unwrap_or_default(), executor).await?;
        self.search(table, facts).await;
        Ok(rows)
    }

    /// It runs until a request is done, since a restore or a late writer can bring rows back. All requests share a commit
    /// if they can.
    async fn delete_forgotten(
        &mut self,
        table: &mut dyn Table,
        facts: &Facts,
        rules: &RowRules,
        executor: &Executor<'_>,
    ) -> Result<u64> {
        let all: Vec<_> = (0..self.requests.len()).filter(|at| self.requests[*at].selector.is_some()).collect();
        let (mut batches, mut total) = (Vec::from_iter((!all.is_empty()).then_some(all)), 0);
        while let Some(batch) = batches.pop() {
            let selectors: Vec<_> = batch.iter().filter_map(|at| self.requests[*at].selector.clone()).collect();
            let Outcome { rows_forgotten, failure, stopped, .. } =
                executor.run(table, &Steps { forget: Some((&selectors, rules)), ..Steps::default() }).await;
            match failure.or(stopped.map(|reason| Error::Stopped { reason })) {
                None => {
                    total += rows_forgotten.iter().sum::<u64>();
                    for ((at, rows), selector) in batch.into_iter().zip(rows_forgotten).zip(&selectors) {
                        let counts = match table.forgetting().filter(|_| !rules.holds.is_empty()) {
                            Some(table) => table.find_held(selector, rules).await,
                            None => Ok(Vec::new()),
                        };
                        let holds = counts.map_or_else(
                            |error| vec![Notice::step_failed(error)],
                            |counts| Notice::rows_held(self.dataset, &counts),
                        );
                        self.requests[at].observe(Observation::Forgotten { rows, serial: facts.serial(), holds });
                    }
                }
                // One request's column or rows must not hold up the others.
                Some(Error::NoSuchColumn { .. } | Error::BadSelector { .. } | Error::Refused { .. })
                    if batch.len() > 1 =>
                {
                    batches.extend(batch.into_iter().map(|at| vec![at]));
                }
                Some(error @ (Error::NoSuchColumn { .. } | Error::BadSelector { .. })) => {
                    let request = &mut self.requests[batch[0]];
                    let is_still_clear = match request.ledger.progress.clear_at {
                        Some(serial) => !erasure(table)?.changes_since(serial).await?.was_restored,
                        None => false,
                    };
                    request.observe(Observation::ColumnLost { error: &error, serial: facts.serial(), is_still_clear });
                }
                Some(error) => batch.iter().for_each(|at| self.requests[*at].observe(Observation::Failed(&error))),
            }
        }
        if total > 0 {
            self.save().await?;
        }
        Ok(total)
    }

    /// Searches every version for the forgets that found no live row.
    async fn search(&mut self, table: &mut dyn Table, facts: &Facts) {
        let requests: Vec<_> = self.ready_for(ErasureStep::Search).filter(|one| one.selector.is_some()).collect();
        let selectors: Vec<_> = requests.iter().filter_map(|request| request.selector.clone()).collect();
        if selectors.is_empty() {
            return;
        }
        let search = async {
            let traces = table.forgetting().ok_or(Capability::Forget)?.traces(&selectors).await?;
            let places = if traces.contains(&Traces::Absent) { other_places(table, facts).await? } else { Vec::new() };
            Ok((traces, places))
        };
        match search.await {
            Err(error) => requests.into_iter().for_each(|request| request.observe(Observation::Failed(&error))),
            Ok((traces, places)) => {
                for (request, traces) in requests.into_iter().zip(traces) {
                    let traces = if facts.needs_scrub { traces.max(Traces::Possible) } else { traces };
                    request.observe(Observation::Searched { traces, other_places: &places });
                }
            }
        }
    }

    /// Puts what the policy owes on the ledger, where all the rows that wait for one scrub share a request. Call it before
    /// any row is expired.
    pub(crate) async fn record_owed(&mut self, assessment: &Assessment) -> Result<()> {
        let (Assessment { facts, policy, .. }, mut history) = (assessment, assessment.history);
        // Rows that arrive late were due before the last purge, which therefore no longer covers all such rows.
        if let Some(since) = first_expired(facts, policy).filter(|_| history.purge_until.is_some()) {
            let purge = self.retention.catalog.view().await?.last_purge(&self.dataset.registration.uri).await?;
            history.purge_until.take_if(|_| purge.and_then(|purge| purge.progress.until) > Some(since));
        }
        self.save_history(history).await?;

        let Some(erasure) = policy.erasure else { return self.save().await };
        let due_since = first_expired(facts, policy).filter(|_| facts.expiry_blocker.is_none());
        let is_due = erasure.is_scrub_due(due_since, facts, policy);
        // A purge leaves `unerased_since` set, in case a sweep ran beside it.
        let is_just_scrubbed = facts.last_scrub.is_some() && facts.last_scrub == facts.serial();
        let owed = erasure.unerased_since.filter(|_| is_due || !is_just_scrubbed).into_iter().chain(due_since).min();
        // 1970 means that the table was never scrubbed. Its days count from when erasure first reaches it.
        let since = owed.filter(|since| *since > Timestamp::UNIX_EPOCH).unwrap_or(policy.now);
        if let Some(request) = self.requests.iter_mut().rfind(|request| request.awaits_policy_scrub()) {
            // The catalog forgets what is owed at a scrub, so the request's own time counts too.
            let is_scrub_due =
                is_due || erasure.is_scrub_due(Some(request.ledger.requested_at.min(since)), facts, policy);
            request.observe(Observation::Owed { since, within: erasure.within, is_scrub_due });
        } else if is_due || owed.is_some() {
            let new = NewErasure {
                kind: ErasureKind::Policy,
                scope: Target::Dataset(self.dataset.id.clone()),
                requested_at: since,
                deadline: since + erasure.within,
                details: ErasureDetails::default(),
                selector: None,
            };
            self.open(&new, if is_due { ErasureStep::Scrub } else { ErasureStep::Wait }).await?;
        }
        self.save().await
    }

    /// Records that the due rows will need a scrub, unless older rows already do. Call it before they are deleted, so
    /// that a kill in between cannot lose the record.
    pub(crate) async fn record_expiry(&self, facts: &Facts, policy: &TablePolicy) -> Result<()> {
        match first_expired(facts, policy) {
            Some(since) if self.dataset.sweep_state.unerased_since.is_none_or(|known| known > since) => {
                Ok(self.retention.catalog.note_expiry(&self.dataset.id, since).await?)
            }
            _ => Ok(()),
        }
    }

    /// Records what the steps did, which began from the facts `before`. Then it finishes the requests that the table shows
    /// to be done, and returns their ids.
    pub(crate) async fn after_steps(
        &mut self,
        table: &mut dyn Table,
        before: &Facts,
        policy: &TablePolicy,
        outcome: &Outcome,
        caller: Caller<'_>,
    ) -> Result<Vec<u64>> {
        let is_credited = |request: &&mut Request| match caller {
            Caller::Sweep(_) => request.awaits_policy_scrub(),
            Caller::Purge { id, .. } => request.ledger.erasure == id,
        };
        if let Some(request) = self.active().filter(is_credited).last() {
            request.observe(Observation::Expired(outcome.work.rows_expired));
        }
        let is_cut_short =
            outcome.stopped.is_some() || matches!(caller, Caller::Purge { .. }) && outcome.failure.is_some();
        if outcome.is_scrubbed {
            self.record_scrub(table, before, policy, caller).await?;
        } else if !is_cut_short {
            for error in outcome.scrub_refusal.iter().chain(&outcome.failure) {
                self.ready_for(ErasureStep::Scrub).for_each(|request| request.observe(Observation::Failed(error)));
            }
        }
        if is_cut_short { Ok(Vec::new()) } else { self.confirm(table, policy).await }
    }

    async fn record_scrub(
        &mut self,
        table: &mut dyn Table,
        before: &Facts,
        policy: &TablePolicy,
        caller: Caller<'_>,
    ) -> Result<()> {
        let after = table.facts(&policy.facts_options()).await?;
        let stands = match after.last_scrub {
            None => false,
            Some(scrub) if Some(scrub) > before.serial() => true,
            // The table needed no new scrub, or it has been restored to an older one.
            Some(scrub) => !erasure(table)?.changes_since(scrub).await?.was_restored,
        };
        let covers = covered_by(self.dataset, policy);
        let is_waiting = |request: &Request| request.awaits_policy_scrub() && request.blockers.is_empty();
        for request in self.active().filter(|request| request.is_ready_for(ErasureStep::Scrub) || is_waiting(request)) {
            if !stands {
                request.observe(Observation::ScrubLost);
                continue;
            }
            let of_policy = covers.as_ref().filter(|_| request.ledger.kind == ErasureKind::Policy);
            let live = match request.ledger.progress.covers.as_ref().or(of_policy) {
                Some(covered) => live_rows(table, covered, covers.as_ref(), &after).await?,
                None => LiveRows::None,
            };
            request.observe(Observation::Scrubbed { serial: after.last_scrub, covers: covers.clone(), live });
        }
        self.save().await?;

        let scan = match caller {
            Caller::Sweep(run) if stands => {
                run.note_scrub(&self.dataset.id).await?;
                HistoryScan { unerased_since: None, ..self.history.restarted() }
            }
            Caller::Purge { continued_until: purge_until @ Some(_), .. } if stands => {
                self.retention.catalog.note_purge(&self.dataset.id, policy.now).await?;
                HistoryScan { purge_until, ..self.history.restarted() }
            }
            _ => return Ok(()),
        };
        self.save_history(scan.advanced(table, &after).await?).await
    }

    /// Reads the table, normally after a cleanup, and finishes each scrubbed request that nothing blocks. Returns their ids.
    pub(crate) async fn confirm(&mut self, table: &mut dyn Table, policy: &TablePolicy) -> Result<Vec<u64>> {
        if !self.requested().cleanup {
            return Ok(Vec::new());
        }
        let facts = table.facts(&policy.facts_options()).await?;
        let places = other_places(table, &facts).await?;
        // Many requests share a scrub, and each check may read every version.
        let mut last_checked = None;
        for request in self.ready_for(ErasureStep::CleanUp) {
            let scrub = request.ledger.progress.scrub;
            let mut blockers = Blockers::before_scrub(scrub, &facts, policy.grace);
            blockers.lasting.extend(places.iter().cloned());
            let has_lasted = match (scrub.filter(|_| blockers.is_empty()), last_checked) {
                (None, _) => true,
                (Some(scrub), Some((checked, has_lasted))) if checked == scrub => has_lasted,
                (Some(scrub), _) => last_checked.insert((scrub, erasure(table)?.scrub_has_lasted(scrub).await?)).1,
            };
            match has_lasted && still_stands(scrub, &facts) {
                true => request.observe(Observation::Remaining(blockers)),
                false => scrub_again(request, table, Some(Notice::scrub_undone())).await?,
            }
        }

        self.block_by_row_holds();
        let selectors: Vec<_> = self.ready_for(ErasureStep::CleanUp).filter_map(|one| one.selector.clone()).collect();
        let traces = match selectors.is_empty() {
            true => Vec::new(),
            false => table.forgetting().ok_or(Capability::Forget)?.traces(&selectors).await?,
        };
        let (mut traces, mut done) = (traces.into_iter(), Vec::new());
        for request in self.ready_for(ErasureStep::CleanUp) {
            if request.selector.is_some() && traces.next().is_none_or(|traces| traces == Traces::Found) {
                scrub_again(request, table, Some(Notice::written_again())).await?;
            } else {
                request.observe(Observation::Gone { has_checked_restores: request.ledger.progress.scrub.is_some() });
                done.push(request.ledger.erasure);
            }
        }
        Ok(done)
    }

    /// Catches up with the table as a sweep leaves it: the cleanup may have freed a search, and writers may have deleted.
    pub(crate) async fn catch_up(&mut self, table: &mut dyn Table, facts: &Facts) -> Result<()> {
        self.active()
            .filter(|one| one.has_blocked_search())
            .for_each(|request| request.observe(Observation::CleanedUp));
        self.search(table, facts).await;
        self.save_history(self.history.advanced(table, facts).await?).await
    }
}
