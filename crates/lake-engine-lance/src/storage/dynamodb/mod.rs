//! The external manifest records in DynamoDB through which `s3+ddb://` tables commit.
//!
//! A writer stages its manifest, reserves the version with a record of the staged path, copies the manifest into place,
//! and then points the record at it. Readers open the manifest that the latest record names. lake finds versions by
//! listing the bucket instead, so it also sees the commits of plain `s3://` writers, which leave no record.

mod catch_up;
mod commit;
mod connect;
mod faults;
mod prune;
mod records;

use std::collections::HashSet;

use async_trait::async_trait;
use lake_engine::Fault;

pub(crate) use connect::connect;
pub(crate) use records::CommitRecords;

use super::records::Records;
use super::table_store::{History, TableStore};
use crate::failure::AttemptResult;

#[async_trait]
impl Records for CommitRecords {
    async fn validate(&self, history: &History) -> lance::Result<()> {
        self.checked_state(history).await.map(drop)
    }

    async fn catch_up(&self, store: &TableStore) -> AttemptResult<History> {
        self.record_newest(store).await
    }

    async fn prune(&self, store: &TableStore, history: &History, pinned: &HashSet<u64>) -> lance::Result<u64> {
        self.delete_stale(store, history, pinned).await
    }

    async fn faults(&self, store: &TableStore) -> AttemptResult<Vec<Fault>> {
        self.disagreements(store).await
    }

    async fn delete_up_to(&self, last: u64) -> lance::Result<u64> {
        self.delete_all(last).await
    }

    async fn note_size(&self, version: u64, size: u64) -> lance::Result<()> {
        if let Some(record) = self.get(version).await?.filter(|record| !record.is_staged()) {
            self.put(version, &record.path, size, Some(&record.path)).await?;
        }
        Ok(())
    }
}
