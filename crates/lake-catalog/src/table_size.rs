//! How large each table was when a sweep last saw it.

use sqlx::{AnyConnection, Row};

use crate::{DatasetId, EnvName, Result, View};

/// A table's size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measure {
    /// Live rows.
    pub rows: u64,
    /// The bytes that they take.
    pub live_bytes: u64,
    /// The bytes of its files in the table's own location.
    pub hot_bytes: u64,
    /// The bytes of its files in cold tiers.
    pub cold_bytes: u64,
    /// Its live rows in groups, each as (oldest time, newest time, bytes). Times are in seconds since 1970.
    pub spans: Vec<(i64, i64, u64)>,
}

impl Measure {
    pub(crate) async fn store(&self, connection: &mut AnyConnection, id: &DatasetId) -> Result<()> {
        sqlx::query(
            "INSERT INTO measures (environment, name, live_rows, hot_bytes, cold_bytes, spans, live_bytes)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (environment, name)
             DO UPDATE SET live_rows = $3, hot_bytes = $4, cold_bytes = $5, spans = $6, live_bytes = $7",
        )
        .bind(id.environment.as_str())
        .bind(id.name())
        .bind(self.rows.cast_signed())
        .bind(self.hot_bytes.cast_signed())
        .bind(self.cold_bytes.cast_signed())
        .bind(serde_json::json!(self.spans).to_string())
        .bind(self.live_bytes.cast_signed())
        .execute(connection)
        .await?;
        Ok(())
    }
}

#[doc(hidden)]
impl View {
    /// The datasets whose rows expire by the environment's cold days alone, each with its [spans](Measure::spans) if known.
    pub async fn spans(&mut self, environment: &EnvName) -> Result<Vec<(DatasetId, Option<Vec<(i64, i64, u64)>>)>> {
        let query = sqlx::query(
            "SELECT d.name, m.spans FROM datasets d JOIN environments e ON e.name = d.environment
             LEFT JOIN measures m ON m.environment = d.environment AND m.name = d.name
             WHERE d.environment = $1 AND d.time_column IS NOT NULL AND (d.cold_days IS NULL OR d.inherits_cold = 1)
               AND d.expires_column IS NULL AND d.filters_hash IS NULL AND e.filters_hash IS NULL",
        );
        let mut all = Vec::new();
        for row in query.bind(environment.as_str()).fetch_all(self.connection()).await? {
            let spans = row.try_get::<Option<String>, _>("spans")?.and_then(|text| serde_json::from_str(&text).ok());
            all.push((DatasetId { environment: environment.clone(), name: row.try_get("name")? }, spans));
        }
        Ok(all)
    }
}
