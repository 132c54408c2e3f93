//! Reads what each of a table's recent versions did, from the transaction that Lance stores with the version.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::Timestamp;
use lance::dataset::transaction::{Operation, Transaction};

use super::state::{State, decode_transaction};
use crate::failure::Failure;
use crate::storage::table_store::{History, Version};
use crate::versions::commit_guard::{CUTOFF_KEY, REPAIR_KEY, RUN_KEY};
use crate::versions::loaded::LoadedVersion;

const READS_AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Commit {
    pub(crate) version: Version,
    pub(crate) kind: CommitKind,
    pub(crate) is_rewrite: bool,
    /// The run that made the commit, or `None` if another program made it.
    pub(crate) run_id: Option<String>,
    pub(crate) cutoff: Option<Timestamp>,
    /// If the commit adds indices, the oldest version that any of them was built from.
    pub(crate) indexed_version: Option<u64>,
    /// If the commit is a restore, the version that it went back to.
    pub(crate) restored_version: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CommitKind {
    /// The commit left every existing row and column as it was.
    KeepsRows,
    Deletes,
    Updates,
    ChangesColumns,
    /// An overwrite, a restore, or a transaction that lake cannot read.
    Replaces,
}

impl Commit {
    fn of(version: Version, transaction: Option<&Transaction>) -> Self {
        let property = |key| transaction?.transaction_properties.as_ref()?.get(key).cloned();
        let run_id = property(RUN_KEY);
        use Operation::*;
        let kind = match transaction.map(|transaction| &transaction.operation) {
            Some(Append { .. } | CreateIndex { .. } | Rewrite { .. } | ReserveFragments { .. }) => {
                CommitKind::KeepsRows
            }
            Some(UpdateConfig { .. } | UpdateBases { .. } | UpdateMemWalState { .. }) => CommitKind::KeepsRows,
            // Apart from repairs, lake's only updates are moves and recalls.
            Some(Update { .. }) if run_id.is_some() && property(REPAIR_KEY).is_none() => CommitKind::KeepsRows,
            Some(Delete { .. }) => CommitKind::Deletes,
            Some(Update { .. } | DataReplacement { .. } | DataOverlay { .. }) => CommitKind::Updates,
            Some(Merge { .. } | Project { .. }) => CommitKind::ChangesColumns,
            _ => CommitKind::Replaces,
        };
        let indexed_version = match transaction.map(|transaction| &transaction.operation) {
            Some(CreateIndex { new_indices, .. }) => new_indices.iter().map(|index| index.dataset_version).min(),
            _ => None,
        };
        let restored_version = match transaction.map(|transaction| &transaction.operation) {
            Some(Restore { version }) => Some(*version),
            _ => None,
        };
        Self {
            is_rewrite: transaction.is_some_and(|transaction| matches!(transaction.operation, Rewrite { .. })),
            restored_version,
            version,
            kind,
            run_id,
            indexed_version,
            cutoff: property(CUTOFF_KEY).and_then(|cutoff| cutoff.parse().ok()),
        }
    }
}

/// The commits that have been read so far, so that reading again costs only the new ones.
#[derive(Debug, Default)]
pub(crate) struct CommitLog(HashMap<u64, Commit>);

impl CommitLog {
    /// The commits of the newest run of consecutive versions, starting no earlier than version `first`.
    pub(crate) async fn read(
        &mut self,
        latest: &LoadedVersion,
        history: &History,
        first: u64,
    ) -> lance::Result<Vec<Commit>> {
        let unbroken = history.versions().chunk_by(|a, b| a.number + 1 == b.number).next_back().unwrap_or_default();
        let versions = unbroken.iter().filter(|version| version.number >= first);
        let is_new = |version: &&Version| self.0.get(&version.number).is_none_or(|known| known.version != **version);
        let read = |version: Version| async move {
            let transaction = match Box::pin(latest.dataset.read_transaction_by_version(version.number)).await {
                Err(lance::Error::InvalidInput { .. }) => {
                    let state = State::read(&latest.guard.store, &version).await.map_err(Failure::into_lance)?;
                    state.and_then(|state| decode_transaction(state.transaction?, &[]).ok())
                }
                read => read?,
            };
            Ok::<_, lance::Error>((version.number, Commit::of(version, transaction.as_ref())))
        };
        let reads: Vec<_> = versions.clone().filter(is_new).cloned().map(read).collect();
        self.0.extend(stream::iter(reads).buffer_unordered(READS_AT_ONCE).try_collect::<Vec<_>>().await?);
        Ok(versions.filter_map(|version| self.0.get(&version.number).cloned()).collect())
    }
}
