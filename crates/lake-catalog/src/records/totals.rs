//! Sums over each environment. They are recounted by each change to its datasets, and during a sweep.

use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use crate::database::row::Columns;
use crate::settings::environment::environment;
use crate::settings::policy::environment_policy;
use crate::{Catalog, DatasetOutcome, EnvName, Environment, Error, Result, Timestamp, View};

/// An environment's settings, its size, and the results of its sweeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Totals {
    /// Its settings.
    #[serde(flatten)]
    pub environment: Environment,
    /// The number of its datasets.
    pub datasets: u64,
    /// Datasets whose last sweep failed.
    pub datasets_failing: u64,
    /// Datasets that have a hold of their own.
    pub datasets_held: u64,
    /// Datasets whose live rows took more bytes than their cap after their last sweep.
    pub datasets_over_cap: u64,
    /// Datasets that a sweep has measured. `rows`, `hot_bytes` and `cold_bytes` cover only these.
    pub datasets_measured: u64,
    /// Live rows.
    pub rows: u64,
    /// The bytes of files in the tables' own locations.
    pub hot_bytes: u64,
    /// The bytes of files in cold tiers.
    pub cold_bytes: u64,
    /// When a sweep last finished with any of its datasets.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_swept_at: Option<Timestamp>,
    /// Each dataset that sweeps have reached was swept without error at this time or later.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_success_at: Option<Timestamp>,
    /// Why the last sweep could not look for new tables in a followed directory.
    pub discovery_error: Option<String>,
    /// Rows that sweeps and purges have expired.
    pub rows_expired: u64,
    /// Bytes that sweeps, purges and the maintenance between sweeps have freed, beyond those that they wrote. It never falls.
    pub bytes_freed: u64,
    /// Bytes that all sweeps have moved.
    pub bytes_moved: u64,
    /// How often a sweep has failed on a dataset or a followed directory.
    pub failures: u64,
}

impl Totals {
    /// Whether the last sweep failed on any of its datasets or followed directories.
    pub fn is_failing(&self) -> bool {
        self.datasets_failing > 0 || self.discovery_error.is_some()
    }
}

async fn totals(connection: &mut AnyConnection, row: &AnyRow) -> Result<Totals> {
    Ok(Totals {
        environment: environment(connection, row).await?,
        datasets: row.count("datasets")?,
        datasets_failing: row.count("failing")?,
        datasets_held: row.count("held")?,
        datasets_over_cap: row.count("over_cap")?,
        datasets_measured: row.count("measured")?,
        rows: row.count("live_rows")?,
        hot_bytes: row.count("hot_bytes")?,
        cold_bytes: row.count("cold_bytes")?,
        last_swept_at: row.time("swept_at")?,
        last_success_at: row.time("succeeded_at")?,
        discovery_error: row.try_get("root_error")?,
        rows_expired: row.count("rows_expired")?,
        bytes_freed: row.count("bytes_freed")?,
        bytes_moved: row.count("bytes_moved")?,
        failures: row.count("failures")?,
    })
}

impl View {
    /// One environment's totals.
    pub async fn totals_of(&mut self, name: &EnvName) -> Result<Totals> {
        self.totals(Some(name)).await?.pop().ok_or_else(|| Error::UnknownEnvironment { name: name.clone() })
    }

    /// The totals of one environment if it exists, or of all, in order of name.
    pub async fn totals(&mut self, only: Option<&EnvName>) -> Result<Vec<Totals>> {
        let query = sqlx::query(concat!(
            "SELECT e.*, t.*, ",
            environment_policy!(),
            " FROM environments e
             JOIN totals t ON t.environment = e.name
             LEFT JOIN environment_policies p ON p.environment = e.name
             WHERE $1 IS NULL OR e.name = $1",
        ));
        let rows = query.bind(only.map(EnvName::as_str)).fetch_all(self.connection()).await?;
        let mut all = Vec::new();
        for row in &rows {
            all.push(totals(self.connection(), row).await?);
        }
        all.sort_by(|a, b| a.environment.name.cmp(&b.environment.name));
        Ok(all)
    }
}

/// Recounts an environment's totals. Call it within a transaction.
pub(crate) async fn recount(connection: &mut AnyConnection, environment: &EnvName) -> Result<()> {
    // The lock comes first, so that in PostgreSQL the last count to be stored is also the last to be made.
    let lock = sqlx::query("UPDATE totals SET datasets = datasets WHERE environment = $1");
    lock.bind(environment.as_str()).execute(&mut *connection).await?;
    let count = sqlx::query(
        "UPDATE totals SET (datasets, failing, measured, live_rows, hot_bytes, cold_bytes, swept_at, succeeded_at) = (
             SELECT COUNT(*), COUNT(l.last_error), COUNT(m.name), CAST(COALESCE(SUM(m.live_rows), 0) AS BIGINT),
                    CAST(COALESCE(SUM(m.hot_bytes), 0) AS BIGINT), CAST(COALESCE(SUM(m.cold_bytes), 0) AS BIGINT),
                    MAX(l.swept_at), CASE WHEN COUNT(l.succeeded_at) = COUNT(l.swept_at) THEN MIN(l.succeeded_at) END
             FROM sweep_states l LEFT JOIN measures m ON m.environment = l.environment AND m.name = l.name
             WHERE l.environment = $1),
             held = (SELECT COUNT(hold) FROM datasets WHERE environment = $1),
             over_cap = (
                 SELECT COUNT(*) FROM datasets d
                 JOIN measures m ON m.environment = d.environment AND m.name = d.name
                 LEFT JOIN environment_policies p ON p.environment = d.environment
                 WHERE d.environment = $1 AND m.live_bytes > CASE WHEN d.has_own_cap = 1 THEN d.max_bytes ELSE p.max_bytes END)
         WHERE environment = $1",
    );
    count.bind(environment.as_str()).execute(connection).await?;
    Ok(())
}

impl Catalog {
    /// Adds work that was no sweep's to an environment's totals.
    pub async fn add_to_totals(&self, environment: &EnvName, outcome: &DatasetOutcome) -> Result<()> {
        add(&mut *self.work.acquire().await?, environment.as_str(), outcome).await
    }
}

pub(crate) async fn add(connection: &mut AnyConnection, environment: &str, outcome: &DatasetOutcome) -> Result<()> {
    sqlx::query(
        "UPDATE totals SET rows_expired = rows_expired + $2,
         bytes_freed = bytes_freed + CASE WHEN $3 > bytes_owed THEN $3 - bytes_owed ELSE 0 END,
         bytes_owed = CASE WHEN $3 > bytes_owed THEN 0 ELSE bytes_owed - $3 END,
                           bytes_moved = bytes_moved + $4, failures = failures + $5
         WHERE environment = $1",
    )
    .bind(environment)
    .bind(outcome.rows_expired.cast_signed())
    .bind(outcome.bytes_freed.cast_signed() - (outcome.bytes_written + outcome.bytes_moved).cast_signed())
    .bind(outcome.bytes_moved.cast_signed())
    .bind(i64::from(outcome.error.is_some()))
    .execute(connection)
    .await?;
    Ok(())
}
