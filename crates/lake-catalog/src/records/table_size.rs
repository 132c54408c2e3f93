//! How large each table was when lake last measured it, and on the days before.

use chrono::{NaiveDate, TimeDelta};
use serde::Serialize;
use serde_json::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use crate::database::row::Columns;
use crate::{Catalog, DatasetId, EnvName, Result, Timestamp, View, records::totals};

/// For how long a day's size is kept.
const HISTORY: TimeDelta = TimeDelta::days(400);

/// Some live rows, as (oldest time, newest time, bytes). Times are in seconds since 1970.
pub type Span = (i64, i64, u64);

/// A table's size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measure {
    /// When it was taken.
    pub at: Timestamp,
    /// Live rows.
    pub rows: u64,
    /// About how many of them are due a day later.
    pub rows_due: u64,
    /// The current version's fragments.
    pub fragments: u64,
    /// Whether the table has the tag of a hold.
    pub has_hold_tag: bool,
    /// The bytes that the live rows take.
    pub live_bytes: u64,
    /// The bytes of the deleted rows in the current version.
    pub deleted_bytes: u64,
    /// The bytes of all manifests.
    pub manifest_bytes: u64,
    /// The bytes of its files in the table's own location.
    pub hot_bytes: u64,
    /// The bytes of its files in cold tiers.
    pub cold_bytes: u64,
    /// Its live rows in groups.
    pub spans: Vec<Span>,
    /// Those of them that are in a cold tier.
    pub cold_spans: Vec<Span>,
}

/// A table's bytes by kind, as they were last measured on one day.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct DaySize {
    /// The day, in UTC.
    pub day: NaiveDate,
    /// In live rows.
    pub live_bytes: u64,
    /// In deleted rows of the current version.
    pub deleted_bytes: u64,
    /// In manifests.
    pub manifest_bytes: u64,
    /// In old versions, indices and other files.
    pub other_bytes: u64,
}

fn day_of(time: Timestamp) -> i64 {
    time.date_naive().to_epoch_days().into()
}

impl Measure {
    pub(crate) async fn store(&self, connection: &mut AnyConnection, id: &DatasetId) -> Result<()> {
        let with = |sql: &'static str, numbers: [u64; 4]| {
            let query = sqlx::query(sql).bind(id.environment.as_str()).bind(id.name());
            numbers.into_iter().fold(query, |query, number| query.bind(number.cast_signed()))
        };
        let Self { rows, live_bytes, deleted_bytes, manifest_bytes, hot_bytes, cold_bytes, .. } = *self;
        let stored_bytes = hot_bytes + cold_bytes;
        let for_lists = with(
            "UPDATE sweep_states SET stored_bytes = $3, fragments = $4, rows_due = $5, has_hold_tag = $6
             WHERE environment = $1 AND name = $2",
            [stored_bytes, self.fragments, self.rows_due, self.has_hold_tag.into()],
        );
        if for_lists.execute(&mut *connection).await?.rows_affected() == 0 {
            return Ok(());
        }
        let latest = with(
            "INSERT INTO measures (environment, name, live_rows, hot_bytes, cold_bytes, live_bytes, spans, cold_spans)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (environment, name)
             DO UPDATE SET live_rows = $3, hot_bytes = $4, cold_bytes = $5, live_bytes = $6, spans = $7, cold_spans = $8",
            [rows, hot_bytes, cold_bytes, live_bytes],
        );
        let latest = latest.bind(json!(self.spans).to_string()).bind(json!(self.cold_spans).to_string());
        latest.execute(&mut *connection).await?;
        let other_bytes = stored_bytes.saturating_sub(live_bytes + deleted_bytes + manifest_bytes);
        let of_the_day = with(
            "INSERT INTO size_history (environment, name, live_bytes, deleted_bytes, manifest_bytes, other_bytes, day)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (environment, name, day)
             DO UPDATE SET live_bytes = $3, deleted_bytes = $4, manifest_bytes = $5, other_bytes = $6",
            [live_bytes, deleted_bytes, manifest_bytes, other_bytes],
        );
        of_the_day.bind(day_of(self.at)).execute(connection).await?;
        Ok(())
    }
}

impl Catalog {
    /// Records a table's size after something other than a sweep has changed it.
    pub async fn store_measure(&self, id: &DatasetId, measure: &Measure) -> Result<()> {
        let mut transaction = self.work.begin().await?;
        measure.store(&mut transaction, id).await?;
        totals::recount(&mut transaction, &id.environment).await?;
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn prune_sizes(&self, now: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM size_history WHERE day < $1").bind(day_of(now - HISTORY)).execute(&self.work).await?;
        Ok(())
    }
}

impl View {
    /// The datasets that have the environment's cold days, each with its spans and its cold spans if they are known.
    pub async fn spans(&mut self, environment: &EnvName) -> Result<Vec<(DatasetId, Option<[Vec<Span>; 2]>)>> {
        let query = sqlx::query(
            "SELECT d.name, m.spans, m.cold_spans FROM datasets d
             LEFT JOIN measures m ON m.environment = d.environment AND m.name = d.name
             WHERE d.environment = $1 AND d.time_column IS NOT NULL AND (d.cold_days IS NULL OR d.inherits_cold = 1)",
        );
        let mut all = Vec::new();
        for row in query.bind(environment.as_str()).fetch_all(self.connection()).await? {
            // A measure of an earlier release has no cold spans, until the next sweep takes it again.
            let cold_spans = row.optional_json("cold_spans")?.unwrap_or_default();
            let spans = row.optional_json("spans")?.map(|spans| [spans, cold_spans]);
            all.push((DatasetId { environment: environment.clone(), name: row.try_get("name")? }, spans));
        }
        Ok(all)
    }

    /// A dataset's sizes, oldest first. A day on which its table did not change may have none.
    pub async fn size_history(&mut self, id: &DatasetId) -> Result<Vec<DaySize>> {
        self.dataset(id).await?;
        let query = sqlx::query("SELECT * FROM size_history WHERE environment = $1 AND name = $2 ORDER BY day");
        let rows = query.bind(id.environment.as_str()).bind(id.name()).fetch_all(self.connection()).await?;
        let size = |row: &AnyRow| {
            Ok(DaySize {
                day: NaiveDate::from_epoch_days(row.count("day")? as i32).unwrap_or_default(),
                live_bytes: row.count("live_bytes")?,
                deleted_bytes: row.count("deleted_bytes")?,
                manifest_bytes: row.count("manifest_bytes")?,
                other_bytes: row.count("other_bytes")?,
            })
        };
        rows.iter().map(size).collect()
    }
}
