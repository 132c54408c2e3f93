//! Reports where a table's records disagree with its manifests. It writes nothing.

use std::pin::pin;

use futures::TryStreamExt;
use lake_engine::Fault;

use super::records::CommitRecords;
use crate::failure::{AttemptResult, message_of};
use crate::storage::table_store::TableStore;

impl CommitRecords {
    pub(super) async fn disagreements(&self, store: &TableStore) -> AttemptResult<Vec<Fault>> {
        let history = store.history().await?;
        let latest = match self.checked_state(&history).await {
            Ok(state) => state.latest.map_or(0, |latest| latest.version),
            Err(error) => {
                return Ok(vec![Fault::new(message_of(&error), "fix the DynamoDB records, or lake's access to them")]);
            }
        };
        let (newest, mut stale, mut pages) = (history.newest().number, 0, pin!(self.pages()));
        while let Some(page) = pages.try_next().await? {
            stale +=
                page.iter().filter(|record| record.version < newest && history.find(record.version).is_none()).count();
        }
        let faults = [
            (latest < newest).then(|| format!("the newest version, {newest}, has no record in `{}`", self.table)),
            (stale > 0).then(|| format!("`{}` has records of versions that are gone: {stale}", self.table)),
        ];
        Ok(faults.into_iter().flatten().map(|what| Fault::new(what, "run `lake sweep`")).collect())
    }
}
