//! A version as plain data, which a repair and a rollback read, change and write themselves.
//!
//! Lance's own commit starts from the newest manifest, and so cannot help a table in which that is torn.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use lake_engine::{Error, Provenance, Timestamp, wall_clock};
use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use lance_file::version::ConcreteFileVersion;
use lance_io::object_store::ObjectStore;
use lance_table::feature_flags::{FLAG_DELETION_FILES, ensure_can_read_manifest, ensure_can_write_manifest};
use lance_table::format::{Fragment, IndexMetadata, Manifest, ManifestBuildConfig, WriterVersion, pb};
use lance_table::io::commit::{
    CommitError, ConditionalPutCommitHandler, ManifestNamingScheme, write_manifest_file_to_path,
};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};
use prost::Message;
use serde_json::json;
use uuid::Uuid;

use super::commit_guard::RUN_KEY;
use super::holds::{check_base, check_no_new_claims};
use super::loaded::dataset_builder;
use super::manifest_file::{Decoded, ManifestFile, transaction_in};
use crate::failure::{AttemptResult, Failure, NONSENSE, is_cut_short, message_of, stale};
use crate::layout::VERSION_HINT;
use crate::storage::bucket;
use crate::storage::staged::Durability;
use crate::storage::table_store::{History, TableStore, Version};

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub(crate) manifest: Manifest,
    pub(crate) indices: Vec<IndexMetadata>,
    /// `None` if it is lost.
    pub(crate) transaction: Option<pb::Transaction>,
    pub(crate) unknown_field: Option<String>,
}

/// Runs a read of files that may be damaged, on which Lance can panic. The inner error says why they cannot be read.
///
/// The outer one is for a cause that may pass, such as a permission or a store's failure.
pub(crate) async fn try_reading<T>(read: impl Future<Output = lance::Result<T>>) -> AttemptResult<Result<T, String>> {
    match AssertUnwindSafe(Box::pin(read)).catch_unwind().await {
        Ok(Ok(value)) => Ok(Ok(value)),
        Ok(Err(error)) if may_pass(&error) => Err(error.into()),
        Ok(Err(error)) => Ok(Err(message_of(&error))),
        Err(_) => Ok(Err(NONSENSE.to_owned())),
    }
}

fn may_pass(error: &lance::Error) -> bool {
    let text = error.to_string();
    let is_missing = error.is_not_found() || text.contains("(os error 2)");
    !is_missing
        && !is_cut_short(error)
        && (bucket::is_transient(error) || bucket::is_of_a_store(error) || text.contains("(os error "))
}

/// A dataset of only these fragments and no index, which need not be any version of the table.
pub(crate) async fn view(
    store: &TableStore,
    manifest: &Manifest,
    fragments: &[Fragment],
) -> lance::Result<Arc<Dataset>> {
    let mut bare = manifest.clone();
    bare.fragments = Arc::new(fragments.to_vec());
    Arc::make_mut(&mut bare.fragments).sort_by_key(|fragment| fragment.id);
    (bare.index_section, bare.transaction_section) = (None, None);
    let encoded = pb::Manifest::from(&bare).encode_to_vec();
    Ok(Arc::new(dataset_builder(store).with_serialized_manifest(&encoded)?.load().await?))
}

pub(crate) fn is_legacy(manifest: &Manifest) -> bool {
    manifest.data_storage_format.lance_file_format() == ConcreteFileVersion::V1
}

pub(crate) fn live_rows(fragment: &Fragment) -> u64 {
    fragment.num_rows().or(fragment.physical_rows).unwrap_or_default() as u64
}

/// How Lance builds a manifest on top of `previous`, at this time.
pub(crate) fn build_config(previous: Option<&Manifest>, at: Timestamp) -> ManifestBuildConfig {
    ManifestBuildConfig {
        auto_set_feature_flags: true,
        timestamp_nanos: at.timestamp_nanos_opt().unwrap_or_default() as u128,
        use_stable_row_ids: previous.is_some_and(Manifest::uses_stable_row_ids),
        use_legacy_format: None,
        storage_format: None,
        disable_transaction_file: false,
        migration_next_row_id: None,
        activate_non_reusable_field_ids: false,
        spilled_row_lineage: Arc::default(),
    }
}

/// Lance refuses an old release's compaction that remapped an index, for lack of the index's details. They are taken from
/// the `earlier` indices, or left empty.
pub(crate) fn decode_transaction(mut stored: pb::Transaction, earlier: &[IndexMetadata]) -> lance::Result<Transaction> {
    if let Some(pb::transaction::Operation::Rewrite(rewrite)) = &mut stored.operation {
        for index in rewrite.rewritten_indices.iter_mut().filter(|index| index.new_index_details.is_none()) {
            let old = earlier.iter().find(|old| index.old_id == Some((&old.uuid).into()));
            index.new_index_details =
                Some(old.and_then(|old| old.index_details.as_deref().cloned()).unwrap_or_default());
            index.new_index_version = old.map_or(0, |old| old.index_version as u32);
        }
    }
    Transaction::try_from(stored)
}

/// Where a version's manifest is or would be, by the names that the table uses.
pub(crate) fn manifest_path(store: &TableStore, history: &History, number: u64) -> lance::Result<Path> {
    Ok(history.newest().for_lance()?.naming_scheme.manifest_path(&store.base, number))
}

impl State {
    /// `None` if the manifest is torn.
    pub(crate) async fn read(store: &TableStore, version: &Version) -> AttemptResult<Option<Self>> {
        let decode = |file: ManifestFile| file.decode().map(|decoded| (file.transaction(&decoded.manifest), decoded));
        let (mut transaction, decoded) = match ManifestFile::read(store, version).await.and_then(decode) {
            Err(failure) if failure.is_damaged() => return Ok(None),
            read => read?,
        };
        let Decoded { manifest, indices, unknown_field } = decoded;
        if let Some(path) = transaction_path(&manifest).filter(|_| transaction.is_none()) {
            transaction = store.get(&path).await?.and_then(|bytes| transaction_in(&bytes));
        }
        Ok(Some(Self { manifest, indices, transaction, unknown_field }))
    }

    pub(crate) fn rows(&self) -> u64 {
        self.manifest.fragments.iter().map(live_rows).sum()
    }

    pub(crate) fn operation(&self) -> Option<Operation> {
        decode_transaction(self.transaction.clone()?, &[]).ok().map(|transaction| transaction.operation)
    }

    pub(crate) fn property(&self, key: &str) -> Option<&String> {
        self.transaction.as_ref()?.transaction_properties.get(key)
    }

    /// Fails if writing this state would lose something.
    pub(crate) fn ensure_writable(&self, store: &TableStore) -> AttemptResult<()> {
        let (manifest, location) = (&self.manifest, store.name().to_string());
        let flags = ensure_can_read_manifest(manifest).and_then(|()| ensure_can_write_manifest(manifest));
        let unknown = self.unknown_field.as_ref().map(|field| format!("a newer Lance has stored {field}"));
        if let Some(reason) = flags.err().as_ref().map(message_of).or(unknown) {
            return Err(Error::TooNew { location, reason }.into());
        }
        if is_legacy(manifest) && manifest.schema.has_dictionary_types() {
            let reason = "lake cannot write a manifest of the legacy format that has a dictionary column".to_owned();
            return Err(Error::Refused { location, reason }.into());
        }
        Ok(())
    }

    pub(crate) fn set_fragments(&mut self, fragments: Vec<Fragment>) {
        if fragments.iter().any(|fragment| fragment.deletion_file.is_some()) {
            self.manifest.reader_feature_flags |= FLAG_DELETION_FILES;
            self.manifest.writer_feature_flags |= FLAG_DELETION_FILES;
        }
        self.manifest.fragments = Arc::new(fragments);
    }

    /// Makes this the state of a new commit of lake's, as version `number`.
    pub(crate) fn stamp(&mut self, number: u64, operation: pb::transaction::Operation, provenance: &Provenance) {
        let (read_version, uuid, manifest) = (number - 1, Uuid::new_v4().to_string(), &mut self.manifest);
        (manifest.version, manifest.writer_version, manifest.tag) = (number, Some(WriterVersion::default()), None);
        manifest.set_timestamp(build_config(None, wall_clock()).timestamp_nanos);
        manifest.transaction_file = Some(format!("{read_version}-{uuid}.txn"));
        self.transaction = Some(pb::Transaction {
            read_version,
            uuid,
            operation: Some(operation),
            transaction_properties: HashMap::from([(RUN_KEY.to_owned(), provenance.run_id.clone())]),
            ..pb::Transaction::default()
        });
    }

    pub(crate) fn set_property(&mut self, key: &str, value: String) {
        if let Some(transaction) = &mut self.transaction {
            transaction.transaction_properties.insert(key.to_owned(), value);
        }
    }

    pub(crate) async fn encoded(&self) -> lance::Result<Vec<u8>> {
        let (memory, name, mut manifest) = (ObjectStore::memory(), Path::from("manifest"), self.manifest.clone());
        write_manifest_file_to_path(&memory, &mut manifest, self.listed_indices(), &name, self.inline()).await?;
        Ok(memory.read_one_all(&name).await?.into())
    }

    fn listed_indices(&self) -> Option<Vec<IndexMetadata>> {
        Some(self.indices.clone()).filter(|indices| !indices.is_empty())
    }

    fn inline(&self) -> Option<lance_table::format::Transaction> {
        self.transaction.clone().map(Into::into)
    }

    pub(crate) async fn write_transaction_file(&self, store: &TableStore) -> lance::Result<()> {
        match transaction_path(&self.manifest).zip(self.transaction.as_ref()) {
            Some((path, transaction)) => store.put(&path, transaction.encode_to_vec()).await,
            None => Ok(()),
        }
    }

    /// Writes it in place of its version's manifest, or creates that if `history` lacks it.
    pub(crate) async fn write_in_place(&self, store: &TableStore, history: &History) -> AttemptResult<()> {
        let Some(version) = history.find(self.manifest.version) else {
            return self.create(store, history, store.check_gate().err_into()).await;
        };
        let (content, path) = (self.encoded().await?, store.relative(&version.file.location));
        let size = content.len() as u64;
        store.check_gate().await?;
        store.put(path, content).await?;
        if let Some(records) = &store.records {
            records.note_size(version.number, size).await?;
        }
        Ok(())
    }

    /// Creates its version, or fails with a conflict. So it does if the table has been replaced since `history` was listed,
    /// or has got a hold or a forget since its `ref_files` were. Its other files must be on the disk.
    pub(crate) async fn commit(
        &self,
        store: &TableStore,
        history: &History,
        ref_files: &[ObjectMeta],
    ) -> AttemptResult<()> {
        let base = history.newest();
        let (gate, is_the_same) = (store.check_gate().err_into(), || check_base(store, base));
        let own_file = transaction_path(&self.manifest).map(|path| store.path_of(&path)).transpose()?;
        let last_checks = async {
            let checked =
                store.with_last_checks(gate, || check_no_new_claims(store, base, ref_files), is_the_same).await;
            // A later repair could take the transaction file for all that is left of a commit.
            if checked.is_err() {
                store.discard(Vec::from_iter(own_file)).await;
            }
            checked
        };
        self.create(store, history, Box::pin(last_checks)).await
    }

    async fn create(
        &self,
        store: &TableStore,
        history: &History,
        last_checks: impl Future<Output = AttemptResult<()>>,
    ) -> AttemptResult<()> {
        let number = self.manifest.version;
        let (path, lost) = (manifest_path(store, history, number)?, || stale(number, "another writer has committed"));
        let now = store.history_from(history.newest().number).await?;
        if now.find(history.newest().number).is_none() || now.newest().number >= number {
            return Err(lost().into());
        }
        self.write_transaction_file(store).await?;
        let staged = match store.directory.as_ref().filter(|_| store.records.is_none()) {
            Some(directory) => {
                let staged =
                    store.stage(directory.join(store.relative(&path)), self.encoded().await?, Durability::Synced);
                Some(staged.await.map_err(lance::Error::from)?)
            }
            None => None,
        };
        last_checks.await?;
        match (staged, &store.records) {
            (Some(staged), _) => {
                staged
                    .create()
                    .map_err(|error| if error.kind() == ErrorKind::AlreadyExists { lost() } else { error.into() })?;
                staged.sync_name().await.map_err(lance::Error::from)?;
            }
            (None, None) => {
                match store.objects.put_opts(&path, self.encoded().await?.into(), PutMode::Create.into()).await {
                    Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                        return Err(lost().into());
                    }
                    put => drop(put?),
                }
            }
            (None, Some(records)) => {
                let (objects, mut manifest) =
                    (view(store, &self.manifest, &[]).await?.object_store(None).await?, self.manifest.clone());
                let (scheme, writer): (ManifestNamingScheme, _) =
                    (history.newest().for_lance()?.naming_scheme, write_manifest_file_to_path);
                let sent = records.commit(
                    &mut manifest,
                    self.listed_indices(),
                    &store.base,
                    &objects,
                    writer,
                    scheme,
                    self.inline(),
                );
                sent.await.map_err(|error| match error {
                    CommitError::CommitConflict => lost(),
                    CommitError::OtherError(error) => error,
                })?;
            }
        }
        point_hint_at(store, number).await
    }

    /// The state that restoring version `number` gives, on top of `current`. It is yet to be [stamped](Self::stamp).
    pub(crate) async fn restored(store: &TableStore, number: u64, current: &Manifest) -> AttemptResult<Self> {
        let (objects, config) =
            (view(store, current, &[]).await?.object_store(None).await?, build_config(Some(current), wall_clock()));
        let restored = Transaction::restore_old_manifest(
            &objects,
            &ConditionalPutCommitHandler,
            &store.base,
            number,
            &config,
            "",
            current,
        );
        let (manifest, indices) = restored.await.map_err(Failure::from)?;
        Ok(Self { manifest, indices, transaction: None, unknown_field: None })
    }
}

pub(crate) fn transaction_path(manifest: &Manifest) -> Option<String> {
    manifest.transaction_file.as_ref().filter(|name| !name.is_empty()).map(|name| format!("_transactions/{name}"))
}

/// The version that the table's hint says was committed.
pub(crate) async fn read_hint(store: &TableStore) -> AttemptResult<Option<u64>> {
    let content = store.get(VERSION_HINT).await?.unwrap_or_default();
    Ok(serde_json::from_slice::<serde_json::Value>(&content).ok().and_then(|hint| hint["version"].as_u64()))
}

/// Lance looks upwards from the hint to the first gap, so a hint below a gap would hide the newest versions.
pub(crate) async fn point_hint_at(store: &TableStore, number: u64) -> AttemptResult<()> {
    if store.objects.head(&store.path_of(VERSION_HINT)?).await.is_ok() {
        store.put(VERSION_HINT, json!({ "version": number }).to_string().into()).await?;
    }
    Ok(())
}
