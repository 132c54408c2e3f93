//! A service that keeps a record of each of a table's versions, and through which every commit must go.

use std::collections::HashSet;

use async_trait::async_trait;
use lake_engine::Fault;
use lance_table::io::commit::CommitHandler;

use super::table_store::{History, TableStore};
use crate::failure::AttemptResult;

#[async_trait]
pub(crate) trait Records: CommitHandler {
    /// Fails unless the records are this table's. It writes nothing.
    async fn validate(&self, history: &History) -> lance::Result<()>;

    /// Lists the table's versions, once it is sure that the newest has a record.
    async fn catch_up(&self, store: &TableStore) -> AttemptResult<History>;

    /// Deletes the records of versions that are gone, and returns how many. `history` comes from [`Self::catch_up`].
    async fn prune(&self, store: &TableStore, history: &History, pinned: &HashSet<u64>) -> lance::Result<u64>;

    /// Where the records disagree with the manifests.
    async fn faults(&self, store: &TableStore) -> AttemptResult<Vec<Fault>>;

    /// For a table that is being removed. Returns how many records it deleted.
    async fn delete_up_to(&self, last: u64) -> lance::Result<u64>;

    /// Gives a version's record the size of the manifest that a repair has written in its place.
    async fn note_size(&self, version: u64, size: u64) -> lance::Result<()>;
}
