//! What must hold before a commit is sent: of its manifest, and of the files in the store.

use std::collections::{HashMap, HashSet};

use futures::future::OptionFuture;
use lake_engine::{Timestamp, wall_clock};
use lance_table::format::{Fragment, IndexMetadata, Manifest};
use lance_table::io::commit::CommitError;

use super::{Allowed, CommitGuard, cold_files, compatibility, same_rows};
use crate::failure::{Failure, stale};
use crate::storage::table_store::Version;
use crate::storage::{bucket, fsync};
use crate::versions::files::named_by;
use crate::versions::holds::unless_tagged;
use crate::versions::manifest_file::ManifestFile;

/// The directory of all managed blobs. A manifest does not say which of them are new.
const MANAGED_BLOBS: &str = "_blobs";

impl CommitGuard {
    pub(super) fn checks_in_one_round(&self) -> bool {
        self.store.directory.is_none() && self.store.records.is_none()
    }

    /// Such a manifest is checked against the base, and the listing that shows the base to be the newest comes later.
    fn lists_later(&self, manifest: &Manifest) -> bool {
        self.checks_in_one_round() && manifest.version == self.base().number + 1
    }

    /// Returns the newest version. Fails unless `version` is the next, and the base and every later version still exist.
    async fn newest_before(&self, version: u64) -> Result<Version, CommitError> {
        let history = self.store.history_from(self.base().number).await.map_err(|failure| match failure {
            Failure::Lance(error) => *error,
            Failure::Final(_) => self.replaced(),
        })?;
        let position =
            history.versions().iter().position(|version| version == self.base()).ok_or_else(|| self.replaced())?;
        if (history.versions().len() - 1 - position) as u64 != history.newest().number - self.base().number {
            return Err(stale(self.base().number, "versions made since the table was read are gone").into());
        }
        Some(history.newest().clone()).filter(|newest| newest.number + 1 == version).ok_or(CommitError::CommitConflict)
    }

    /// Checks `manifest` against the version before it, and returns the entries that it adds to that version.
    /// It may [add](super::coverage) to `indices`.
    pub(super) async fn check_manifest(
        &self,
        manifest: &Manifest,
        indices: &mut Vec<IndexMetadata>,
        sources: &[Fragment],
        allowed_flags: u64,
    ) -> Result<Vec<String>, CommitError> {
        let lists_later = self.lists_later(manifest);
        let previous = if lists_later { self.base().clone() } else { self.newest_before(manifest.version).await? };
        let added = self.compare(&previous, manifest, indices, sources, allowed_flags).await;
        // What was read as the base may have been another table's manifest.
        if lists_later && added.is_err() {
            self.newest_before(manifest.version).await?;
        }
        Ok(added?)
    }

    async fn compare(
        &self,
        previous: &Version,
        manifest: &Manifest,
        indices: &mut Vec<IndexMetadata>,
        sources: &[Fragment],
        allowed_flags: u64,
    ) -> lance::Result<Vec<String>> {
        let number = previous.number;
        let previous = ManifestFile::read(&self.store, previous).await.and_then(|file| file.decode());
        let previous = previous.map_err(Failure::into_lance)?;
        let fragments: HashMap<_, _> =
            previous.manifest.fragments.iter().map(|fragment| (fragment.id, fragment)).collect();
        let unchanged = |source: &Fragment| fragments.get(&source.id).is_some_and(|now| same_rows(source, now));
        if !sources.iter().all(unchanged) {
            return Err(stale(number, "another writer changed the same fragments"));
        }
        self.coverage.keep(&self.store, self.base(), &previous, manifest, indices).await?;
        compatibility::keep_json_types(&previous, indices);
        compatibility::check(&self.store, &previous, manifest, indices, allowed_flags)?;

        let old: HashSet<_> = named_by(&previous.manifest, &previous.indices);
        let mut added: Vec<_> = named_by(manifest, indices).into_iter().filter(|entry| !old.contains(entry)).collect();
        if manifest.has_managed_blobs() && added.iter().any(|entry| entry.starts_with("data/")) {
            added.push(MANAGED_BLOBS.to_owned());
        }
        added.sort_unstable();
        Ok(added)
    }

    pub(super) async fn set_permissions(&self, added: &[String]) {
        // A data file's blobs are in a directory of the same name.
        let own = added.iter().filter(|entry| !entry.starts_with("cold/") && *entry != MANAGED_BLOBS);
        let own = own.flat_map(|entry| [Some(entry.as_str()), entry.strip_suffix(".lance")]).flatten();
        self.store.set_permissions(own.map(str::to_owned).collect()).await;
        if added.iter().any(|entry| entry == MANAGED_BLOBS) {
            self.store.set_permissions_where_root_owns(MANAGED_BLOBS).await;
        }
    }

    /// Checks that the `added` files exist and will survive a power cut, and returns their size.
    ///
    /// A transaction that is not inline has a file among them, which is written anew for each attempt.
    pub(super) async fn check_store(
        &self,
        manifest: &Manifest,
        added: &[String],
        is_inline: bool,
    ) -> Result<u64, CommitError> {
        let listing = OptionFuture::from(self.lists_later(manifest).then(|| self.newest_before(manifest.version)));
        let files = async {
            cold_files::committed_files_exist(&self.store, manifest, added).await?;
            match self.attempts.bytes_if_synced(added).filter(|_| is_inline) {
                Some(bytes) => Ok(bytes),
                None => self.make_durable(added.to_vec()).await,
            }
        };
        let (listing, bytes) = futures::join!(listing, files);
        listing.transpose()?;
        Ok(bytes?)
    }

    async fn make_durable(&self, entries: Vec<String>) -> lance::Result<u64> {
        let bytes = match &self.store.directory {
            Some(directory) => fsync::sync(directory.clone(), entries.clone()).await?,
            None => bucket::uploaded_bytes(&self.store, entries.clone()).await?,
        };
        self.attempts.note_synced(entries, bytes);
        Ok(bytes)
    }

    pub(super) async fn check_hold(&self) -> lance::Result<()> {
        if !matches!(self.allowed(), Allowed::Commit(_, terms) if terms.deletes_rows) {
            return Ok(());
        }
        self.store.list_refs().await.and_then(|files| unless_tagged(&self.store, &files)).map_err(Failure::into_lance)
    }

    /// The earlier checks can take long enough for their answers to change.
    pub(super) async fn check_once_more(&self, tiering_until: Option<Timestamp>) -> lance::Result<()> {
        if let Some(listed) = self.store.listed.as_ref().filter(|listed| !listed.is_managed) {
            listed.ensure_still_listed().await?;
        }
        self.store.check_gate().await?;
        if !self.store.still_has(self.base()).await? {
            return Err(self.replaced());
        }
        if tiering_until.is_some_and(|deadline| wall_clock() > deadline) {
            return Err(lance::Error::io("the move took so long that its copies may have been deleted as orphans"));
        }
        Ok(())
    }
}
