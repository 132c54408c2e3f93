//! Stops the work on erasures that cannot or need not be finished. None of them ever counts as done.

use std::collections::HashSet;

use chrono::TimeDelta;
use serde_json::json;
use sqlx::Row;

use super::ledger::{LedgerEntry, entry, select_entries};
use super::record::{ErasureKind, StoredNotice, Waiver};
use crate::{Change, EnvName, Error, Result, Target, Timestamp};

impl LedgerEntry {
    /// Marks the entry as one that lake no longer works on.
    pub fn waive(&mut self, by: &str, at: Timestamp, reason: &str) {
        self.progress.waived = Some(Waiver { by: by.to_owned(), at, reason: reason.to_owned() });
        self.progress.waiting_for = None;
        if self.progress.blockers.is_empty() {
            self.progress.blockers.push(StoredNotice { kind: "waived".to_owned(), message: reason.to_owned() });
        }
    }
}

impl Change {
    /// Gives up those of a request's blocked datasets whose tables are at `uris`, and returns how many there were. They stay
    /// blocked, but sweeps leave them alone and they are never overdue.
    pub async fn waive_erasure(&mut self, id: u64, uris: &HashSet<&str>, reason: &str) -> Result<u64> {
        let target = Target::Environment(self.erasure(id, None).await?.scope.parse::<Target>()?.environment().clone());
        let query = sqlx::query(select_entries!("WHERE x.erasure = $1 AND x.is_active = 1 AND x.state = 'blocked'"));
        let mut rows = query.bind(id.cast_signed()).fetch_all(self.connection()).await?;
        rows.retain(|row| row.try_get::<String, _>("uri").is_ok_and(|uri| uris.contains(uri.as_str())));
        if reason.trim().is_empty() {
            return Err(Error::Invalid { message: "a waiver needs a reason".to_owned() });
        }
        if rows.is_empty() {
            return Err(Error::Invalid {
                message: format!(
                    "erasure {id} has no blocked dataset to waive, or only one that a hold's release will finish"
                ),
            });
        }
        let mut datasets = Vec::new();
        for row in &rows {
            let mut entry = entry(row)?;
            entry.waive(&self.actor, self.at, reason);
            self.save_erasure(&mut entry).await?;
            datasets.push(row.try_get::<String, _>("dataset")?);
        }
        self.record("erasure.waived", &target, json!({ "erasure": id, "reason": reason, "datasets": datasets }))
            .await?;
        Ok(rows.len() as u64)
    }

    /// For a table that is being unregistered. A policy's erasure ends with its policy, but what somebody has asked for
    /// is still owed.
    pub(crate) async fn suspend_erasures(&mut self, uri: &str) -> Result<()> {
        for mut entry in self.unfinished_erasures(uri).await?.into_iter().filter(LedgerEntry::is_active) {
            let message = "the dataset was unregistered; register its table again for the erasure to go on".to_owned();
            entry.progress.blockers = vec![StoredNotice { kind: "unregistered".to_owned(), message }];
            if entry.kind == ErasureKind::Policy {
                entry.progress.blockers.clear();
                entry.waive(&self.actor, self.at, "the dataset was unregistered");
            }
            self.save_erasure(&mut entry).await?;
        }
        Ok(())
    }

    /// Makes the requests of an environment's policies follow those policies' days.
    pub(crate) async fn update_policy_erasures(&mut self, environment: &EnvName) -> Result<()> {
        let sql = select_entries!("WHERE e.environment = $1 AND e.is_active = 1 AND e.kind = 'policy'");
        for row in sqlx::query(sql).bind(environment.as_str()).fetch_all(self.connection()).await? {
            let (mut entry, uri) = (entry(&row)?, row.try_get::<String, _>("uri")?);
            match self.dataset_at(&uri).await?.and_then(|dataset| dataset.policy.erase_after_days) {
                Some(days) => entry.deadline = entry.requested_at + TimeDelta::days(days.into()),
                None => entry.waive(&self.actor, self.at, "erasure was turned off"),
            }
            self.save_erasure(&mut entry).await?;
            if !entry.is_active() {
                // If erasure is turned on again, it starts from a new scrub.
                let forget_scrubs = sqlx::query(
                    "UPDATE sweep_states SET unerased_since = 0
                     WHERE (environment, name) IN (SELECT environment, name FROM datasets WHERE uri = $1)",
                );
                forget_scrubs.bind(&uri).execute(self.connection()).await?;
            }
        }
        Ok(())
    }
}
