//! Past and present sweeps, as `lake runs` and the API report them.

use serde::Serialize;
use sqlx::Row;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use crate::row::Columns;
use crate::{Catalog, DatasetId, EnvName, Filter, Result, Timestamp, View};

/// How long the record of a sweep is kept if that sweep changed nothing and did not fail. Other records are kept for good.
pub const IDLE_RUN_DAYS: u32 = 90;

/// What a run did to one dataset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct DatasetOutcome {
    /// `ENV/NAME`, or `ENV/` for a followed directory that could not be read.
    pub dataset: String,
    /// Rows before this time were expired.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub cutoff: Option<Timestamp>,
    /// Rows deleted.
    pub rows_expired: u64,
    /// Bytes of new files.
    pub bytes_written: u64,
    /// Bytes moved to a cold tier.
    pub bytes_moved: u64,
    /// Bytes of deleted files.
    pub bytes_freed: u64,
    /// Versions removed.
    pub versions_removed: u64,
    /// Why the sweep failed on the dataset. The counts cover the steps that succeeded.
    pub error: Option<String>,
}

impl DatasetOutcome {
    /// The error with any NUL replaced, because PostgreSQL cannot store one in text.
    pub(crate) fn storable_error(&self) -> Option<String> {
        self.error.as_ref().map(|error| error.replace('\0', "\u{fffd}"))
    }
}

/// Whether a run is in progress, or how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// It is in progress.
    Running,
    /// It finished, and no dataset failed.
    Succeeded,
    /// It finished, and some dataset failed.
    Failed,
    /// It was told to stop or lost its catalog, and left the rest of the pass undone.
    Stopped,
    /// It was killed, or has stalled.
    Interrupted,
}

/// A past or present sweep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct RunRecord {
    /// Counts up from 1. The run's commits carry it.
    pub id: u64,
    /// The run that began the pass which this one worked on.
    pub pass: u64,
    /// Whether it is in progress, or how it ended.
    pub status: RunStatus,
    /// Who started it.
    pub actor: String,
    /// The environment or dataset that it was limited to.
    pub scope: Option<String>,
    /// The time that its cutoffs were counted back from.
    #[schema(value_type = String, format = DateTime)]
    pub now: Timestamp,
    /// When it started.
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// When it finished.
    #[schema(value_type = Option<String>, format = DateTime)]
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
    /// The last `limit` runs, newest first.
    pub async fn runs(&self, limit: u32) -> Result<Vec<RunRecord>> {
        self.runs_before(None, u64::MAX, limit).await
    }

    /// Like [`Catalog::runs`], but only the runs whose id is below `before`.
    ///
    /// With an environment, it returns only the runs that covered that environment, and leaves out what they did in
    /// others. A run over all environments then counts only the datasets that it changed or failed on.
    pub async fn runs_before(&self, environment: Option<&EnvName>, before: u64, limit: u32) -> Result<Vec<RunRecord>> {
        self.runs_matching(&Filter::page(environment, before, limit)).await
    }

    /// The runs that pass `filter`, newest first. See [`Catalog::runs_before`] for an environment.
    ///
    /// With a dataset, it returns the runs that changed it or failed on it, and leaves out what they did to others.
    pub async fn runs_matching(&self, filter: &Filter) -> Result<Vec<RunRecord>> {
        let mut view = self.view().await?;
        let environment = filter.dataset.as_ref().map(DatasetId::environment).or(filter.environment.as_ref());
        let (environment, name) = (environment.map(EnvName::as_str), filter.dataset.as_ref().map(DatasetId::name));
        let query = sqlx::query(self.dialect.sql(
            "SELECT *, {now} AS now FROM runs
             WHERE ($1 IS NULL OR scope IS NULL OR substr(scope || '/', 1, length($1) + 1) = $1 || '/')
               AND ($2 IS NULL OR id IN (SELECT run_id FROM run_datasets WHERE environment = $8 AND name = $9))
               AND ($3 IS NULL OR actor = $3) AND started_at >= $4 AND started_at < $5 AND id < $6
             ORDER BY id DESC LIMIT $7",
        ));
        let query = filter.bind(query).bind(environment).bind(name);
        let mut records = Vec::new();
        for row in query.fetch_all(view.connection()).await? {
            let id: i64 = row.try_get("id")?;
            let scope: Option<String> = row.try_get("scope")?;
            let own = |column| {
                if environment.is_some() && scope.is_none() || name.is_some() { Ok(0) } else { row.count(column) }
            };
            let (idle, skipped) = (own("idle")?, own("skipped")?);
            let query = sqlx::query(
                "SELECT * FROM run_datasets
                 WHERE run_id = $1 AND ($2 IS NULL OR environment = $2) AND ($3 IS NULL OR name = $3)",
            );
            let query = query.bind(id).bind(environment).bind(name);
            let mut datasets: Vec<_> =
                query.fetch_all(view.connection()).await?.iter().map(outcome).collect::<Result<_>>()?;
            datasets.sort_by(|a, b| a.dataset.cmp(&b.dataset));
            let errors = datasets.iter().filter(|dataset| dataset.error.is_some()).count() as u64;
            let finished_at = row.time("finished_at")?;
            let status = match finished_at {
                Some(_) if errors > 0 => RunStatus::Failed,
                Some(_) if row.flag("stopped")? => RunStatus::Stopped,
                Some(_) => RunStatus::Succeeded,
                None if row.time("alive_until")? > row.time("now")? && !self.has_died(id) => RunStatus::Running,
                None => RunStatus::Interrupted,
            };
            records.push(RunRecord {
                id: id.cast_unsigned(),
                pass: row.count("pass")?,
                status,
                actor: row.try_get("actor")?,
                scope,
                now: row.time("as_of")?.unwrap_or_default(),
                started_at: row.time("started_at")?.unwrap_or_default(),
                finished_at,
                swept: idle + datasets.len() as u64 - errors,
                errors,
                skipped,
                datasets,
            });
        }
        Ok(records)
    }
}

impl View {
    /// The runs that are on record as having expired rows from a dataset, oldest first.
    pub async fn expiring_runs(&mut self, id: &DatasetId) -> Result<Vec<u64>> {
        let sql =
            "SELECT run_id FROM run_datasets WHERE environment = $1 AND name = $2 AND rows_expired > 0 ORDER BY 1";
        let runs =
            sqlx::query_scalar(sql).bind(id.environment.as_str()).bind(id.name()).fetch_all(self.connection()).await?;
        Ok(runs.into_iter().map(i64::cast_unsigned).collect())
    }
}

fn outcome(row: &AnyRow) -> Result<DatasetOutcome> {
    Ok(DatasetOutcome {
        dataset: DatasetId::to_string(&row.dataset_id()?),
        cutoff: row.time("cutoff")?,
        rows_expired: row.count("rows_expired")?,
        bytes_written: row.count("bytes_written")?,
        bytes_moved: row.count("bytes_moved")?,
        bytes_freed: row.count("bytes_freed")?,
        versions_removed: row.count("versions_removed")?,
        error: row.try_get("error")?,
    })
}
