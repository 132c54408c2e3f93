//! The audit log: who changed what, with the state before and after.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::{Value, json};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Database, Row, Sqlite};
use utoipa::ToSchema;

use crate::database::catalog::next_value;
use crate::database::row::Columns;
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
    /// The environment concerned. It is empty if the change is to a store, or to a token that covers all environments.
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
        self.audited.extend(environment.cloned());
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
    /// The records that pass `filter`, newest first. `action` is a whole action, or the part before its dot.
    /// Records are kept even after their environment is deleted.
    pub async fn audit_records(&mut self, filter: &Filter, action: Option<&str>) -> Result<Vec<AuditRecord>> {
        self.audit_records_of(filter, action.as_slice()).await
    }

    /// Like [`View::audit_records`], for any of several actions. With none, it leaves out no action.
    pub async fn audit_records_of(&mut self, filter: &Filter, wanted: &[&str]) -> Result<Vec<AuditRecord>> {
        if wanted.is_empty() {
            return self.select_audit(filter, None).await;
        }
        // An index is in order of id only within one action, so each action gets a query of its own.
        let (mut records, mut last) = (Vec::new(), String::new());
        let next = "SELECT action FROM audit WHERE action > $1 ORDER BY action LIMIT 1";
        while let Some(action) = sqlx::query_scalar(next).bind(last).fetch_optional(self.connection()).await? {
            last = action;
            if wanted.iter().any(|wanted| last == *wanted || last.starts_with(&format!("{wanted}."))) {
                records.extend(self.select_audit(filter, Some(&last)).await?);
            }
        }
        records.sort_by_key(|record| Reverse((is_by_time(filter).then_some(record.at), record.id)));
        records.truncate(filter.limit.map_or(usize::MAX, |limit| limit as usize));
        Ok(records)
    }

    async fn select_audit(&mut self, filter: &Filter, action: Option<&str>) -> Result<Vec<AuditRecord>> {
        let (is_by_time, mut filter, mut last_at) = (is_by_time(filter), filter.clone(), None);
        if let Some(id) = filter.before.and_then(|id| i64::try_from(id).ok()).filter(|_| is_by_time) {
            let query = sqlx::query_scalar::<_, i64>("SELECT at FROM audit WHERE id = $1").bind(id);
            last_at = query.fetch_optional(self.connection()).await?;
            let after_the_last = last_at.and_then(|at| Timestamp::from_timestamp_micros(at + 1));
            filter.until = filter.until.into_iter().chain(after_the_last).min();
        }
        let sql = selection(&filter, action.is_some(), self.connection().backend_name() == Sqlite::NAME);
        let query = filter.bind(sqlx::query(AssertSqlSafe(sql))).bind(action).bind(last_at.unwrap_or(i64::MIN));
        query.fetch_all(self.connection()).await?.iter().map(record).collect()
    }
}

/// It names only the columns that are filtered on, since `$1 IS NULL OR …` would keep the database from an index.
fn selection(filter: &Filter, has_action: bool, is_sqlite: bool) -> String {
    let is_by_time = is_by_time(filter);
    let conditions = [
        (filter.environment.is_some(), "environment = $1", "$1 IS NULL"),
        (filter.dataset.is_some(), "dataset = $2", "$2 IS NULL"),
        (filter.actor.is_some(), "actor = $3", "$3 IS NULL"),
        (has_action, "action = $8", "$8 IS NULL"),
        (is_by_time, "at >= $4 AND at < $5 AND (at < $9 OR id < $6)", "$4 < $5 AND $9 < 0 AND id < $6"),
    ];
    let conditions = conditions.map(|(is_given, given, other)| if is_given { given } else { other }).join(" AND ");
    let order = if is_by_time { "at DESC, id DESC" } else { "id DESC" };
    // SQLite has no statistics to choose by.
    let index = narrowest_index(filter, has_action).filter(|_| is_sqlite);
    let index = index.map(|name| format!("INDEXED BY {name}")).unwrap_or_default();
    format!("SELECT * FROM audit {index} WHERE {conditions} ORDER BY {order} LIMIT $7")
}

fn narrowest_index(filter: &Filter, has_action: bool) -> Option<&'static str> {
    if filter.dataset.is_some() {
        return Some("audit_by_dataset");
    }
    filter.environment.as_ref().map(|_| match (filter.actor.is_some(), has_action, is_by_time(filter)) {
        (false, false, false) => "audit_by_environment",
        (false, false, true) => "audit_by_environment_and_time",
        (false, true, false) => "audit_by_environment_and_action",
        (false, true, true) => "audit_by_action_and_time",
        (true, false, false) => "audit_by_environment_and_actor",
        (true, false, true) => "audit_by_actor_and_time",
        (true, true, false) => "audit_by_actor_and_action",
        (true, true, true) => "audit_by_actor_action_and_time",
    })
}

/// A list that is limited in time is in order of time. That differs from the order of ids only where clocks did.
fn is_by_time(filter: &Filter) -> bool {
    filter.since.is_some() || filter.until.is_some()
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

#[cfg(test)]
mod tests {
    use sqlx::{AssertSqlSafe, Row};

    use super::selection;
    use crate::{Catalog, CatalogUrl, Filter, Timestamp};

    #[tokio::test(flavor = "multi_thread")]
    async fn each_mix_of_filters_searches_its_narrowest_index() {
        let home = tempfile::tempdir().unwrap();
        let catalog = Catalog::open(&CatalogUrl::sqlite(home.path().join("catalog.db"))).await.unwrap();
        let mut view = catalog.view().await.unwrap();
        for mix in 0..16 {
            let [has_dataset, has_actor, has_action, is_by_time] = [1, 2, 4, 8].map(|bit| mix & bit != 0);
            let filter = Filter {
                environment: Some("prod".parse().unwrap()),
                dataset: has_dataset.then(|| "prod/a".parse().unwrap()),
                actor: has_actor.then(|| "ops".to_owned()),
                since: is_by_time.then(Timestamp::default),
                ..Filter::default()
            };
            let sql = format!("EXPLAIN QUERY PLAN {}", selection(&filter, has_action, true));
            let query = filter.bind(sqlx::query(AssertSqlSafe(sql))).bind("hold.added").bind(i64::MIN);
            let rows = query.fetch_all(view.connection()).await.unwrap();
            let plan: String = rows.iter().map(|row| row.get::<String, _>(3)).collect();

            let keys = ["dataset=?", "actor=?", "action=?", "at>?"].map(|key| plan.contains(key));
            let expected = match has_dataset {
                true => [true, false, false, false],
                false => [false, has_actor, has_action, is_by_time],
            };
            assert_eq!(keys, expected, "{plan}");
            assert!(has_dataset || !plan.contains("TEMP B-TREE"), "{plan}");
        }
    }
}
