//! Deletes the rows of forget requests, and finds out which requests need a scrub at all.

use lake_catalog::{Dataset, ErasureStep};
use lake_engine::executor::{Executor, Outcome, Steps};
use lake_engine::{Error, Facts, Table, Traces};

use super::confirm::{NO_OTHER_FILE, other_places, searched};
use super::entries::{Entry, Erasures};
use crate::Result;
use crate::notices::{Notice, NoticeKind};

impl Erasures<'_> {
    /// Deletes the live rows of all forget requests, in one commit if it can, and returns how many there were.
    ///
    /// It runs until a request is done, since a restore or a late writer can bring rows back.
    pub(crate) async fn delete_forgotten(
        &mut self,
        table: &mut dyn Table,
        facts: &Facts,
        executor: &Executor<'_>,
    ) -> Result<u64> {
        let all: Vec<_> = (0..self.entries.len()).filter(|at| self.entries[*at].selector.is_some()).collect();
        let (mut batches, mut total) = (Vec::from_iter((!all.is_empty()).then_some(all)), 0);
        while let Some(batch) = batches.pop() {
            let selectors: Vec<_> = batch.iter().filter_map(|at| self.entries[*at].selector.clone()).collect();
            let Outcome { rows_forgotten, failure, stopped, .. } =
                executor.run(table, &Steps { forget: &selectors, ..Steps::default() }).await;
            match failure.or(stopped.map(|reason| Error::Stopped { reason })) {
                None => {
                    total += rows_forgotten.iter().sum::<u64>();
                    for (at, rows) in batch.into_iter().zip(rows_forgotten) {
                        self.entries[at].note_deleted(rows, facts);
                        self.entries[at].find_held(table, self.dataset).await;
                    }
                }
                // One request's column or rows must not hold up the others.
                Some(Error::NoSuchColumn { .. } | Error::BadSelector { .. } | Error::Refused { .. })
                    if batch.len() > 1 =>
                {
                    batches.extend(batch.into_iter().map(|at| vec![at]));
                }
                Some(error @ (Error::NoSuchColumn { .. } | Error::BadSelector { .. })) => {
                    self.entries[batch[0]].go_on_without_column(table, facts, &error).await?;
                }
                Some(error) => batch.iter().for_each(|at| self.entries[*at].blockers.add_failure(&error)),
            }
        }
        if total > 0 {
            self.save().await?;
        }
        Ok(total)
    }

    /// Repeats the searches that other files have blocked. Call it after a cleanup, which may have deleted those.
    pub(crate) async fn repeat_blocked_searches(&mut self, table: &mut dyn Table, facts: &Facts) {
        self.active().filter(|entry| entry.has_blocked_search()).for_each(|entry| entry.blockers.lasting.clear());
        self.search_old_versions(table, facts).await;
    }

    /// Searches every version for the requests that found no live row. One that has no trace in the table is done
    /// without a commit, and the others need a scrub.
    pub(crate) async fn search_old_versions(&mut self, table: &mut dyn Table, facts: &Facts) {
        let mut entries: Vec<_> = self.ready_for(ErasureStep::Search).collect();
        let selectors: Vec<_> = entries.iter().filter_map(|entry| entry.selector.clone()).collect();
        if selectors.is_empty() {
            return;
        }
        let search = async {
            let traces = table.traces(&selectors).await?;
            let remains = if traces.contains(&Traces::Absent) { other_places(table, facts).await? } else { Vec::new() };
            Ok((traces, remains))
        };
        let (traces, remains) = match search.await {
            Ok(found) => found,
            Err(error) => return entries.iter_mut().for_each(|entry| entry.blockers.add_failure(&error)),
        };
        for ((entry, selector), traces) in entries.into_iter().zip(&selectors).zip(traces) {
            if traces != Traces::Absent || facts.needs_scrub {
                entry.ledger.step = ErasureStep::Scrub;
            } else if remains.is_empty() {
                entry.finish(vec![format!("{}, in any version", searched(selector)), NO_OTHER_FILE.to_owned()]);
            } else {
                entry.blockers.lasting.extend(remains.iter().cloned());
            }
        }
    }
}

impl Entry {
    /// Whether its search found no trace in any version, but other files that could hold its rows.
    pub(super) fn has_blocked_search(&self) -> bool {
        let lasting = &self.blockers.lasting;
        self.ledger.step == ErasureStep::Search
            && !lasting.is_empty()
            && lasting.iter().all(|blocker| blocker.kind == NoticeKind::Remains)
    }

    fn note_deleted(&mut self, rows: u64, facts: &Facts) {
        self.add_deleted(rows);
        let ledger = &mut self.ledger;
        ledger.progress.clear_at = facts.serial();
        if rows > 0 {
            (ledger.step, ledger.progress.scrubbed_at) = (ErasureStep::Scrub, None);
        } else if ledger.step == ErasureStep::Wait {
            ledger.step = ErasureStep::Search;
        }
    }

    /// Notes the holds that keep some of its rows. If none of its rows has been deleted, they block it at once.
    async fn find_held(&mut self, table: &mut dyn Table, dataset: &Dataset) {
        let Some(selector) = self.selector.as_ref().filter(|_| dataset.filtered_holds().next().is_some()) else {
            return;
        };
        self.row_holds = match table.find_held(selector).await {
            Ok(counts) => Notice::rows_held(dataset, &counts),
            Err(error) => vec![Notice::step_failed(error)],
        };
        if !self.row_holds.is_empty() {
            self.ledger.progress.clear_at = None;
        }
        if self.ledger.step == ErasureStep::Search {
            self.blockers.lasting.append(&mut self.row_holds);
        }
    }

    /// The column was dropped, renamed or given another type. A scrub needs no column, so the request goes on if its rows
    /// were deleted before that and cannot have come back.
    async fn go_on_without_column(&mut self, table: &mut dyn Table, facts: &Facts, error: &Error) -> Result<()> {
        let ledger = &mut self.ledger;
        if ledger.step == ErasureStep::Wait && matches!(error, Error::NoSuchColumn { .. }) {
            self.finish(vec![error.to_string()]);
            return Ok(());
        }
        match ledger.progress.clear_at {
            Some(serial) if !table.changes_since(serial).await?.was_restored => {
                (self.selector, ledger.progress.clear_at) = (None, facts.serial());
                if ledger.step == ErasureStep::Search {
                    ledger.step = ErasureStep::Scrub;
                }
            }
            _ => self.blockers.lasting.push(Notice::column_lost(error)),
        }
        Ok(())
    }
}
