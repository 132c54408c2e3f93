//! The audit log: who changed what, with the state before and after.

use serde::Serialize;
use serde_json::{Value, json};
use sqlx::Row;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use crate::catalog::next_value;
use crate::row::Columns;
use crate::{Change, EnvName, Filter, Result, Target, Timestamp, View};

/// One change to the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct AuditRecord {
    /// Counts up from 1.
    pub id: u64,
    /// When the change was made.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// Who made the change: a user's name or a token's.
    pub actor: String,
    /// The kind of change, such as `environment.lake_retention_set`.
    pub action: String,
    /// The environment concerned. It is empty if the change is to a token that covers all environments.
    pub environment: String,
    /// The dataset concerned, as `ENV/NAME`.
    pub dataset: Option<String>,
    /// The state before the change, or null.
    pub before: Value,
    /// The state after the change, or null.
    pub after: Value,
}

impl Change {
    /// Records something that was done to a table rather than to the catalog.
    pub async fn record(&mut self, action: &str, target: &Target, result: impl Serialize) -> Result<()> {
        self.audit(action, target, (), result).await.map(drop)
    }

    /// Records a write, unless it changed nothing. Returns whether it changed anything.
    pub(crate) async fn audit(
        &mut self,
        action: &str,
        target: &Target,
        before: impl Serialize,
        after: impl Serialize,
    ) -> Result<bool> {
        let dataset = matches!(target, Target::Dataset(_)).then(|| target.to_string());
        self.audit_in(action, Some(target.environment()), dataset, before, after).await
    }

    pub(crate) async fn audit_in(
        &mut self,
        action: &str,
        environment: Option<&EnvName>,
        dataset: Option<String>,
        before: impl Serialize,
        after: impl Serialize,
    ) -> Result<bool> {
        let (before, after) = (json!(before).to_string(), json!(after).to_string());
        if before == after {
            return Ok(false);
        }
        let id = next_value(self.connection(), "audit").await?;
        sqlx::query(
            "INSERT INTO audit (id, at, actor, action, environment, dataset, state_before, state_after)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        )
        .bind(id)
        .bind(self.at.timestamp_micros())
        .bind(self.actor.clone())
        .bind(action)
        .bind(environment.map_or("", EnvName::as_str))
        .bind(dataset)
        .bind(before)
        .bind(after)
        .execute(self.connection())
        .await?;
        Ok(true)
    }
}

impl View {
    /// The last `limit` records, newest first. Records are kept even after their environment is deleted.
    pub async fn audit_log(&mut self, environment: Option<&EnvName>, limit: u32) -> Result<Vec<AuditRecord>> {
        self.audit_log_before(environment, u64::MAX, limit).await
    }

    /// Like [`View::audit_log`], but only the records whose id is below `before`.
    pub async fn audit_log_before(
        &mut self,
        environment: Option<&EnvName>,
        before: u64,
        limit: u32,
    ) -> Result<Vec<AuditRecord>> {
        self.audit_records(&Filter::page(environment, before, limit), None).await
    }

    /// The records that pass `filter`, newest first. `action` is a whole action, or the part before its dot.
    pub async fn audit_records(&mut self, filter: &Filter, action: Option<&str>) -> Result<Vec<AuditRecord>> {
        let query = sqlx::query(
            "SELECT * FROM audit
             WHERE ($1 IS NULL OR environment = $1) AND ($2 IS NULL OR dataset = $2) AND ($3 IS NULL OR actor = $3)
               AND at >= $4 AND at < $5 AND id < $6
               AND ($8 IS NULL OR substr(action || '.', 1, length($8) + 1) = $8 || '.')
             ORDER BY id DESC LIMIT $7",
        );
        filter.bind(query).bind(action).fetch_all(self.connection()).await?.iter().map(record).collect()
    }
}

fn record(row: &AnyRow) -> Result<AuditRecord> {
    let state = |column| row.try_get(column).map(|text: String| text.parse().unwrap_or(Value::String(text)));
    Ok(AuditRecord {
        id: row.count("id")?,
        at: row.time("at")?.unwrap_or_default(),
        actor: row.try_get("actor")?,
        action: row.try_get("action")?,
        environment: row.try_get("environment")?,
        dataset: row.try_get("dataset")?,
        before: state("state_before")?,
        after: state("state_after")?,
    })
}
