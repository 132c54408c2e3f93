//! Finds the rows that other programs have deleted or changed, by reading each of a table's commits once.
//!
//! A policy has to erase them, and a purge that is run again has to start anew for them.

use lake_catalog::{Dataset, Watch};
use lake_engine::{Capability, Facts, Table, Timestamp, wall_clock};

use super::or_without_history;
use crate::plan::rules::Rules;
use crate::{Result, Retention};

/// How far one table's history has been read.
pub(crate) struct DeleteWatch {
    /// With none, the history is read from the last scrub on.
    last: Option<Watch>,
    /// The earliest time of a delete that has not been noticed, where the table no longer shows the real one.
    checked_at: Timestamp,
    /// Until then, another purge continues the last one.
    pub(crate) purge_until: Option<Timestamp>,
    is_for_policy: bool,
    stored: (Option<Watch>, Option<Timestamp>),
}

impl DeleteWatch {
    pub(crate) fn of(dataset: &Dataset) -> Self {
        let (state, now) = (dataset.sweep_state, wall_clock());
        // A sweep that finds no new version does not store the watch again.
        let swept_at = dataset.last_swept_at.filter(|_| dataset.last_error.is_none()).unwrap_or_default();
        Self {
            last: state.watch,
            checked_at: state.watch.map_or(now, |watch| watch.at.max(swept_at)),
            purge_until: state.purge_continues_until.filter(|until| *until > now),
            is_for_policy: dataset.policy.erases_deletes(),
            stored: (state.watch, state.purge_continues_until),
        }
    }

    /// Call it after a scrub, which has dealt with every earlier delete.
    pub(crate) fn restart(&mut self) {
        (self.last, self.checked_at) = (None, wall_clock());
    }

    /// When rows were first removed, other than by an expiry, in the versions that have not been checked.
    pub(crate) async fn first_removal(
        &self,
        table: &mut dyn Table,
        facts: &Facts,
    ) -> lake_engine::Result<Option<Timestamp>> {
        let serial = facts.serial().ok_or(lake_engine::Error::Unsupported { capability: Capability::History })?;
        let Some(scrub) = facts.last_scrub else { return Ok(Some(self.checked_at)) };
        if self.last.is_some_and(|last| last.serial == serial) {
            return Ok(None);
        }
        let removed_at = table.changes_since(self.last.map_or(scrub, |last| last.serial)).await?.removed_at;
        Ok(removed_at.map(|at| if self.last.is_some() && at > Timestamp::UNIX_EPOCH { at } else { self.checked_at }))
    }

    /// Adds the deletes that have not been noticed yet to what the policy in `rules` owes. It writes nothing.
    pub(crate) async fn look(
        &mut self,
        table: &mut dyn Table,
        facts: &Facts,
        rules: &mut Rules,
    ) -> Result<Option<Timestamp>> {
        if !self.is_for_policy && self.purge_until.is_none() {
            self.last = None;
            return Ok(None);
        }
        let removed_at = or_without_history(self.first_removal(table, facts).await, None)?;
        self.purge_until = self.purge_until.filter(|_| removed_at.is_none());
        if self.last.map(|last| last.serial) != facts.serial() {
            self.last = facts.serial().map(|serial| Watch { serial, at: wall_clock() });
        }
        let Some(policy) = rules.erasure.as_mut().filter(|_| self.is_for_policy) else { return Ok(None) };
        let is_unexplained = policy.unerased_since.is_none() && facts.total(|part| part.deleted_rows) > 0;
        let since = removed_at.or(is_unexplained.then_some(self.checked_at));
        policy.unerased_since = policy.unerased_since.into_iter().chain(since).min();
        Ok(since)
    }

    /// [`DeleteWatch::look`], and records what it found before it records how far it has read.
    pub(crate) async fn advance(
        &mut self,
        retention: &Retention,
        dataset: &Dataset,
        table: &mut dyn Table,
        facts: &Facts,
        rules: &mut Rules,
    ) -> Result<()> {
        if let Some(since) = self.look(table, facts, rules).await? {
            retention.catalog.note_expiry(&dataset.id, since).await?;
        }
        self.save(retention, dataset).await
    }

    pub(crate) async fn save(&mut self, retention: &Retention, dataset: &Dataset) -> Result<()> {
        if self.stored != (self.last, self.purge_until) {
            retention.catalog.note_watch(&dataset.id, self.last, self.purge_until).await?;
            self.stored = (self.last, self.purge_until);
        }
        Ok(())
    }
}
