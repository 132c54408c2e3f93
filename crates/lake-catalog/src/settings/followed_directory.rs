//! Followed directories, in which each sweep looks for new tables. The code and the schema call them roots.

use serde::Serialize;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::database::row::Columns;
use crate::{Change, EnvName, Error, Result, TableEntry, Target, TimeColumnSetting, View};

/// A followed directory: a directory, or a prefix in a bucket, whose new tables each sweep registers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Root {
    /// Its location, in its engine's canonical form.
    pub uri: String,
    /// The environment that its tables are registered in.
    pub environment: EnvName,
    /// The time column for each of its tables that has such a column.
    #[serde(flatten, serialize_with = "TimeColumnSetting::keys")]
    pub time_column: Option<TimeColumnSetting>,
    /// Globs for the names of the tables that are not registered.
    pub exclude: Vec<String>,
    /// What a policy file says of its tables, if that is more than one time column. These then decide in its place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<TableEntry>,
}

impl Root {
    /// Describes a directory to follow. [`Change::follow`] stores it.
    pub fn new(uri: impl Into<String>, environment: EnvName, time_column: Option<TimeColumnSetting>) -> Self {
        Self { uri: uri.into(), environment, time_column, exclude: Vec::new(), entries: Vec::new() }
    }
}

impl View {
    /// Every followed directory, in order of URI.
    pub async fn roots(&mut self) -> Result<Vec<Root>> {
        let root = |row: &AnyRow| {
            let (uri, environment) = (row.try_get("uri")?, EnvName(row.try_get("environment")?));
            Ok(Root {
                uri,
                environment,
                time_column: row.time_column()?,
                exclude: row.json("excluded_names")?,
                entries: row.json("entries")?,
            })
        };
        let rows = sqlx::query("SELECT * FROM roots").fetch_all(self.connection()).await?;
        let mut roots: Vec<_> = rows.iter().map(root).collect::<Result<_>>()?;
        roots.sort_by(|a, b| a.uri.cmp(&b.uri));
        Ok(roots)
    }

    /// The tables that no sweep may register: those that are registered, and those that an operator unregistered.
    pub async fn known_uris(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT uri FROM datasets UNION ALL SELECT uri FROM ignored_tables";
        Ok(sqlx::query_scalar(sql).fetch_all(self.connection()).await?)
    }
}

impl Change {
    /// Follows a directory, or changes its settings. Only one environment can follow a given directory.
    pub async fn follow(&mut self, root: &Root) -> Result<()> {
        self.environment(&root.environment).await?;
        let before = self.roots().await?.into_iter().find(|followed| followed.uri == root.uri);
        if let Some(other) = before.as_ref().filter(|before| before.environment != root.environment) {
            return Err(Error::Taken {
                message: format!("{} is already followed by `{}`", root.uri, other.environment),
            });
        }
        let (time_column, time_unit) = TimeColumnSetting::parts(root.time_column.as_ref());
        sqlx::query(
            "INSERT INTO roots (uri, environment, time_column, time_unit, excluded_names, entries)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (uri)
             DO UPDATE SET time_column = $3, time_unit = $4, excluded_names = $5, entries = $6",
        )
        .bind(root.uri.as_str())
        .bind(root.environment.as_str())
        .bind(time_column)
        .bind(time_unit)
        .bind(serde_json::json!(root.exclude).to_string())
        .bind(serde_json::json!(root.entries).to_string())
        .execute(self.connection())
        .await?;
        let target = Target::Environment(root.environment.clone());
        self.audit("environment.root_followed", &target, before, root).await.map(drop)
    }

    /// Stops following a directory. Its datasets stay registered.
    pub async fn forget_root(&mut self, environment: &EnvName, uri: &str) -> Result<()> {
        self.environment(environment).await?;
        let before = self.roots().await?.into_iter().find(|root| root.uri == uri && root.environment == *environment);
        let before =
            before.ok_or_else(|| Error::Invalid { message: format!("`{environment}` does not follow {uri}") })?;
        sqlx::query("DELETE FROM roots WHERE uri = $1").bind(uri).execute(self.connection()).await?;
        self.audit("environment.root_forgotten", &Target::Environment(environment.clone()), before, ()).await.map(drop)
    }
}
