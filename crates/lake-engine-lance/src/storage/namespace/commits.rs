//! Commits through a namespace that manages a table's versions: lake stages the manifest, and the namespace publishes it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use lance::io::commit::namespace_manifest::LanceNamespaceExternalManifestStore;
use lance_io::object_store::ObjectStore;
use lance_namespace::ErrorCode;
use lance_table::format::{IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::external_manifest::ExternalManifestStore;
use lance_table::io::commit::{CommitError, CommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter};
use object_store::path::Path;
use uuid::Uuid;

use super::listed::ListedTable;
use crate::storage::table_store::TableStore;

#[derive(Debug)]
pub(super) struct ManagedVersions {
    pub(super) table: Arc<ListedTable>,
    /// The table's files. It has no records and no gate.
    pub(super) store: TableStore,
    /// The versions that the table has had since it was opened.
    pub(super) seen: Mutex<BTreeSet<u64>>,
}

impl ManagedVersions {
    pub(super) fn new(table: Arc<ListedTable>, store: TableStore) -> Self {
        Self { table, store, seen: Mutex::default() }
    }
}

/// Lance's own handler reports every failure as a conflict, and has no time limit.
#[async_trait]
impl CommitHandler for ManagedVersions {
    /// A request that got no answer may still be carried out.
    fn is_version_not_found_definitive(&self) -> bool {
        false
    }

    fn propagate_commit_error_after_success(&self) -> bool {
        false
    }

    async fn commit(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base_path: &Path,
        _: &ObjectStore,
        manifest_writer: ManifestWriter,
        naming_scheme: ManifestNamingScheme,
        transaction: Option<Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        let (Self { table, store, .. }, version, memory) = (self, manifest.version, ObjectStore::memory());
        let path = naming_scheme.manifest_path(base_path, version);
        let staged = Path::parse(format!("{path}-{}", Uuid::new_v4())).map_err(lance::Error::from)?;
        manifest_writer(&memory, manifest, indices, &staged, transaction).await?;
        let content = memory.read_one_all(&staged).await?;
        let size = content.len() as u64;
        store.put(store.relative(&staged), content.into()).await?;
        if let Err(error) = table.ensure_still_listed().await {
            store.discard(vec![staged]).await;
            return Err(error.into());
        }
        let versions = LanceNamespaceExternalManifestStore::new(
            table.namespace.rest.clone(),
            table.id.clone(),
            store.base.clone(),
        );
        let publish = versions.put(base_path, version, &staged, size, None, &store.objects, naming_scheme);
        match table.namespace.once("commit", publish).await {
            Ok(published) if published.version == version && published.path.filename() == path.filename() => {
                Ok(ManifestLocation { path, size: Some(size), e_tag: None, ..published })
            }
            Ok(_) => Err(self.keeps_elsewhere(version).into()),
            // The staged manifest stays, since the namespace may yet publish it.
            Err(error) if error.is_unsure() => Err(lance::Error::from(error).into()),
            Err(error) => {
                store.discard(vec![staged]).await;
                let has_lost = error.code == ErrorCode::ConcurrentModification;
                Err(if has_lost { CommitError::CommitConflict } else { lance::Error::from(error).into() })
            }
        }
    }
}
