use std::fs::File;

use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::catalog::next;
use crate::row::Columns;
use crate::{Catalog, DatasetId, LEASE_TIME, Result, Target, Timestamp};

/// A sweep in progress. Dropping it without [`Run::finish`] is the same as being killed.
#[derive(Debug)]
pub struct Run {
    pub(crate) id: i64,
    pub(crate) catalog: Catalog,
    _alive: File,
}

/// What a run did to one dataset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DatasetOutcome {
    /// `ENV/NAME`, or `ENV/` for a root that could not be followed.
    pub dataset: String,
    /// Rows before this time were expired.
    pub cutoff: Option<Timestamp>,
    /// Rows deleted.
    pub rows_expired: u64,
    /// Bytes of new files.
    pub bytes_written: u64,
    /// Bytes of deleted files.
    pub bytes_freed: u64,
    /// Versions removed.
    pub versions_removed: u64,
    /// Why it failed. The counts are of the steps that did not.
    pub error: Option<String>,
}

/// How a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// It is at work.
    Running,
    /// It finished, and no dataset failed.
    Succeeded,
    /// It finished, and some dataset failed.
    Failed,
    /// It was killed, or has stalled.
    Interrupted,
}

/// A past or present sweep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunRecord {
    /// Counts up from 1. The run's commits carry it.
    pub id: u64,
    /// How it stands.
    pub status: RunStatus,
    /// Who started it.
    pub actor: String,
    /// The environment or dataset that it was limited to.
    pub scope: Option<String>,
    /// The time that its cutoffs were counted back from.
    pub now: Timestamp,
    /// When it started.
    pub started_at: Timestamp,
    /// When it finished.
    pub finished_at: Option<Timestamp>,
    /// Datasets that finished without error, idle ones included.
    pub swept: u64,
    /// Datasets that failed.
    pub errors: u64,
    /// Datasets that were left to another run.
    pub skipped: u64,
    /// The datasets that it changed or failed on.
    pub datasets: Vec<DatasetOutcome>,
}

impl Catalog {
    /// Records the start of a sweep at `now`, whose cutoffs count back from `as_of`.
    pub async fn start_run(
        &self,
        actor: &str,
        scope: Option<&Target>,
        as_of: Timestamp,
        now: Timestamp,
    ) -> Result<Run> {
        let mut transaction = self.work.begin().await?;
        let id = next(&mut transaction, "runs").await?;
        let alive = self.liveness.announce(id)?;
        sqlx::query(
            "INSERT INTO runs (id, actor, scope, as_of, started_at, alive_until) VALUES ($1, $2, $3, $4, $5, $6)",
        )
        .bind(id)
        .bind(actor)
        .bind(scope.map(Target::to_string))
        .bind(as_of.timestamp_micros())
        .bind(now.timestamp_micros())
        .bind((now + LEASE_TIME).timestamp_micros())
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        self.end_dead_runs().await?;
        Ok(Run { id, catalog: self.clone(), _alive: alive })
    }

    /// Frees the leases of the runs that have died on this machine. Returns whether there were any.
    pub(crate) async fn end_dead_runs(&self) -> Result<bool> {
        let mut runs: Vec<i64> =
            sqlx::query_scalar("SELECT id FROM runs WHERE alive_until > 0").fetch_all(&self.work).await?;
        runs.retain(|run| self.liveness.has_died(*run));
        for run in &runs {
            sqlx::query("UPDATE runs SET alive_until = 0 WHERE id = $1").bind(run).execute(&self.work).await?;
            self.liveness.forget(*run);
        }
        Ok(!runs.is_empty())
    }

    /// The last `limit` runs, newest first, as they stand at `now`.
    pub async fn runs(&self, limit: u32, now: Timestamp) -> Result<Vec<RunRecord>> {
        let mut view = self.view().await?;
        let query = sqlx::query("SELECT * FROM runs ORDER BY id DESC LIMIT $1").bind(i64::from(limit));
        let mut records = Vec::new();
        for row in query.fetch_all(view.connection()).await? {
            let id: i64 = row.try_get("id")?;
            let query = sqlx::query("SELECT * FROM run_datasets WHERE run_id = $1 ORDER BY environment, name").bind(id);
            let datasets: Vec<_> =
                query.fetch_all(view.connection()).await?.iter().map(outcome).collect::<Result<_>>()?;
            let errors = datasets.iter().filter(|dataset| dataset.error.is_some()).count() as u64;
            let finished_at = row.time("finished_at")?;
            let status = match finished_at {
                Some(_) if errors > 0 => RunStatus::Failed,
                Some(_) => RunStatus::Succeeded,
                None if row.time("alive_until")? > Some(now) && !self.liveness.has_died(id) => RunStatus::Running,
                None => RunStatus::Interrupted,
            };
            records.push(RunRecord {
                id: id.cast_unsigned(),
                status,
                actor: row.try_get("actor")?,
                scope: row.try_get("scope")?,
                now: row.time("as_of")?.unwrap_or_default(),
                started_at: row.time("started_at")?.unwrap_or_default(),
                finished_at,
                swept: row.count("idle")? + datasets.len() as u64 - errors,
                errors,
                skipped: row.count("skipped")?,
                datasets,
            });
        }
        Ok(records)
    }
}

fn outcome(row: &AnyRow) -> Result<DatasetOutcome> {
    Ok(DatasetOutcome {
        dataset: DatasetId::to_string(&row.dataset_id()?),
        cutoff: row.time("cutoff")?,
        rows_expired: row.count("rows_expired")?,
        bytes_written: row.count("bytes_written")?,
        bytes_freed: row.count("bytes_freed")?,
        versions_removed: row.count("versions_removed")?,
        error: row.try_get("error")?,
    })
}

impl Run {
    /// The run's number.
    pub fn id(&self) -> u64 {
        self.id.cast_unsigned()
    }

    /// Records a failure for which the run holds no lease.
    pub async fn record(&self, outcome: &DatasetOutcome) -> Result<()> {
        self.insert(&mut *self.catalog.work.acquire().await?, outcome).await
    }

    pub(crate) async fn insert(&self, connection: &mut AnyConnection, outcome: &DatasetOutcome) -> Result<()> {
        let (environment, name) = outcome.dataset.split_once('/').unwrap_or((&outcome.dataset, ""));
        sqlx::query(
            "INSERT INTO run_datasets
             (run_id, environment, name, cutoff, rows_expired, bytes_written, bytes_freed, versions_removed, error)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        )
        .bind(self.id)
        .bind(environment)
        .bind(name)
        .bind(outcome.cutoff.map(|cutoff| cutoff.timestamp_micros()))
        .bind(outcome.rows_expired.cast_signed())
        .bind(outcome.bytes_written.cast_signed())
        .bind(outcome.bytes_freed.cast_signed())
        .bind(outcome.versions_removed.cast_signed())
        .bind(outcome.error.as_deref())
        .execute(connection)
        .await?;
        Ok(())
    }

    /// Ends the run and frees any lease that it still has. `idle` and `skipped` count the datasets with no outcome.
    pub async fn finish(&self, idle: u64, skipped: u64, now: Timestamp) -> Result<()> {
        sqlx::query("UPDATE runs SET finished_at = $2, alive_until = 0, idle = $3, skipped = $4 WHERE id = $1")
            .bind(self.id)
            .bind(now.timestamp_micros())
            .bind(idle.cast_signed())
            .bind(skipped.cast_signed())
            .execute(&self.catalog.work)
            .await?;
        self.catalog.liveness.forget(self.id);
        Ok(())
    }
}
