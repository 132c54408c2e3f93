//! Leases keep runs from repeating each other's work. No table's safety rests on them.

use std::time::Duration;

use sqlx::{AnyConnection, Row};

use crate::dataset::{dataset, select_datasets};
use crate::{Dataset, DatasetId, DatasetOutcome, Result, Run, Timestamp};

/// How long a run's leases outlast its last [heartbeat](Run::heartbeat).
pub const LEASE_TIME: Duration = Duration::from_secs(45);

/// A dataset that a run holds, as it was when the run took it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// The dataset.
    pub dataset: Dataset,
    /// What its engine last asked to have stored.
    pub cache: Option<Vec<u8>>,
}

impl Run {
    /// Extends all of the run's leases.
    pub async fn heartbeat(&self, now: Timestamp) -> Result<()> {
        sqlx::query("UPDATE runs SET alive_until = $2 WHERE id = $1 AND alive_until > 0")
            .bind(self.id)
            .bind((now + LEASE_TIME).timestamp_micros())
            .execute(&self.catalog.work)
            .await?;
        Ok(())
    }

    /// Takes a dataset's lease. None if a live run holds it, a run has finished it since this one started, or it is
    /// no longer registered.
    pub async fn claim(&self, id: &DatasetId, now: Timestamp) -> Result<Option<Claim>> {
        match self.try_claim(id, now).await? {
            None if self.catalog.end_dead_runs().await? => self.try_claim(id, now).await,
            claim => Ok(claim),
        }
    }

    async fn try_claim(&self, id: &DatasetId, now: Timestamp) -> Result<Option<Claim>> {
        let mut connection = self.catalog.work.acquire().await?;
        let taken = sqlx::query(
            "UPDATE leases SET held_by = $1
             WHERE environment = $2 AND name = $3 AND done_for < $1
               AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = leases.held_by AND alive_until > $4)",
        )
        .bind(self.id)
        .bind(id.environment.as_str())
        .bind(id.name())
        .bind(now.timestamp_micros())
        .execute(&mut *connection)
        .await?;
        if taken.rows_affected() == 1 { self.read_held(&mut connection, id).await } else { Ok(None) }
    }

    /// The dataset as it is now, if this run still holds its lease.
    pub async fn held(&self, id: &DatasetId) -> Result<Option<Claim>> {
        self.read_held(&mut *self.catalog.work.acquire().await?, id).await
    }

    async fn read_held(&self, connection: &mut AnyConnection, id: &DatasetId) -> Result<Option<Claim>> {
        let row = sqlx::query(select_datasets!(
            ", c.content",
            "LEFT JOIN caches c ON c.environment = d.environment AND c.name = d.name
             WHERE d.environment = $1 AND d.name = $2 AND l.held_by = $3"
        ))
        .bind(id.environment.as_str())
        .bind(id.name())
        .bind(self.id)
        .fetch_optional(connection)
        .await?;
        row.map(|row| Ok(Claim { dataset: dataset(&row)?, cache: row.try_get("content")? })).transpose()
    }

    /// Marks a dataset finished and frees its lease. An idle dataset has no `outcome`, and `cache` is a new one.
    ///
    /// If the lease has passed to another run, only the outcome is recorded.
    pub async fn release(
        &self,
        id: &DatasetId,
        outcome: Option<&DatasetOutcome>,
        cache: Option<&[u8]>,
        now: Timestamp,
    ) -> Result<()> {
        let free = sqlx::query(
            "UPDATE leases
             SET held_by = NULL, done_for = (SELECT value FROM counters WHERE name = 'runs'), swept_at = $4,
                 last_error = $5
             WHERE held_by = $1 AND environment = $2 AND name = $3",
        )
        .bind(self.id)
        .bind(id.environment.as_str())
        .bind(id.name())
        .bind(now.timestamp_micros())
        .bind(outcome.and_then(|outcome| outcome.error.as_deref()));
        if outcome.is_none() && cache.is_none() {
            return Ok(free.execute(&self.catalog.work).await.map(drop)?);
        }

        let mut transaction = self.catalog.work.begin().await?;
        let was_held = free.execute(&mut *transaction).await?.rows_affected() == 1;
        if let Some(cache) = cache.filter(|_| was_held) {
            sqlx::query(
                "INSERT INTO caches (environment, name, content) VALUES ($1, $2, $3)
                 ON CONFLICT (environment, name) DO UPDATE SET content = $3",
            )
            .bind(id.environment.as_str())
            .bind(id.name())
            .bind(cache)
            .execute(&mut *transaction)
            .await?;
        }
        if let Some(outcome) = outcome {
            self.insert(&mut transaction, outcome).await?;
        }
        Ok(transaction.commit().await?)
    }
}
