//! Erasure requests as `lake erasures` and the API report them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::Row;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use super::ledger::Progress;
use crate::database::row::Columns;
use crate::{EnvName, Error, Filter, Result, Timestamp, View};

/// What asked for an erasure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErasureKind {
    /// A policy's `erase_after_days`.
    Policy,
    /// `lake purge`
    Purge,
    /// `lake forget`
    Forget,
}

/// How far an erasure has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErasureState {
    /// Sweeps will finish it.
    Open,
    /// Something keeps lake from erasing the rows, or from telling whether they are gone.
    Blocked,
    /// lake has read the table, and found no file that could hold the rows.
    Done,
}

/// The word that stands for a variant, in JSON and in the catalog.
pub(super) fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

pub(super) fn variant<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    serde_json::from_value(Value::String(row.try_get(column)?)).map_err(|error| Error::Storage { source: error.into() })
}

/// A blocker, with the kind that it had as a notice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StoredNotice {
    /// A word that stays the same in later releases.
    pub kind: String,
    /// A sentence for people.
    pub message: String,
}

/// Why lake no longer works on an erasure that is not done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Waiver {
    /// Who decided that.
    pub by: String,
    /// When they did.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The reason that they gave.
    pub reason: String,
}

/// What a request says of itself. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ErasureDetails {
    /// The operator's own name for the request, such as a ticket's number.
    pub reference: Option<String>,
    /// For a forget: the column that chooses the rows, or the first of them.
    pub column: Option<String>,
    /// For a forget by several columns: all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// For a forget: how many values were given.
    pub values: Option<u64>,
    /// For a forget: the datasets of the scope that it does not cover, because they lack the column.
    pub datasets_without_column: Vec<String>,
    /// For a forget: the tables under followed directories that it does not cover, because they are excluded or were unregistered.
    pub tables_not_searched: Vec<String>,
}

impl ErasureDetails {
    /// The columns of a forget.
    pub fn all_columns(&self) -> &[String] {
        if self.columns.is_empty() { self.column.as_slice() } else { &self.columns }
    }
}

/// One erasure request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct ErasureRecord {
    /// Counts up from 1.
    pub id: u64,
    /// What asked for it.
    pub kind: ErasureKind,
    /// It is blocked if any of its datasets is, and done once all are.
    pub state: ErasureState,
    /// The environment or the dataset that it was made for.
    pub scope: String,
    /// Who asked: a user's name, or `policy`.
    pub requested_by: String,
    /// When they asked. For a policy, when the first of its rows expired or was deleted.
    #[schema(value_type = String, format = DateTime)]
    pub requested_at: Timestamp,
    /// When it must be done.
    #[schema(value_type = String, format = DateTime)]
    pub deadline: Timestamp,
    /// When the last of its datasets was done.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub done_at: Option<Timestamp>,
    /// Its reference, and what it covers.
    #[serde(flatten)]
    pub details: ErasureDetails,
    /// The sum over its datasets.
    pub rows_deleted: u64,
    /// Its datasets, in order of name.
    pub datasets: Vec<ErasureDataset>,
}

/// One dataset of an erasure request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct ErasureDataset {
    /// `ENV/NAME`, as it was called when the request was made.
    pub dataset: String,
    /// Its table.
    pub uri: String,
    /// How far it has come.
    pub state: ErasureState,
    /// The rows that lake has deleted for the request.
    pub rows_deleted: u64,
    /// When lake last deleted rows for it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deleted_at: Option<Timestamp>,
    /// When the table was rewritten without them.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub scrubbed_at: Option<Timestamp>,
    /// When lake found no file that could hold them.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub done_at: Option<Timestamp>,
    /// What lake checked then, each a sentence.
    pub checked: Vec<String>,
    /// What it waits for that will end by itself, such as the grace period.
    pub waiting_for: Option<String>,
    /// What an operator has to resolve.
    #[serde(flatten, serialize_with = "blocker_keys")]
    #[schema(value_type = BlockerKeys)]
    pub notices: Vec<StoredNotice>,
    /// Why lake no longer works on it, if it does not. It then stays blocked, and is never overdue.
    pub waived: Option<Waiver>,
}

/// How blockers appear in JSON.
#[derive(Serialize, ToSchema)]
struct BlockerKeys {
    /// What an operator has to resolve.
    blockers: Vec<String>,
    /// The same blockers, each with its kind.
    notices: Vec<StoredNotice>,
}

fn blocker_keys<S: serde::Serializer>(notices: &[StoredNotice], serializer: S) -> Result<S::Ok, S::Error> {
    let blockers = notices.iter().map(|notice| notice.message.clone()).collect();
    BlockerKeys { blockers, notices: notices.to_vec() }.serialize(serializer)
}

impl ErasureDataset {
    /// Whether sweeps still work on it.
    pub fn is_active(&self) -> bool {
        self.state != ErasureState::Done && self.waived.is_none()
    }
}

/// An environment's requests that are neither done nor waived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ErasureCounts {
    /// Those that sweeps will finish.
    pub open: u64,
    /// Those that need an operator.
    pub blocked: u64,
    /// Those of either kind whose deadline has passed.
    pub overdue: u64,
}

fn erasure_dataset(row: &AnyRow) -> Result<ErasureDataset> {
    let Progress { deleted_at, scrubbed_at, done_at, checked, waiting_for, blockers, waived, .. } =
        row.json("progress")?;
    Ok(ErasureDataset {
        dataset: row.try_get("dataset")?,
        uri: row.try_get("uri")?,
        state: variant(row, "state")?,
        rows_deleted: row.count("rows_deleted")?,
        deleted_at,
        scrubbed_at,
        done_at,
        checked,
        waiting_for,
        notices: blockers,
        waived,
    })
}

impl View {
    /// The erasure requests that pass `filter`, and have this kind and state if those are given. Newest first.
    pub async fn erasures(
        &mut self,
        filter: &Filter,
        kind: Option<ErasureKind>,
        state: Option<ErasureState>,
    ) -> Result<Vec<ErasureRecord>> {
        let query = sqlx::query(
            "SELECT id, kind, state, scope, actor, requested_at, deadline, done_at, details FROM erasures
             WHERE ($1 IS NULL OR environment = $1)
               AND ($2 IS NULL OR EXISTS (SELECT 1 FROM erasure_datasets WHERE erasure = id AND dataset = $2))
               AND ($3 IS NULL OR actor = $3) AND requested_at >= $4 AND requested_at < $5 AND id < $6
               AND ($8 IS NULL OR kind = $8) AND ($9 IS NULL OR state = $9)
             ORDER BY id DESC LIMIT $7",
        );
        let mut records = Vec::new();
        for row in filter.bind(query).bind(kind.map(word)).bind(state.map(word)).fetch_all(self.connection()).await? {
            let id = row.count("id")?;
            let query = sqlx::query("SELECT * FROM erasure_datasets WHERE erasure = $1").bind(id.cast_signed());
            let mut datasets: Vec<_> =
                query.fetch_all(self.connection()).await?.iter().map(erasure_dataset).collect::<Result<_>>()?;
            datasets.sort_by(|a, b| a.dataset.cmp(&b.dataset));
            records.push(ErasureRecord {
                id,
                kind: variant(&row, "kind")?,
                state: variant(&row, "state")?,
                scope: row.try_get("scope")?,
                requested_by: row.try_get("actor")?,
                requested_at: row.time("requested_at")?.unwrap_or_default(),
                deadline: row.time("deadline")?.unwrap_or_default(),
                done_at: row.time("done_at")?,
                details: row.json("details")?,
                rows_deleted: datasets.iter().map(|dataset| dataset.rows_deleted).sum(),
                datasets,
            });
        }
        Ok(records)
    }

    /// One erasure request. With an environment, a request of any other is unknown.
    pub async fn erasure(&mut self, id: u64, environment: Option<&EnvName>) -> Result<ErasureRecord> {
        let found = self.erasures(&Filter::page(environment, id.saturating_add(1), 1), None, None).await?.pop();
        found.filter(|record| record.id == id).ok_or(Error::UnknownErasure { id })
    }

    /// The requests that were due before `then`, and that sweeps still work on.
    pub async fn late_erasures(
        &mut self,
        environment: Option<&EnvName>,
        then: Timestamp,
    ) -> Result<Vec<ErasureRecord>> {
        let sql = "SELECT id FROM erasures WHERE is_active = 1 AND ($1 IS NULL OR environment = $1) AND deadline < $2 ORDER BY id";
        let query =
            sqlx::query_scalar::<_, i64>(sql).bind(environment.map(EnvName::as_str)).bind(then.timestamp_micros());
        let mut records = Vec::new();
        for id in query.fetch_all(self.connection()).await? {
            records.push(self.erasure(id.cast_unsigned(), None).await?);
        }
        Ok(records)
    }

    /// How many of an environment's requests are in each state at `now`.
    pub async fn erasure_counts(&mut self, environment: &EnvName, now: Timestamp) -> Result<ErasureCounts> {
        let query = sqlx::query(
            "SELECT COUNT(CASE WHEN state = 'open' THEN 1 END) AS is_open,
                    COUNT(CASE WHEN state = 'blocked' THEN 1 END) AS is_blocked,
                    COUNT(CASE WHEN deadline < $2 THEN 1 END) AS is_overdue
             FROM erasures WHERE is_active = 1 AND environment = $1",
        );
        let row = query.bind(environment.as_str()).bind(now.timestamp_micros()).fetch_one(self.connection()).await?;
        Ok(ErasureCounts {
            open: row.count("is_open")?,
            blocked: row.count("is_blocked")?,
            overdue: row.count("is_overdue")?,
        })
    }
}
