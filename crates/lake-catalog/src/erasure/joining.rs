//! Keeps an open forget to every table of its scope, as tables come and go.

use super::ledger::{entry, select_entries};
use crate::{Change, Dataset, DatasetId, Result, View};

impl View {
    /// The URIs that an unfinished forget covers although they have never been registered, because they could not be read.
    pub async fn unsearched_uris(&mut self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT x.uri FROM erasures e JOIN erasure_datasets x ON x.erasure = e.id
             WHERE e.is_active = 1 AND e.kind = 'forget' AND x.is_active = 1 AND x.step = 'wait'
               AND x.uri NOT IN (SELECT uri FROM datasets) AND x.uri NOT IN (SELECT uri FROM ignored_tables)",
        );
        Ok(query.fetch_all(self.connection()).await?)
    }
}

impl Change {
    /// Has a table that is new, or is new at its path, searched for each open forget of its environment or its dataset.
    /// `original` is the dataset that it is a copy of, whose own forgets count too.
    pub async fn join_open_forgets(&mut self, dataset: &Dataset, original: Option<&Dataset>) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO erasure_datasets (erasure, uri, dataset, step)
             SELECT id, $1, $2, 'wait' FROM erasures
             WHERE is_active = 1 AND kind = 'forget' AND (environment = $3 AND scope IN ($2, $3)
                 OR id IN (SELECT erasure FROM erasure_datasets WHERE uri = $4))
             ON CONFLICT (erasure, uri) DO UPDATE
             SET state = 'open', is_active = 1, step = 'wait', progress = '{}', revision = erasure_datasets.revision + 1
             WHERE erasure_datasets.state = 'done'",
        );
        let (id, original) = (&dataset.id, &original.unwrap_or(dataset).registration.uri);
        let query = query.bind(&dataset.registration.uri).bind(id.to_string()).bind(id.environment.as_str());
        query.bind(original).execute(self.connection()).await?;
        Ok(())
    }

    /// Finishes the forgets of a dataset whose table has become that of `heir`, which has [joined](Self::join_open_forgets) them.
    pub async fn hand_over_forgets(&mut self, original: &Dataset, heir: &DatasetId) -> Result<()> {
        let query = sqlx::query(select_entries!("WHERE x.uri = $1 AND x.is_active = 1 AND e.kind = 'forget'"));
        for row in query.bind(&original.registration.uri).fetch_all(self.connection()).await? {
            let mut entry = entry(&row)?;
            entry.progress.checked = vec![format!("its table is now that of {heir}, which is searched in its place")];
            (entry.progress.done_at, entry.progress.blockers) = (Some(self.at), Vec::new());
            self.save_erasure(&mut entry).await?;
        }
        Ok(())
    }

    /// Finishes the entries of one of [`View::unsearched_uris`], for which a sweep has found no table to search.
    pub async fn close_unsearched(&mut self, uri: &str) -> Result<()> {
        let query = sqlx::query(select_entries!("WHERE x.uri = $1 AND x.is_active = 1 AND x.step = 'wait'"));
        for row in query.bind(uri).fetch_all(self.connection()).await? {
            let mut entry = entry(&row)?;
            entry.progress.checked =
                vec!["its directory was listed, and has no table there that is left to search".to_owned()];
            (entry.progress.done_at, entry.progress.blockers) = (Some(self.at), Vec::new());
            self.save_erasure(&mut entry).await?;
        }
        Ok(())
    }
}
