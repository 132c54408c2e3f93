//! Which dataset a table's id belongs to, so that its settings follow it wherever it goes.

use serde_json::json;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::database::row::Columns;
use crate::{Change, Dataset, DatasetId, Result, TableSettings, Target, View};

/// Who the catalog knows an id from.
#[derive(Clone, Debug)]
pub enum IdOwner {
    /// This dataset's table has it, or has had it.
    Dataset(Box<Dataset>),
    /// An operator has unregistered its table.
    Unregistered,
    /// Its table was dropped.
    Retired(Box<Retired>),
}

/// A dataset whose table was dropped from a followed directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Retired {
    /// The name that it had.
    pub id: DatasetId,
    /// Its own settings.
    pub settings: TableSettings,
}

fn retired(row: &AnyRow) -> Result<Retired> {
    Ok(Retired { id: row.dataset_id()?, settings: row.json("settings")? })
}

impl View {
    /// `None` for an id that this catalog does not know.
    pub async fn owner_of(&mut self, table_id: &str) -> Result<Option<IdOwner>> {
        let query = sqlx::query("SELECT * FROM table_ids WHERE id = $1").bind(table_id);
        if let Some(row) = query.fetch_optional(self.connection()).await? {
            return Ok(Some(match row.try_get::<Option<String>, _>("name")? {
                Some(_) => IdOwner::Dataset(Box::new(self.dataset(&row.dataset_id()?).await?)),
                None => IdOwner::Unregistered,
            }));
        }
        let query = sqlx::query("SELECT * FROM retired_datasets WHERE table_id = $1 ORDER BY retired_at DESC LIMIT 1");
        let row = query.bind(table_id).fetch_optional(self.connection()).await?;
        Ok(row.as_ref().map(retired).transpose()?.map(Box::new).map(IdOwner::Retired))
    }

    /// The last dataset that has retired at this URI.
    pub async fn retired_at(&mut self, uri: &str) -> Result<Option<Retired>> {
        let query = sqlx::query("SELECT * FROM retired_datasets WHERE uri = $1 ORDER BY retired_at DESC LIMIT 1");
        query.bind(uri).fetch_optional(self.connection()).await?.as_ref().map(retired).transpose()
    }

    /// The URI and the id of each unregistered table whose path is ignored only for as long as that table is there.
    pub async fn ignored_ids(&mut self) -> Result<Vec<(String, String)>> {
        let query = sqlx::query_as("SELECT uri, table_id FROM ignored_tables WHERE table_id IS NOT NULL");
        Ok(query.fetch_all(self.connection()).await?)
    }
}

impl Change {
    /// Records the id that a dataset's table now has.
    pub async fn set_table_id(&mut self, id: &DatasetId, table_id: &str) -> Result<()> {
        for sql in [
            "UPDATE datasets SET table_id = $3 WHERE environment = $1 AND name = $2",
            "INSERT INTO table_ids (id, environment, name) VALUES ($3, $1, $2)
             ON CONFLICT (id) DO UPDATE SET environment = $1, name = $2",
        ] {
            sqlx::query(sql)
                .bind(id.environment.as_str())
                .bind(id.name())
                .bind(table_id)
                .execute(self.connection())
                .await?;
        }
        let query = sqlx::query("DELETE FROM retired_datasets WHERE table_id = $1");
        query.bind(table_id).execute(self.connection()).await?;
        Ok(())
    }

    /// Points a dataset, and its erasures, at the new place of its table.
    pub async fn move_dataset(&mut self, id: &DatasetId, uri: &str) -> Result<()> {
        let old = self.dataset(id).await?.registration.uri;
        for sql in [
            "DELETE FROM erasure_datasets WHERE uri = $2 AND erasure IN (SELECT erasure FROM erasure_datasets WHERE uri = $1)",
            "UPDATE erasure_datasets SET uri = $2, revision = revision + 1 WHERE uri = $1 AND (state <> 'done' OR erasure IN
                 (SELECT id FROM erasures WHERE kind = 'purge' OR is_active = 1))",
            "DELETE FROM ignored_tables WHERE uri IN ($1, $2)",
            "UPDATE datasets SET uri = $2 WHERE uri = $1",
        ] {
            sqlx::query(sql).bind(&old).bind(uri).execute(self.connection()).await?;
        }
        self.audit("dataset.moved", &Target::Dataset(id.clone()), json!({ "uri": old }), json!({ "uri": uri }))
            .await
            .map(drop)
    }

    /// Has sweeps leave a path alone while its table has this id, or with `None` whatever table is there.
    pub async fn ignore(&mut self, uri: &str, table_id: Option<&str>) -> Result<()> {
        let sql =
            "INSERT INTO ignored_tables (uri, table_id) VALUES ($1, $2) ON CONFLICT (uri) DO UPDATE SET table_id = $2";
        sqlx::query(sql).bind(uri).bind(table_id).execute(self.connection()).await?;
        Ok(())
    }

    /// Lets sweeps register the table at this path.
    pub async fn stop_ignoring(&mut self, uri: &str) -> Result<()> {
        sqlx::query("DELETE FROM ignored_tables WHERE uri = $1").bind(uri).execute(self.connection()).await?;
        Ok(())
    }

    /// Removes a dataset whose table was dropped, and keeps its `settings` in case that table returns.
    pub async fn retire(&mut self, dataset: &Dataset, settings: &TableSettings) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO retired_datasets (uri, table_id, environment, name, retired_at, settings)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (uri, table_id) DO UPDATE SET environment = $3, name = $4, retired_at = $5, settings = $6",
        );
        (query.bind(&dataset.registration.uri).bind(dataset.table_id.as_deref().unwrap_or_default()))
            .bind(dataset.id.environment.as_str())
            .bind(dataset.id.name())
            .bind(self.at.timestamp_micros())
            .bind(json!(settings).to_string())
            .execute(self.connection())
            .await?;
        self.remove_dataset(dataset, "dataset.retired").await
    }
}
