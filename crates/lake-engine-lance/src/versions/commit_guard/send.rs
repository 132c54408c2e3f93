//! The last steps of a commit that has passed its checks: the write that makes it the table's next version.

use std::io::ErrorKind;
use std::path::Path as LocalPath;
use std::sync::atomic::Ordering;

use lake_engine::Timestamp;
use lance_io::object_store::ObjectStore;
use lance_table::format::{Fragment, IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::{CommitError, ManifestLocation, ManifestNamingScheme, ManifestWriter, uses_version_hint};
use object_store::path::Path;
use serde_json::json;

use super::sent::has_lost;
use super::timing::Moment;
use super::{CommitGuard, Retry};
use crate::layout::VERSION_HINT;
use crate::storage::staged::Durability;

pub(super) struct Attempt<'a> {
    pub(super) manifest: &'a mut Manifest,
    pub(super) indices: Option<Vec<IndexMetadata>>,
    pub(super) manifest_writer: ManifestWriter,
    pub(super) naming_scheme: ManifestNamingScheme,
    pub(super) transaction: Option<Transaction>,
    /// The [entries](crate::versions::files) that the version before does not name.
    pub(super) added: Vec<String>,
    pub(super) tiering_until: Option<Timestamp>,
}

impl CommitGuard {
    /// From here on the commit may succeed. Returns the entries that no earlier attempt has sent.
    fn note_sent(&self, added: Vec<String>) -> Vec<String> {
        self.last_was_sent.store(true, Ordering::Relaxed);
        self.sent.add(added)
    }

    async fn after_a_conflict(&self, manifest: &Manifest, first_sent: &[String], retry: Retry) -> CommitError {
        if !has_lost(&self.store, manifest).await {
            return CommitError::CommitConflict;
        }
        self.sent.remove(first_sent);
        retry.after_losing(manifest.version)
    }

    /// Commits through Lance's own handler, or through the table's records. The last check must have just passed.
    pub(super) async fn send_to_store(
        &self,
        attempt: Attempt<'_>,
        object_store: &ObjectStore,
        retry: Retry,
    ) -> Result<ManifestLocation, CommitError> {
        let Attempt { manifest, indices, manifest_writer, naming_scheme, transaction, added, .. } = attempt;
        let mut syncing = object_store.clone();
        syncing.inner = self.store.objects.clone();
        let (first_sent, base) = (self.note_sent(added), &self.store.base);
        match self.inner.commit(manifest, indices, base, &syncing, manifest_writer, naming_scheme, transaction).await {
            Err(CommitError::CommitConflict) => Err(self.after_a_conflict(manifest, &first_sent, retry).await),
            committed => committed,
        }
    }

    /// Commits with a hard link, as Lance does. But Lance would make a dropped table's directory again, and here the
    /// manifest is ready before its moment comes.
    pub(super) async fn send_to_disk(
        &self,
        attempt: Attempt<'_>,
        directory: &LocalPath,
        object_store: &ObjectStore,
        moment: Moment,
        sources: &[Fragment],
        retry: Retry,
    ) -> Result<ManifestLocation, CommitError> {
        let Attempt { manifest, indices, manifest_writer, naming_scheme, transaction, added, tiering_until } = attempt;
        let (version, memory, name) = (manifest.version, ObjectStore::memory(), Path::from("manifest"));
        manifest_writer(&memory, manifest, indices, &name, transaction).await?;
        let content = memory.read_one_all(&name).await?;
        let (path, size) = (naming_scheme.manifest_path(&self.store.base, version), Some(content.len() as u64));
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => self.replaced(),
            _ => error.into(),
        };
        let target = directory.join(self.store.relative(&path));
        let staged = self.store.stage(target, content, Durability::Synced).await.map_err(failed)?;
        self.check_hold().await?;
        self.check_once_more(tiering_until).await?;
        if let Moment::AheadOfAWrite(patience) = moment {
            self.wait_for_a_coming_write(directory, staged.target(), (sources, &added), patience, retry)
                .await?
                .then_some(())
                .ok_or_else(|| retry.after_losing(version))?;
        }
        let created = staged.create();
        tracing::debug!(version, is_first = created.is_ok(), "linked the manifest");
        let first_sent = self.note_sent(added);
        match created {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(self.after_a_conflict(manifest, &first_sent, retry).await);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.sent.remove(&first_sent);
                return Err(self.replaced().into());
            }
            created => created.map_err(failed)?,
        }
        staged.sync_name().await.map_err(lance::Error::from)?;
        if uses_version_hint(object_store) {
            let content = json!({ "version": version }).to_string();
            let hint = self.store.stage(directory.join(VERSION_HINT), content, Durability::Unsynced).await;
            // A reader looks past a hint that is out of date.
            drop(hint.and_then(|hint| hint.replace()));
        }
        Ok(ManifestLocation { version, path, size, naming_scheme, e_tag: None, identity: None })
    }
}
