//! Environments, with their grace periods and cold tiers.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use crate::database::row::Columns;
use crate::settings::policy::environment_policy;
use crate::settings::rule::filters_in;
use crate::{Change, EnvName, Error, Filters, Hold, Policy, Result, Target, View};

/// The grace period of an environment that sets none.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// A named group of datasets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Environment {
    /// The name, which is also its id.
    pub name: EnvName,
    /// Whether it refuses policy changes.
    pub system: bool,
    /// How long its sweeps keep a version after it was superseded.
    pub grace_seconds: u64,
    /// Where data older than `hot_days` goes. Without one, nothing moves.
    pub cold_tier: Option<String>,
    /// The hold on all of its datasets, if there is one.
    pub hold: Option<Hold>,
    /// The policy that its datasets inherit.
    #[serde(flatten)]
    pub policy: Policy,
    /// The rules and the holds with a filter that apply to its datasets.
    #[serde(skip)]
    pub filters: Arc<Filters>,
    /// The columns that a forget searches if it names none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subject_columns: Vec<String>,
    /// The policy file that was last applied to it. Any other change of its settings is drift from that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_file: Option<PolicyFileMark>,
}

/// Names a policy file as it was when it was applied. Its JSON is also how it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PolicyFileMark {
    /// The file's name, without its directory.
    pub file: String,
    /// The SHA-256 of its bytes, in hexadecimal.
    pub sha256: String,
}

impl PolicyFileMark {
    /// A file with this name and hash.
    pub fn new(file: impl Into<String>, sha256: impl Into<String>) -> Self {
        Self { file: file.into(), sha256: sha256.into() }
    }
}

impl Environment {
    /// Fails for a system environment.
    pub fn ensure_changeable(&self) -> Result<()> {
        if self.system { Err(Error::SystemEnvironment { name: self.name.clone() }) } else { Ok(()) }
    }
}

pub(crate) fn grace_seconds(row: &AnyRow) -> Result<u64> {
    Ok(row.try_get::<Option<i64>, _>("grace_seconds")?.map_or(DEFAULT_GRACE.as_secs(), i64::cast_unsigned))
}

/// Whole seconds, rounded up.
pub(crate) fn seconds_in(grace: Duration) -> i64 {
    i64::try_from(grace.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX)
}

pub(crate) async fn environment(connection: &mut AnyConnection, row: &AnyRow) -> Result<Environment> {
    let name = EnvName(row.try_get("name")?);
    let (policy, filters) =
        (Policy::of_environment(&name, row)?, filters_in(connection, row, "filters_hash", &name).await?);
    let (system, cold_tier) = (row.flag("is_system")?, row.try_get("cold_tier")?);
    Ok(Environment {
        name,
        system,
        grace_seconds: grace_seconds(row)?,
        cold_tier,
        hold: Hold::in_row(row, "hold")?,
        policy,
        filters,
        subject_columns: row.json("subject_columns")?,
        policy_file: row.optional_json("policy_file")?,
    })
}

impl View {
    /// Every environment, in order of name.
    pub async fn environments(&mut self) -> Result<Vec<Environment>> {
        let mut environments = self.select_environments(None).await?;
        environments.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(environments)
    }

    /// One environment.
    pub async fn environment(&mut self, name: &EnvName) -> Result<Environment> {
        self.select_environments(Some(name))
            .await?
            .pop()
            .ok_or_else(|| Error::UnknownEnvironment { name: name.clone() })
    }

    async fn select_environments(&mut self, name: Option<&EnvName>) -> Result<Vec<Environment>> {
        let rows = sqlx::query(concat!(
            "SELECT e.*, ",
            environment_policy!(),
            " FROM environments e LEFT JOIN environment_policies p ON environment = name WHERE $1 IS NULL OR name = $1",
        ))
        .bind(name.map(EnvName::as_str))
        .fetch_all(self.connection())
        .await?;
        let mut environments = Vec::new();
        for row in &rows {
            environments.push(environment(self.connection(), row).await?);
        }
        Ok(environments)
    }
}

impl Change {
    /// Creates an environment. Returns false if one of the same name and kind already exists.
    pub async fn create_environment(&mut self, name: &EnvName, system: bool) -> Result<bool> {
        if let Some(existing) = self.select_environments(Some(name)).await?.pop() {
            let kind = if existing.system { "a system" } else { "an ordinary" };
            let message = format!("`{name}` already exists as {kind} environment");
            return if existing.system == system { Ok(false) } else { Err(Error::Taken { message }) };
        }
        sqlx::query("INSERT INTO environments (name, is_system) VALUES ($1, $2)")
            .bind(name.as_str())
            .bind(i64::from(system))
            .execute(self.connection())
            .await?;
        sqlx::query("INSERT INTO totals (environment) VALUES ($1)")
            .bind(name.as_str())
            .execute(self.connection())
            .await?;
        let after = self.environment(name).await?;
        self.audit("environment.created", &Target::Environment(name.clone()), (), after).await
    }

    /// Sets an environment's grace period, rounded up to whole seconds.
    pub async fn set_grace(&mut self, name: &EnvName, grace: Duration) -> Result<()> {
        let before = self.environment(name).await?;
        before.ensure_changeable()?;
        let seconds = seconds_in(grace);
        sqlx::query("UPDATE environments SET grace_seconds = $2 WHERE name = $1")
            .bind(name.as_str())
            .bind(seconds)
            .execute(self.connection())
            .await?;
        let (before, after) = (json!({ "grace_seconds": before.grace_seconds }), json!({ "grace_seconds": seconds }));
        self.audit("environment.grace_set", &Target::Environment(name.clone()), before, after).await.map(drop)
    }

    /// Sets an environment's cold tier, or with `None` clears it. Returns whether that changed anything.
    pub async fn set_cold_tier(&mut self, name: &EnvName, uri: Option<&str>) -> Result<bool> {
        let before = self.environment(name).await?;
        before.ensure_changeable()?;
        let query = sqlx::query("UPDATE environments SET cold_tier = $2 WHERE name = $1");
        query.bind(name.as_str()).bind(uri).execute(self.connection()).await?;
        let action = if uri.is_some() { "environment.cold_tier_set" } else { "environment.cold_tier_cleared" };
        let (before, after) = (json!({ "cold_tier": before.cold_tier }), json!({ "cold_tier": uri }));
        self.audit(action, &Target::Environment(name.clone()), before, after).await
    }

    /// Sets the columns that a forget searches if it names none.
    pub async fn set_subject_columns(&mut self, name: &EnvName, columns: &[String]) -> Result<()> {
        let before = json!({ "subject_columns": self.environment(name).await?.subject_columns });
        let query = sqlx::query("UPDATE environments SET subject_columns = $2 WHERE name = $1");
        query.bind(name.as_str()).bind(json!(columns).to_string()).execute(self.connection()).await?;
        let (target, after) = (Target::Environment(name.clone()), json!({ "subject_columns": columns }));
        self.audit("environment.subject_columns_set", &target, before, after).await.map(drop)
    }

    /// Records that a policy file has been applied to an environment. It is audited if the file is new to the
    /// environment, or if this change has altered anything there.
    pub async fn note_policy_file(&mut self, name: &EnvName, file: &PolicyFileMark) -> Result<()> {
        if self.audited.contains(name) || self.environment(name).await?.policy_file.as_ref() != Some(file) {
            let query = sqlx::query("UPDATE environments SET policy_file = $2 WHERE name = $1");
            query.bind(name.as_str()).bind(json!(file).to_string()).execute(self.connection()).await?;
            self.record("environment.file_applied", &Target::Environment(name.clone()), file).await?;
        }
        Ok(())
    }

    /// Deletes an environment with its policy, followed directories and tokens, and unregisters its datasets.
    ///
    /// Returns the number of datasets unregistered.
    pub async fn delete_environment(&mut self, name: &EnvName) -> Result<u64> {
        let before = self.environment(name).await?;
        if let Some(hold) = self.holds(Some(name)).await?.into_iter().next() {
            return Err(Error::Held { scope: hold.scope });
        }
        let target = Target::Environment(name.clone());
        let datasets = self.datasets(Some(&target)).await?;
        for dataset in &datasets {
            self.unregister(&dataset.id).await?;
        }
        for token in self.tokens().await?.into_iter().filter(|token| token.environment.as_ref() == Some(name)) {
            self.revoke_token(&token.name).await?;
        }
        sqlx::query("DELETE FROM environments WHERE name = $1").bind(name.as_str()).execute(self.connection()).await?;
        self.audit("environment.deleted", &target, before, ()).await?;
        Ok(datasets.len() as u64)
    }
}
