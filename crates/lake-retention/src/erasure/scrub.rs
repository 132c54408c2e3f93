//! Ties each request to the scrub that removed its rows, and unties it if a restore takes that scrub back.

use lake_catalog::{CoveredRows, Dataset, ErasureKind, ErasureStep};
use lake_engine::{Changes, Error, Facts, Table, wall_clock};

use super::covered::{covered_by, facts_of_covered};
use super::entries::{Entry, Erasures};
use super::or_without_history;
use crate::Result;
use crate::notices::Notice;
use crate::plan::rules::Rules;

/// Whether the current version still descends from the scrub that made version `scrub`, and nothing has undone it.
pub(crate) fn still_stands(scrub: Option<u64>, facts: &Facts) -> bool {
    !facts.needs_scrub && facts.last_scrub >= scrub
}

impl Erasures<'_> {
    /// Sends each request whose scrub no longer stands back to be scrubbed.
    pub(crate) async fn review_scrubs(&mut self, table: &mut dyn Table, facts: &Facts) -> Result<()> {
        for entry in
            self.ready_for(ErasureStep::CleanUp).filter(|entry| !still_stands(entry.ledger.progress.scrub, facts))
        {
            entry.scrub_again(table).await?;
        }
        Ok(())
    }

    /// Records that a scrub has failed.
    pub(crate) fn note_failed_scrub(&mut self, error: &Error) {
        self.ready_for(ErasureStep::Scrub).for_each(|entry| entry.blockers.add_failure(error));
    }

    /// Records a scrub that was made after `before` was read. Returns false if a restore has already taken it back.
    pub(crate) async fn note_scrub(&mut self, table: &mut dyn Table, before: &Facts, rules: &Rules) -> Result<bool> {
        let after = table.facts(&rules.facts_options()).await?;
        let stands = match after.last_scrub {
            None => after.serial().is_none(),
            Some(scrub) if Some(scrub) > before.serial() => true,
            // The table needed no new scrub, or it has been restored to an older one.
            Some(scrub) => !or_without_history(table.changes_since(scrub).await, Changes::default())?.was_restored,
        };
        let dataset = self.dataset;
        let is_waiting = |entry: &Entry| entry.awaits_policy_scrub() && entry.blockers.is_empty();
        for entry in self.active().filter(|entry| entry.is_ready_for(ErasureStep::Scrub) || is_waiting(entry)) {
            entry.ledger.step = ErasureStep::Scrub;
            if !stands {
                entry.blockers.transient = Some(Notice::scrub_undone());
            } else if entry.has_no_live_rows(table, &after, dataset, rules).await? {
                entry.ledger.step = ErasureStep::CleanUp;
                (entry.ledger.progress.scrub, entry.ledger.progress.scrubbed_at) =
                    (after.last_scrub, Some(wall_clock()));
            }
        }
        self.save().await?;
        Ok(stands)
    }
}

impl Entry {
    /// A forget deletes its rows again, and a policy expires them again. A purge cannot know which of the restored rows
    /// the application had deleted, so it stops.
    pub(super) async fn scrub_again(&mut self, table: &mut dyn Table) -> Result<()> {
        let ledger = &mut self.ledger;
        (ledger.step, ledger.progress.scrubbed_at) = (ErasureStep::Scrub, None);
        if let (ErasureKind::Purge, Some(scrub)) = (ledger.kind, ledger.progress.scrub)
            && or_without_history(table.changes_since(scrub).await, Changes::default())?.has_restored_rows
        {
            self.note_rows_are_back();
        }
        Ok(())
    }

    fn note_rows_are_back(&mut self) {
        (self.ledger.step, self.ledger.progress.rows_are_back) = (ErasureStep::Wait, true);
        self.blockers.lasting.push(Notice::rows_are_back());
    }

    /// Whether the expired rows that it covers were all deleted by the time of `facts`. If not, it records why.
    async fn has_no_live_rows(
        &mut self,
        table: &mut dyn Table,
        facts: &Facts,
        dataset: &Dataset,
        rules: &Rules,
    ) -> Result<bool> {
        let (progress, expired_now) = (&mut self.ledger.progress, covered_by(dataset, rules));
        if self.ledger.kind == ErasureKind::Policy && progress.covers.is_none() {
            progress.covers.clone_from(&expired_now);
        }
        let Some(covers) = progress.covers.clone() else { return Ok(true) };
        let read = match Some(&covers) == expired_now.as_ref() {
            true => Ok(facts.clone()),
            false => facts_of_covered(table, &covers, rules).await,
        };
        let facts = match read {
            Err(crate::Error::Engine { source: error @ (Error::BadTimeColumn { .. } | Error::BadFilter { .. }) }) => {
                self.blockers.lasting.push(Notice::column_lost(&error));
                return Ok(false);
            }
            read => read?,
        };
        self.blockers.lasting.extend(facts.unread_parts.as_deref().map(Notice::cold_tier_unreadable));
        let are_due = expired_now
            .is_some_and(|now| now.cutoff >= covers.cutoff && CoveredRows { cutoff: covers.cutoff, ..now } == covers);
        match (facts.total(|part| part.due_rows), facts.expiry_blocker) {
            (0, _) => return Ok(self.blockers.is_empty()),
            (_, Some(blocker)) if are_due => self.blockers.lasting.push(blocker.into()),
            (rows, None) if are_due => self.blockers.transient = Some(Notice::expiry_postponed(rows)),
            _ if self.ledger.kind == ErasureKind::Policy => {
                self.ledger.waive("policy", wall_clock(), "its rows were put back, and the policy now keeps them");
            }
            _ => self.note_rows_are_back(),
        }
        Ok(false)
    }
}
