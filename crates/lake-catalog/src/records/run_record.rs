//! Past and present sweeps, as `lake runs` and the API report them.

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};
use utoipa::ToSchema;

use crate::database::row::Columns;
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
    /// Rows deleted for forget requests.
    pub rows_forgotten: u64,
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
    /// In the order of the columns of `run_totals`.
    pub(crate) fn counts(&self) -> [u64; 5] {
        [1, self.error.is_some().into(), self.rows_expired, self.bytes_moved, self.bytes_freed]
    }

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
    /// The rows that it deleted, in all.
    pub rows_expired: u64,
    /// The bytes that it moved to cold tiers.
    pub bytes_moved: u64,
    /// The bytes of the files that it deleted.
    pub bytes_freed: u64,
    /// While it runs: the datasets that it has finished, and all that it has in scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<[u64; 2]>,
    /// The datasets that it changed or failed on.
    pub datasets: Vec<DatasetOutcome>,
}

/// Which of a run's datasets to read.
#[derive(Clone, Copy, Debug)]
pub enum OutcomePage {
    /// All, in order of name.
    All,
    /// So many of those that failed.
    Failed(u32),
    /// Some of them: the failures first, and then those that lost the most rows.
    ByRows {
        /// How many to pass over.
        offset: u32,
        /// How many to read.
        limit: u32,
    },
}

/// The datasets from which a run deleted nothing, whatever was due. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omissions {
    /// Those that were on hold.
    pub held: Vec<String>,
    /// Those that it left to another run.
    pub skipped: Vec<String>,
}

impl Omissions {
    /// A run records at most this many names of each kind.
    pub const MAX_NAMES: usize = 1000;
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
        self.runs_with(filter, OutcomePage::All).await
    }

    /// Like [`Catalog::runs_matching`], with only some of each run's datasets. Its counts still cover them all.
    pub async fn runs_with(&self, filter: &Filter, page: OutcomePage) -> Result<Vec<RunRecord>> {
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
            let (idle, skipped, done, total) = (own("idle")?, own("skipped")?, own("done")?, own("total")?);
            let datasets = view.outcomes(id, environment, name, page).await?;
            let [changed, errors, rows_expired, bytes_moved, bytes_freed] = match name {
                Some(_) => sums_of(datasets.iter().map(DatasetOutcome::counts)),
                None => view.run_totals(id, environment).await?,
            };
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
                swept: idle + changed - errors,
                errors,
                skipped,
                rows_expired,
                bytes_moved,
                bytes_freed,
                progress: (status == RunStatus::Running && total > 0).then_some([done, total]),
                datasets,
            });
        }
        Ok(records)
    }
}

fn sums_of(counts: impl Iterator<Item = [u64; 5]>) -> [u64; 5] {
    counts.fold([0; 5], |sums, one| std::array::from_fn(|at| sums[at] + one[at]))
}

impl View {
    async fn run_totals(&mut self, run: i64, environment: Option<&str>) -> Result<[u64; 5]> {
        let query = sqlx::query_as::<_, (i64, i64, i64, i64, i64)>(
            "SELECT datasets, errors, rows_expired, bytes_moved, bytes_freed FROM run_totals
             WHERE run_id = $1 AND ($2 IS NULL OR environment = $2)",
        );
        let rows = query.bind(run).bind(environment).fetch_all(self.connection()).await?;
        Ok(sums_of(rows.into_iter().map(|row| <[_; 5]>::from(row).map(i64::cast_unsigned))))
    }

    async fn outcomes(
        &mut self,
        run: i64,
        environment: Option<&str>,
        name: Option<&str>,
        page: OutcomePage,
    ) -> Result<Vec<DatasetOutcome>> {
        let (rest, offset, limit) = match page {
            _ if name.is_some() => ("AND environment = $2 AND name = $3", 0, u32::MAX),
            OutcomePage::All => ("", 0, u32::MAX),
            OutcomePage::Failed(limit) => ("AND error IS NOT NULL ORDER BY environment, name", 0, limit),
            OutcomePage::ByRows { offset, limit } => {
                ("ORDER BY error IS NULL, rows_expired DESC, environment, name", offset, limit)
            }
        };
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT * FROM run_datasets WHERE run_id = $1 AND ($2 IS NULL OR environment = $2)
             AND ($3 IS NULL OR name = $3) {rest} LIMIT $4 OFFSET $5"
        )));
        let query = query.bind(run).bind(environment).bind(name).bind(i64::from(limit)).bind(i64::from(offset));
        let mut all: Vec<_> = query.fetch_all(self.connection()).await?.iter().map(outcome).collect::<Result<_>>()?;
        if matches!(page, OutcomePage::All) {
            all.sort_by(|a, b| a.dataset.cmp(&b.dataset));
        }
        Ok(all)
    }

    /// The datasets that a finished run found on hold or skipped, in one environment or in all.
    pub async fn omissions(&mut self, run: u64, only: Option<&EnvName>) -> Result<Omissions> {
        let query = sqlx::query("SELECT content FROM run_omissions WHERE run_id = $1").bind(run.cast_signed());
        let row = query.fetch_optional(self.connection()).await?;
        let mut omissions: Omissions = row.map(|row| row.json("content")).transpose()?.unwrap_or_default();
        let prefix = only.map(|name| format!("{name}/")).unwrap_or_default();
        for names in [&mut omissions.held, &mut omissions.skipped] {
            names.retain(|name| name.starts_with(&prefix));
        }
        Ok(omissions)
    }

    /// What was done to a dataset by each run that expired rows from it, and that ended at `since` or later.
    pub async fn expiries_since(&mut self, id: &DatasetId, since: Timestamp) -> Result<Vec<DatasetOutcome>> {
        let query = sqlx::query(
            "SELECT o.* FROM run_datasets o JOIN runs r ON r.id = o.run_id
             WHERE o.environment = $1 AND o.name = $2 AND o.rows_expired > 0
               AND COALESCE(r.finished_at, r.started_at + 86400000000) >= $3",
        );
        let query = query.bind(id.environment.as_str()).bind(id.name()).bind(since.timestamp_micros());
        query.fetch_all(self.connection()).await?.iter().map(outcome).collect()
    }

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
        rows_forgotten: row.count("rows_forgotten")?,
        bytes_moved: row.count("bytes_moved")?,
        bytes_freed: row.count("bytes_freed")?,
        versions_removed: row.count("versions_removed")?,
        error: row.try_get("error")?,
    })
}
