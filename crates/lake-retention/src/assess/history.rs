//! Finds the rows that other programs have deleted or changed, by reading each of a table's commits once.
//!
//! A policy has to erase them, and a purge that is run again has to start anew for them.

use lake_catalog::{Dataset, HistoryPosition};
use lake_engine::{Capability, Facts, Result, Table, Timestamp, wall_clock};

/// How far one table's history has been checked, and what that has found.
#[derive(Clone, Copy, Default)]
pub(crate) struct HistoryScan {
    /// With none, the history is read from the last scrub on.
    pub(crate) position: Option<HistoryPosition>,
    /// The earliest time of a delete that has not been noticed, where the table no longer shows the real one.
    pub(crate) checked_at: Timestamp,
    /// Until then, another purge continues the last one.
    pub(crate) purge_until: Option<Timestamp>,
    pub(crate) is_for_policy: bool,
    /// When the oldest row that is yet to be scrubbed expired or was deleted.
    pub(crate) unerased_since: Option<Timestamp>,
    /// When the first of the rows that the last advance found was deleted. The catalog does not have it yet.
    pub(crate) found: Option<Timestamp>,
}

impl HistoryScan {
    pub(crate) fn of(dataset: &Dataset) -> Self {
        let (state, now) = (dataset.sweep_state, wall_clock());
        // A sweep that finds no new version does not store the position again.
        let swept_at = dataset.last_swept_at.filter(|_| dataset.last_error.is_none()).unwrap_or_default();
        Self {
            position: state.history,
            checked_at: state.history.map_or(now, |position| position.at.max(swept_at)),
            purge_until: state.purge_continues_until.filter(|until| *until > now),
            is_for_policy: dataset.policy.erase_after_days.is_some(),
            unerased_since: state.unerased_since,
            found: None,
        }
    }

    /// The scan that follows a scrub, which has dealt with every earlier delete.
    pub(crate) fn restarted(self) -> Self {
        Self { position: None, checked_at: wall_clock(), found: None, ..self }
    }

    /// When rows were first removed, other than by an expiry, in the versions that have not been checked.
    pub(crate) async fn first_removal(self, table: &mut dyn Table, facts: &Facts) -> Result<Option<Timestamp>> {
        let (table, serial) = table.erasure().zip(facts.serial()).ok_or(Capability::Erasure)?;
        let Some(scrub) = facts.last_scrub else { return Ok(Some(self.checked_at)) };
        let checked = self.position.map(|position| position.serial);
        if checked == Some(serial) {
            return Ok(None);
        }
        let removed_at = table.changes_since(checked.unwrap_or(scrub)).await?.removed_at;
        Ok(removed_at.map(|at| if checked.is_some() && at > Timestamp::UNIX_EPOCH { at } else { self.checked_at }))
    }

    /// The scan once it has reached the version of `facts`.
    pub(crate) async fn advanced(mut self, table: &mut dyn Table, facts: &Facts) -> Result<Self> {
        if !self.is_for_policy && self.purge_until.is_none() {
            return Ok(Self { position: None, ..self });
        }
        let removed_at = self.first_removal(table, facts).await?;
        self.purge_until = self.purge_until.filter(|_| removed_at.is_none());
        if self.position.map(|position| position.serial) != facts.serial() {
            self.position = facts.serial().map(|serial| HistoryPosition { serial, at: wall_clock() });
        }
        let is_unexplained = self.unerased_since.is_none() && facts.total(|part| part.deleted_rows) > 0;
        let found = removed_at.or(is_unexplained.then_some(self.checked_at)).filter(|_| self.is_for_policy);
        Ok(Self { unerased_since: self.unerased_since.into_iter().chain(found).min(), found, ..self })
    }
}
