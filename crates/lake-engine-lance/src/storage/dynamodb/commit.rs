//! Commits through DynamoDB as Lance does, but never overwrites a manifest, because a plain `s3://` writer may have
//! committed the same version.

use async_trait::async_trait;
use lance_io::object_store::ObjectStore;
use lance_table::format::{IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::{
    CommitError, CommitHandler, ConditionalPutCommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter,
};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStoreExt, PutMode};
use uuid::Uuid;

use super::records::{CommitRecords, Record};

impl CommitRecords {
    /// Completes a staged commit, whichever writer began it. Returns false if the version may hold another writer's
    /// manifest.
    pub(super) async fn finalise(&self, staged: &Record) -> lance::Result<bool> {
        let target = staged.final_path()?;
        let manifest = match self.store.get(&staged.path).await {
            Ok(found) => found.bytes().await?,
            Err(StoreError::NotFound { .. }) => {
                if let Some(size) = self.size_of(&target).await? {
                    self.put(staged.version, &target, size, Some(&staged.path)).await?;
                }
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        };
        let in_place = match self.store.put_opts(&target, manifest.clone().into(), PutMode::Create.into()).await {
            Ok(_) => manifest.clone(),
            // A store without conditional puts cannot have safe plain writers either, so an ordinary put will do.
            Err(StoreError::NotImplemented { .. }) if self.size_of(&target).await?.is_none() => {
                self.store.put(&target, manifest.clone().into()).await.map(|_| manifest.clone())?
            }
            Err(
                StoreError::AlreadyExists { .. } | StoreError::Precondition { .. } | StoreError::NotImplemented { .. },
            ) => self.store.get(&target).await?.bytes().await?,
            Err(error) => return Err(error.into()),
        };
        self.put(staged.version, &target, in_place.len() as u64, Some(&staged.path)).await?;
        // Keep the staged manifest if it lost. A writer whose staged manifest is gone assumes that any manifest of the
        // same size is its own.
        if in_place == manifest {
            self.unstage(&staged.path).await;
        }
        Ok(in_place == manifest)
    }

    async fn unstage(&self, path: &Path) {
        if let Err(error) = self.store.delete(path).await {
            tracing::debug!(%error, "could not delete a staged manifest");
        }
    }
}

/// After any failure, Lance reads the version back through this handler to learn whether its commit succeeded.
#[async_trait]
impl CommitHandler for CommitRecords {
    fn propagate_commit_error_after_success(&self) -> bool {
        false
    }

    async fn resolve_version_location(
        &self,
        base_path: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        if *base_path == self.base
            && let Some(staged) = self.get(version).await?.filter(Record::is_staged)
        {
            self.finalise(&staged).await?;
        }
        ConditionalPutCommitHandler.resolve_version_location(base_path, version, store).await
    }

    async fn commit(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base_path: &Path,
        object_store: &ObjectStore,
        manifest_writer: ManifestWriter,
        naming_scheme: ManifestNamingScheme,
        transaction: Option<Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        let (version, path) = (manifest.version, naming_scheme.manifest_path(base_path, manifest.version));
        let staging = Path::parse(format!("{path}-{}", Uuid::new_v4())).map_err(lance::Error::from)?;
        let size = manifest_writer(object_store, manifest, indices, &staging, transaction).await?.size as u64;
        // After an error the record may still be written, so the staged manifest is not deleted.
        if self.put(version, &staging, size, None).await?
            && self.finalise(&Record { version, path: staging.clone(), size: Some(size), bucket: None }).await?
        {
            return Ok(ManifestLocation {
                version,
                path,
                size: Some(size),
                naming_scheme,
                e_tag: None,
                identity: None,
            });
        }
        self.unstage(&staging).await;
        Err(CommitError::CommitConflict)
    }
}
