//! Puts what a policy owes on the ledger. All the rows that wait for the same scrub share one request.

use lake_catalog::{Dataset, ErasureDetails, ErasureKind, ErasureStep, NewErasure, Target};
use lake_engine::{Facts, Timestamp};

use super::entries::{Entry, Erasures};
use crate::plan::erasure::first_expired;
use crate::plan::rules::Rules;
use crate::{Result, Retention};

impl Retention {
    /// Records that the due rows will need a scrub, unless older rows already do. Call it before they are deleted, so
    /// that a kill in between cannot lose the record.
    pub(crate) async fn note_expiry(&self, dataset: &Dataset, facts: &Facts, rules: &Rules) -> Result<()> {
        match first_expired(facts, rules) {
            Some(since) if dataset.sweep_state.unerased_since.is_none_or(|known| known > since) => {
                Ok(self.catalog.note_expiry(&dataset.id, since).await?)
            }
            _ => Ok(()),
        }
    }
}

impl Entry {
    /// Whether it is the request that newly expired and deleted rows join.
    pub(crate) fn awaits_policy_scrub(&self) -> bool {
        self.ledger.kind == ErasureKind::Policy && self.ledger.is_active() && self.ledger.step != ErasureStep::CleanUp
    }
}

impl Erasures<'_> {
    /// Opens or updates the policy's request. Call it before any row is expired.
    pub(crate) async fn note_policy(&mut self, facts: &Facts, rules: &Rules) -> Result<()> {
        let Some(policy) = rules.erasure else { return Ok(()) };
        let due_since = first_expired(facts, rules).filter(|_| facts.expiry_blocker.is_none());
        let is_due = policy.is_scrub_due(due_since, facts, rules);
        // A purge leaves `unerased_since` set, in case a sweep ran beside it.
        let is_just_scrubbed = facts.last_scrub.is_some() && facts.last_scrub == facts.serial();
        let owed = policy.unerased_since.filter(|_| is_due || !is_just_scrubbed).into_iter().chain(due_since).min();
        // 1970 means that the table was never scrubbed. Its days count from when erasure first reaches it.
        let since = owed.filter(|since| *since > Timestamp::UNIX_EPOCH).unwrap_or(rules.now);
        let step = if is_due { ErasureStep::Scrub } else { ErasureStep::Wait };
        match self.entries.iter_mut().rfind(|entry| entry.awaits_policy_scrub()) {
            Some(Entry { ledger, .. }) => {
                ledger.requested_at = ledger.requested_at.min(since);
                ledger.deadline = ledger.requested_at + policy.within;
                // The catalog forgets what is owed at a scrub, so the request's own time counts too.
                if is_due || policy.is_scrub_due(Some(ledger.requested_at), facts, rules) {
                    ledger.step = ErasureStep::Scrub;
                }
            }
            None if is_due || owed.is_some() => {
                let new = NewErasure {
                    kind: ErasureKind::Policy,
                    scope: Target::Dataset(self.dataset.id.clone()),
                    requested_at: since,
                    deadline: since + policy.within,
                    details: ErasureDetails::default(),
                    selector: None,
                };
                self.open(&new, step).await?;
            }
            None => {}
        }
        Ok(())
    }

    /// Counts the rows of an expiry towards the policy's request.
    pub(crate) fn note_expired(&mut self, rows: u64) {
        if let Some(entry) = self.entries.iter_mut().rfind(|entry| entry.awaits_policy_scrub()) {
            entry.add_deleted(rows);
        }
    }
}
