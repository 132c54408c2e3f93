//! Loads the newest version of a table, and commits on top of it.

use std::sync::Arc;

use lake_engine::{Error, Provenance, Timestamp};
use lance::Dataset;
use lance::dataset::CommitBuilder;
use lance::dataset::builder::DatasetBuilder;
use lance::dataset::transaction::{Operation, Transaction, TransactionBuilder, UpdateMap};
use lance::index::optimize::{IndexSegmentResult, commit_optimize_indices};
use lance::session::{CacheSpec, Session};
use lance_core::cache::{QuickCacheBackend, QuickCacheShardPolicy};
use lance_index::optimize::OptimizeOptions;
use lance_io::object_store::ObjectStoreParams;
use lance_table::feature_flags::ensure_can_write_manifest;
use lance_table::format::{Fragment, IndexMetadata};
use lance_table::io::manifest::read_manifest_indexes;

use crate::failure::{AttemptResult, Failure, message_of};
use crate::storage::table_store::{History, TableStore, Version};
use crate::versions::commit_guard::DELETED_KEY;
use crate::versions::commit_guard::{CommitGuard, Properties};
use crate::versions::deletions::Note;
use crate::versions::manifest_file::ManifestFile;

const INDEX_CACHE_BYTES: usize = 64 << 20;
const METADATA_CACHE_BYTES: usize = 16 << 20;
const QUICK_ATTEMPTS: u32 = 40;

/// The version that was the newest when it was loaded. Other writers may have committed since.
pub(crate) struct LoadedVersion {
    pub(crate) version: Version,
    pub(crate) dataset: Arc<Dataset>,
    /// The dataset's commit handler.
    pub(crate) guard: Arc<CommitGuard>,
    /// Whether the guard was given every version. It checks only those before Lance reads them.
    pub(crate) has_whole_history: bool,
}

impl LoadedVersion {
    pub(crate) async fn load(store: &TableStore, history: &History) -> AttemptResult<Self> {
        let version = history.newest();
        tracing::debug!(version = version.number, "loading the manifest");
        let too_new = |error: lance::Error| {
            Failure::from(Error::TooNew { location: store.name().to_string(), reason: message_of(&error) })
        };
        let guard = Arc::new(CommitGuard::new(store.clone(), history.clone()).await?);
        let loaded =
            dataset_builder(store).with_commit_handler(guard.clone()).with_version(version.number).load().await;
        let dataset = match loaded {
            Err(error @ lance::Error::NotSupported { .. }) => return Err(too_new(error)),
            Err(error) => return Err(explain_unreadable(store, version, error).await),
            Ok(dataset) => dataset,
        };
        match ensure_can_write_manifest(dataset.manifest()) {
            Err(error @ lance::Error::NotSupported { .. }) => return Err(too_new(error)),
            checked => checked?,
        }
        if let Some(branch) = &dataset.manifest().branch {
            let reason = format!("it is the branch `{branch}` of a table; name the table itself");
            return Err(Error::BadUri { uri: store.name().to_string(), reason }.into());
        }
        Ok(Self { version: version.clone(), dataset: Arc::new(dataset), guard, has_whole_history: history.is_whole })
    }

    /// Commits `operation`, unless another writer has changed one of its `sources` since this version.
    pub(crate) async fn commit(
        &self,
        operation: Operation,
        sources: Vec<Fragment>,
        provenance: &Provenance,
    ) -> lance::Result<()> {
        self.send(operation, self.guard.allow_commits(provenance, sources)).await
    }

    /// Like [`Self::commit`], with a note of the rows that it deletes. A hold stops it.
    pub(crate) async fn commit_delete(
        &self,
        operation: Operation,
        sources: Vec<Fragment>,
        note: &Note,
        provenance: &Provenance,
    ) -> lance::Result<()> {
        let mut properties = self.guard.allow_deletes(provenance, sources);
        Arc::make_mut(&mut properties).extend(note.text().map(|text| (DELETED_KEY.to_owned(), text)));
        self.send(operation, properties).await
    }

    /// Like [`Self::commit`], but if another writer takes the version, it tries the next [at once](between_writes).
    pub(crate) async fn commit_between_writes(
        &self,
        operation: Operation,
        sources: Vec<Fragment>,
        provenance: &Provenance,
    ) -> lance::Result<()> {
        let transaction = self.transaction(operation, self.guard.allow_commits(provenance, sources));
        between_writes(|| self.builder().with_max_retries(1).execute(transaction.clone())).await.map(drop)
    }

    /// Commits index segments that were built from this version, likewise between other writers' commits.
    pub(crate) async fn commit_segments(
        &self,
        segments: Vec<IndexSegmentResult>,
        provenance: &Provenance,
    ) -> lance::Result<()> {
        let mut options = OptimizeOptions::new();
        options.transaction_properties = Some(self.guard.allow_single_attempts(provenance));
        between_writes(|| async {
            Box::pin(commit_optimize_indices(&mut Dataset::clone(&self.dataset), segments.clone(), &options)).await
        })
        .await
    }

    /// Like [`Self::commit`], for a commit that may add a base. It is refused after `deadline`.
    pub(crate) async fn commit_tiering(
        &self,
        operation: Operation,
        sources: Vec<Fragment>,
        provenance: &Provenance,
        deadline: Timestamp,
    ) -> lance::Result<()> {
        self.send(operation, self.guard.allow_tier_commits(provenance, sources, Some(deadline))).await
    }

    /// Commits `operation` as the very next version, or not at all.
    pub(crate) async fn commit_next(&self, operation: Operation, provenance: &Provenance) -> lance::Result<()> {
        self.send(operation, self.guard.allow_next_commit(provenance)).await
    }

    async fn send(&self, operation: Operation, properties: Properties) -> lance::Result<()> {
        self.builder().execute(self.transaction(operation, properties)).await.map(drop)
    }

    fn transaction(&self, operation: Operation, properties: Properties) -> Transaction {
        TransactionBuilder::new(self.version.number, operation).transaction_properties(Some(properties)).build()
    }

    fn builder(&self) -> CommitBuilder<'static> {
        CommitBuilder::new(self.dataset.clone()).with_skip_auto_cleanup(true)
    }
}

/// Lance keys its caches by URI and version number, and a recreated table reuses both. So each dataset gets a new session.
pub(crate) fn dataset_builder(store: &TableStore) -> DatasetBuilder {
    // Lance would choose one shard too, but reads several of the system's files to do so.
    let metadata = QuickCacheBackend::with_shard_policy(METADATA_CACHE_BYTES, QuickCacheShardPolicy::Single);
    let (indices, metadata) = (CacheSpec::Size(INDEX_CACHE_BYTES), CacheSpec::Backend(Arc::new(metadata)));
    let session = Session::with_cache_backends(indices, metadata, store.engine.clients.registry.clone());
    // The registry keeps each wrapper, with all that it has read, until this call finds that no dataset uses it.
    drop(store.engine.clients.registry.active_stores());
    let object_store_wrapper = store.small_reads.clone();
    DatasetBuilder::from_uri(&store.uri)
        .with_store_params(ObjectStoreParams { object_store_wrapper, ..Default::default() })
        .with_session(Arc::new(session))
}

/// Repeats a single attempt at a commit, without waiting, while other writers take its version.
///
/// Lance would wait ever longer, and then need ever longer to read what it has missed. Beside a writer that never
/// pauses, it would never commit.
async fn between_writes<T, F: Future<Output = lance::Result<T>>>(attempt: impl Fn() -> F) -> lance::Result<T> {
    let mut attempts = 1;
    loop {
        match attempt().await {
            Err(lance::Error::CommitConflict { .. }) if attempts < QUICK_ATTEMPTS => attempts += 1,
            result => return result,
        }
    }
}

/// Loads another version of the table that `dataset` belongs to. If its manifest is damaged, the error names the file.
pub(crate) async fn checkout(store: &TableStore, dataset: &Dataset, version: &Version) -> AttemptResult<Dataset> {
    match Box::pin(dataset.checkout_version(version.number)).await {
        Err(error) => Err(explain_unreadable(store, version, error).await),
        Ok(dataset) => Ok(dataset),
    }
}

async fn explain_unreadable(store: &TableStore, version: &Version, error: lance::Error) -> Failure {
    let failure = Failure::from(error);
    if failure.is_missing() || failure.is_transient() {
        return failure;
    }
    let decoded = ManifestFile::read(store, version).await.and_then(|file| file.decode());
    decoded.err().filter(Failure::is_damaged).unwrap_or(failure)
}

pub(crate) fn set_config<const N: usize>(entries: [(&str, Option<&str>); N]) -> Operation {
    Operation::UpdateConfig {
        config_updates: Some(UpdateMap { update_entries: entries.map(Into::into).into(), replace: false }),
        table_metadata_updates: None,
        schema_metadata_updates: None,
        field_metadata_updates: Default::default(),
    }
}

/// Every index segment in a version's manifest, including those that this release of Lance cannot read and therefore
/// hides.
pub(crate) async fn stored_indices(dataset: &Dataset) -> lance::Result<Vec<IndexMetadata>> {
    let store = dataset.object_store(None).await?;
    read_manifest_indexes(&store, dataset.manifest_location(), dataset.manifest()).await
}
