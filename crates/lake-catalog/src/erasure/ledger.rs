//! Opens erasure requests, and stores each dataset's progress. Only `lake-retention` uses this.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use super::record::{ErasureDetails, ErasureKind, ErasureState, StoredNotice, Waiver, variant, word};
use crate::database::catalog::next_value;
use crate::database::row::Columns;
use crate::{Change, Dataset, EnvName, Result, Target, Timestamp, View};

/// How many datasets one statement adds. SQLite takes quadratic time to prepare many more numbered parameters.
const INSERTS_AT_ONCE: usize = 50;

/// What an erasure needs next in one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErasureStep {
    /// No live row was found, so the older versions must be searched.
    Search,
    /// Nothing yet. A policy's scrub waits as long as the deadline allows, a forget waits until its table can be read, and
    /// a purge whose rows are back waits for an operator.
    Wait,
    /// A scrub, at the next sweep.
    Scrub,
    /// The removal of the versions from before its scrub, and then the final check.
    CleanUp,
}

/// The expired rows that an erasure covers. Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoveredRows {
    /// The time column that they expired by.
    pub column: String,
    /// Its unit, if it is an epoch.
    pub unit: Option<String>,
    /// They are the rows before this time.
    pub cutoff: Timestamp,
    /// The rules that they expired by, if the dataset had any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<CoveredRules>,
}

/// What gave the rows of a dataset different lifetimes. Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoveredRules {
    /// The lifetime of a row that matched no rule.
    pub keep_days: u32,
    /// Each rule's filter and days.
    pub rules: Vec<(String, u32)>,
    /// Each hold's filter.
    pub holds: Vec<String>,
    /// The columns that the table did not need to have.
    pub optional_columns: BTreeSet<String>,
    /// The name and the unit of the column with each row's own expiry.
    pub expires_column: Option<(String, Option<String>)>,
}

/// What has been done and found for one dataset. Its JSON is a stored format. See
/// [`ErasureDataset`](crate::ErasureDataset) for the fields that a receipt shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "ErasureDataset documents the others")]
pub struct Progress {
    pub deleted_at: Option<Timestamp>,
    pub scrubbed_at: Option<Timestamp>,
    pub done_at: Option<Timestamp>,
    pub checked: Vec<String>,
    pub waiting_for: Option<String>,
    pub blockers: Vec<StoredNotice>,
    pub waived: Option<Waiver>,
    /// For a purge: it covers the rows that had expired or been deleted by this time.
    pub until: Option<Timestamp>,
    /// The expired rows that must not be live again.
    pub covers: Option<CoveredRows>,
    /// The serial number of the version that its scrub made.
    pub scrub: Option<u64>,
    /// For a forget: the serial number of a version in which none of its rows was live.
    pub clear_at: Option<u64>,
    /// Whether a restore or an undo has made rows live again that lake must not delete by itself.
    pub rows_are_back: bool,
    /// For a forget: those of its columns that the table has had since it was asked. The table must keep them.
    pub columns: Vec<String>,
    /// For a forget: a column that was renamed before it could be searched, and its new name.
    pub renamed_column: Option<(String, String)>,
}

/// One dataset's part of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerEntry {
    /// The request's id.
    pub erasure: u64,
    /// What asked for it.
    pub kind: ErasureKind,
    /// When it was made. Only a policy's request may be changed in this and in its deadline.
    pub requested_at: Timestamp,
    /// When it must be done.
    pub deadline: Timestamp,
    /// For a forget: its columns, and its selector's stored form.
    pub selector: Option<(Vec<String>, Vec<u8>)>,
    /// What it needs next.
    pub step: ErasureStep,
    /// What has been done and found.
    pub progress: Progress,
    /// The rows deleted since the entry was read. Saving it adds them to its count.
    pub new_rows: u64,
    uri: String,
    revision: i64,
}

impl LedgerEntry {
    /// Whether sweeps still work on it.
    pub fn is_active(&self) -> bool {
        self.progress.done_at.is_none() && self.progress.waived.is_none()
    }

    /// The state that follows from its progress.
    pub fn state(&self) -> ErasureState {
        match &self.progress {
            Progress { done_at: Some(_), .. } => ErasureState::Done,
            Progress { blockers, waived: None, .. } if blockers.is_empty() => ErasureState::Open,
            _ => ErasureState::Blocked,
        }
    }
}

/// A request to open.
#[derive(Clone, Debug)]
pub struct NewErasure {
    /// What asks for it.
    pub kind: ErasureKind,
    /// The environment or the dataset that it is made for.
    pub scope: Target,
    /// When it is made.
    pub requested_at: Timestamp,
    /// When it must be done.
    pub deadline: Timestamp,
    /// What it says of itself.
    pub details: ErasureDetails,
    /// For a forget: its selector's stored form.
    pub selector: Option<Vec<u8>>,
}

/// Selects what [`entry`] reads, from `erasure_datasets x` and its `erasures e`.
macro_rules! select_entries {
    ($rest:literal) => {
        concat!(
            "SELECT x.*, e.kind, e.requested_at, e.deadline, e.details, e.selector
             FROM erasure_datasets x JOIN erasures e ON e.id = x.erasure ",
            $rest
        )
    };
}
pub(super) use select_entries;

pub(super) fn entry(row: &AnyRow) -> Result<LedgerEntry> {
    Ok(LedgerEntry {
        erasure: row.count("erasure")?,
        kind: variant(row, "kind")?,
        requested_at: row.time("requested_at")?.unwrap_or_default(),
        deadline: row.time("deadline")?.unwrap_or_default(),
        selector: Some(row.json::<ErasureDetails>("details")?.all_columns().to_vec()).zip(row.try_get("selector")?),
        step: variant(row, "step")?,
        progress: row.json("progress")?,
        new_rows: 0,
        uri: row.try_get("uri")?,
        revision: row.try_get("revision")?,
    })
}

impl View {
    /// The table's entries that are not done, oldest first. Those that were waived are among them.
    pub async fn unfinished_erasures(&mut self, uri: &str) -> Result<Vec<LedgerEntry>> {
        let query = sqlx::query(select_entries!("WHERE x.uri = $1 AND x.state <> 'done' ORDER BY x.erasure"));
        query.bind(uri).fetch_all(self.connection()).await?.iter().map(entry).collect()
    }

    /// The entry of the table's latest purge, done or not.
    pub async fn last_purge(&mut self, uri: &str) -> Result<Option<LedgerEntry>> {
        let sql = select_entries!("WHERE x.uri = $1 AND e.kind = 'purge' ORDER BY x.erasure DESC LIMIT 1");
        sqlx::query(sql).bind(uri).fetch_optional(self.connection()).await?.as_ref().map(entry).transpose()
    }
}

impl Change {
    /// Opens a request, and returns an entry for each of `datasets`. It writes no audit record.
    pub async fn open_erasure(
        &mut self,
        new: &NewErasure,
        datasets: &[(&Dataset, ErasureStep)],
    ) -> Result<Vec<LedgerEntry>> {
        let id = next_value(self.connection(), "erasures").await?;
        let actor = if new.kind == ErasureKind::Policy { word(new.kind) } else { self.actor.clone() };
        sqlx::query(
            "INSERT INTO erasures (id, kind, environment, scope, actor, requested_at, deadline, details, selector)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        )
        .bind(id)
        .bind(word(new.kind))
        .bind(new.scope.environment().as_str())
        .bind(new.scope.to_string())
        .bind(actor)
        .bind(new.requested_at.timestamp_micros())
        .bind(new.deadline.timestamp_micros())
        .bind(json!(new.details).to_string())
        .bind(new.selector.as_deref())
        .execute(self.connection())
        .await?;
        for some in datasets.chunks(INSERTS_AT_ONCE) {
            let row = |n| format!("($1, ${}, ${}, ${})", 3 * n + 2, 3 * n + 3, 3 * n + 4);
            let rows = (0..some.len()).map(row).collect::<Vec<_>>().join(", ");
            let sql = format!("INSERT INTO erasure_datasets (erasure, uri, dataset, step) VALUES {rows}");
            let mut query = sqlx::query(AssertSqlSafe(sql)).bind(id);
            for (dataset, step) in some {
                query = query.bind(&dataset.registration.uri).bind(dataset.id.to_string()).bind(word(step));
            }
            query.execute(self.connection()).await?;
        }
        let entry = |&(dataset, step): &(&Dataset, ErasureStep)| LedgerEntry {
            erasure: id.cast_unsigned(),
            kind: new.kind,
            requested_at: new.requested_at,
            deadline: new.deadline,
            selector: None,
            step,
            progress: Progress::default(),
            new_rows: 0,
            uri: dataset.registration.uri.clone(),
            revision: 0,
        };
        Ok(datasets.iter().map(entry).collect())
    }

    /// Stores an entry. If another process has stored it since it was read, only its new rows are counted, it is left
    /// to be scrubbed again if there are any, and the result is false.
    pub async fn save_erasure(&mut self, entry: &mut LedgerEntry) -> Result<bool> {
        let (id, new_rows) = (entry.erasure.cast_signed(), std::mem::take(&mut entry.new_rows).cast_signed());
        let saved = sqlx::query(
            "UPDATE erasure_datasets
             SET rows_deleted = rows_deleted + $3, revision = revision + 1, state = $5, is_active = $6, step = $7, progress = $8
             WHERE erasure = $1 AND uri = $2 AND revision = $4",
        )
        .bind(id)
        .bind(&entry.uri)
        .bind(new_rows)
        .bind(entry.revision)
        .bind(word(entry.state()))
        .bind(i64::from(entry.is_active()))
        .bind(word(entry.step))
        .bind(json!(entry.progress).to_string())
        .execute(self.connection())
        .await?;
        if saved.rows_affected() == 0 {
            let query = sqlx::query(
                "UPDATE erasure_datasets SET rows_deleted = rows_deleted + $3, revision = revision + 1, step = 'scrub'
                 WHERE erasure = $1 AND uri = $2 AND $3 > 0",
            );
            query.bind(id).bind(&entry.uri).bind(new_rows).execute(self.connection()).await?;
            return Ok(false);
        }
        entry.revision += 1;
        if entry.kind == ErasureKind::Policy {
            let query = sqlx::query("UPDATE erasures SET requested_at = $2, deadline = $3 WHERE id = $1").bind(id);
            let query = query.bind(entry.requested_at.timestamp_micros()).bind(entry.deadline.timestamp_micros());
            query.execute(self.connection()).await?;
        }
        self.update_request(entry).await?;
        Ok(true)
    }

    /// Derives the request's state from its entries. Once it is done, its hashes are deleted.
    async fn update_request(&mut self, entry: &LedgerEntry) -> Result<()> {
        let id = entry.erasure.cast_signed();
        let query = sqlx::query(
            "SELECT COUNT(CASE WHEN state = 'open' THEN 1 END), COUNT(CASE WHEN state = 'blocked' THEN 1 END), MAX(is_active)
             FROM erasure_datasets WHERE erasure = $1",
        );
        let row = query.bind(id).fetch_one(self.connection()).await?;
        let state = match (row.try_get::<i64, _>(0)?, row.try_get::<i64, _>(1)?) {
            (0, 0) => ErasureState::Done,
            (_, 0) => ErasureState::Open,
            _ => ErasureState::Blocked,
        };
        let query = sqlx::query(
            "UPDATE erasures SET state = $2, is_active = $3 WHERE id = $1 AND (state <> $2 OR is_active <> $3)
             RETURNING environment",
        );
        let changed =
            query.bind(id).bind(word(state)).bind(row.try_get::<i64, _>(2)?).fetch_all(self.connection()).await?;
        let Some(request) = changed.first().filter(|_| state == ErasureState::Done) else { return Ok(()) };
        let query = sqlx::query("UPDATE erasures SET done_at = $2, selector = NULL WHERE id = $1");
        query.bind(id).bind(self.at.timestamp_micros()).execute(self.connection()).await?;
        if entry.kind == ErasureKind::Forget {
            self.has_deleted_secrets = true;
            let target = Target::Environment(EnvName(request.try_get("environment")?));
            self.record("erasure.completed", &target, json!({ "erasure": id })).await?;
        }
        Ok(())
    }
}
