//! A sample of each table's lineage, by which a sweep recognises a renamed or copied table.

use std::collections::HashMap;

use sqlx::{AnyConnection, Row};

use crate::database::row::Columns;
use crate::{Change, DatasetId, Result, View};

/// One shared number is proof enough. The others allow for files that were rewritten before the copy was made.
const SAMPLE: usize = 16;

pub(crate) async fn store(connection: &mut AnyConnection, id: &DatasetId, lineage: &[u64]) -> Result<()> {
    let sample = serde_json::json!(lineage[..lineage.len().min(SAMPLE)]).to_string();
    let query = sqlx::query("UPDATE sweep_states SET lineage = $3 WHERE environment = $1 AND name = $2");
    query.bind(id.environment.as_str()).bind(id.name()).bind(sample).execute(connection).await?;
    Ok(())
}

impl Change {
    /// Stores the first few of a table's numbers.
    pub async fn set_lineage(&mut self, id: &DatasetId, lineage: &[u64]) -> Result<()> {
        store(self.connection(), id, lineage).await
    }
}

impl View {
    /// The sample of each dataset that has one, by its URI.
    pub async fn lineages(&mut self) -> Result<HashMap<String, Vec<u64>>> {
        let query = sqlx::query(
            "SELECT uri, lineage FROM datasets d JOIN sweep_states l ON l.environment = d.environment AND l.name = d.name
             WHERE lineage IS NOT NULL",
        );
        query
            .fetch_all(self.connection())
            .await?
            .iter()
            .map(|row| Ok((row.try_get("uri")?, row.json("lineage")?)))
            .collect()
    }
}
