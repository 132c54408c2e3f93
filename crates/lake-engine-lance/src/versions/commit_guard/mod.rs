//! The last check before a commit.
//!
//! Lance finds conflicts by reading the versions made since a handle was opened, and passes over any that are gone. It
//! also takes an equal version number for the same table. A worker that stalls could therefore commit into a table that
//! it no longer knows. Lance calls its commit handler after its own checks and from every path, so
//! this handler is where lake adds the checks that Lance lacks.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use lake_engine::{Provenance, Timestamp, wall_clock};
use lance_io::object_store::ObjectStore;
use lance_table::feature_flags::{FLAG_BASE_PATHS, FLAG_DELETION_FILES, FLAG_SPILLED_ROW_LINEAGE};
use lance_table::format::{Fragment, IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::{
    CommitError, CommitHandler, ConditionalPutCommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter,
    commit_handler_from_url,
};
use lance_table::io::manifest::{read_manifest, read_manifest_indexes};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use prost::Message;

use crate::cold;
use crate::failure::{Failure, stale};
use crate::storage::bucket;
use crate::storage::fsync;
use crate::storage::table_store::{History, Root, Version};
use crate::versions::files::named_by;

/// The features that a commit may start to use: every client knows the first, and the table opted in to the second.
const HARMLESS_FLAGS: u64 = FLAG_DELETION_FILES | FLAG_SPILLED_ROW_LINEAGE;

/// The transaction properties of lake's commits. They are a stored format.
pub(crate) const RUN_KEY: &str = "lake.run_id";
pub(crate) const CUTOFF_KEY: &str = "lake.cutoff";

#[derive(Debug)]
pub(crate) struct Guard {
    root: Root,
    /// The work was planned on its newest version.
    history: History,
    stock: Arc<dyn CommitHandler>,
    permit: Mutex<Permit>,
    bytes_written: AtomicU64,
    /// The files of every commit that was sent to the store. One that seemed to fail may have landed, or yet land.
    sent: Mutex<HashSet<String>>,
    last_was_sent: AtomicBool,
}

#[derive(Clone, Debug)]
enum Permit {
    Read,
    Commit { properties: Properties, sources: Arc<[Fragment]>, tiering_until: Option<Timestamp>, only_next: bool },
    CleanUp(Vec<Version>),
}

pub(crate) type Properties = Arc<HashMap<String, String>>;

impl Guard {
    pub(crate) async fn new(root: Root, history: History) -> lance::Result<Self> {
        let stock = match &root.records {
            Some(records) => records.clone(),
            None => commit_handler_from_url(&root.uri, &None).await?,
        };
        let (permit, sent) = (Mutex::new(Permit::Read), Mutex::default());
        Ok(Self { root, history, stock, permit, bytes_written: 0.into(), sent, last_was_sent: false.into() })
    }

    fn base(&self) -> &Version {
        self.history.newest()
    }

    pub(crate) fn has_sent(&self, owner: &str) -> bool {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner).contains(owner)
    }

    pub(crate) fn has_sent_any(&self) -> bool {
        !self.sent.lock().unwrap_or_else(PoisonError::into_inner).is_empty()
    }

    fn last_was_sent(&self) -> bool {
        self.last_was_sent.load(Ordering::Relaxed)
    }

    /// Allows commits for as long as `sources` stay exactly as they are, and returns their transaction properties.
    pub(crate) fn permit_commits(&self, provenance: &Provenance, sources: Vec<Fragment>) -> Properties {
        self.permit_tiering(provenance, sources, None)
    }

    /// With a time, the commits may add a base, and are refused from that time on.
    pub(crate) fn permit_tiering(
        &self,
        provenance: &Provenance,
        sources: Vec<Fragment>,
        tiering_until: Option<Timestamp>,
    ) -> Properties {
        let mut properties = HashMap::from([(RUN_KEY.to_owned(), provenance.run_id.clone())]);
        properties.extend(provenance.cutoff.map(|cutoff| (CUTOFF_KEY.to_owned(), cutoff.to_rfc3339())));
        let properties = Arc::new(properties);
        self.set(Permit::Commit {
            properties: properties.clone(),
            sources: sources.into(),
            tiering_until,
            only_next: false,
        });
        properties
    }

    /// Allows a commit only directly after the base. Lance would put an append after anything, its own twin included.
    pub(crate) fn permit_next(&self, provenance: &Provenance) -> Properties {
        let properties = self.permit_commits(provenance, Vec::new());
        self.set(Permit::Commit {
            properties: properties.clone(),
            sources: [].into(),
            tiering_until: None,
            only_next: true,
        });
        properties
    }

    /// Lets Lance's cleanup see these versions. It takes any file that none of them names for a leftover.
    pub(crate) fn permit_cleanup(&self, versions: Vec<Version>) {
        self.set(Permit::CleanUp(versions));
    }

    /// The bytes of the files that the commits since the last call added.
    pub(crate) fn take_bytes_written(&self) -> u64 {
        self.bytes_written.swap(0, Ordering::Relaxed)
    }

    fn set(&self, permit: Permit) {
        *self.permit.lock().unwrap_or_else(PoisonError::into_inner) = permit;
    }

    fn permit(&self) -> Permit {
        self.permit.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn replaced(&self) -> lance::Error {
        stale(self.base().number, "the table was replaced, or the version that was read is gone")
    }

    /// The newest version, if the base and every version since are still there.
    async fn newest_since_base(&self) -> lance::Result<Version> {
        let history = self.root.history().await.map_err(|failure| match failure {
            Failure::Lance(error) => *error,
            Failure::Final(_) => self.replaced(),
        })?;
        let position =
            history.versions().iter().position(|version| version == self.base()).ok_or_else(|| self.replaced())?;
        if (history.versions().len() - 1 - position) as u64 != history.newest().number - self.base().number {
            return Err(stale(self.base().number, "versions made since the table was read are gone"));
        }
        Ok(history.newest().clone())
    }

    /// Checks that `manifest` may follow the newest version, and returns the files that it adds to that version.
    async fn admit(
        &self,
        manifest: &Manifest,
        indices: &[IndexMetadata],
        sources: &[Fragment],
        allowed_flags: u64,
        store: &ObjectStore,
    ) -> Result<Vec<String>, CommitError> {
        let newest = self.newest_since_base().await?;
        let (number, file) = (newest.number, &newest.file);
        if number + 1 != manifest.version {
            return Err(CommitError::CommitConflict);
        }
        let previous = read_manifest(store, &file.location, Some(file.size)).await?;
        let fragments: HashMap<_, _> = previous.fragments.iter().map(|fragment| (fragment.id, fragment)).collect();
        let unchanged = |source: &Fragment| fragments.get(&source.id).is_some_and(|now| same_rows(source, now));
        if !sources.iter().all(unchanged) {
            return Err(stale(number, "another writer changed the same fragments").into());
        }
        if manifest.reader_feature_flags & !previous.reader_feature_flags & !allowed_flags != 0
            || manifest.data_storage_format != previous.data_storage_format
        {
            return Err(lance::Error::not_supported("the commit would shut out clients that can open the table").into());
        }

        let location = newest.for_lance()?;
        let old: HashSet<_> = named_by(&previous, &read_manifest_indexes(store, &location, &previous).await?);
        let mut added: Vec<_> = named_by(manifest, indices).into_iter().filter(|owner| !old.contains(owner)).collect();
        if manifest.has_managed_blobs() && added.iter().any(|owner| owner.starts_with("data/")) {
            added.push("_blobs".to_owned());
        }
        Ok(added)
    }
}

/// Leaves out the counts and sizes that Lance fills in for old tables whenever it commits.
pub(crate) fn same_rows(a: &Fragment, b: &Fragment) -> bool {
    let deletions = |fragment: &Fragment| fragment.deletion_file.as_ref().map(|file| (file.read_version, file.id));
    let files = |fragment: &Fragment| {
        let files = fragment.referenced_lance_files();
        files.map(|file| (file.base_id, file.path.clone(), file.fields.clone())).collect::<Vec<_>>()
    };
    deletions(a) == deletions(b) && files(a) == files(b)
}

#[async_trait]
impl CommitHandler for Guard {
    fn is_version_not_found_definitive(&self) -> bool {
        !self.last_was_sent() || self.stock.is_version_not_found_definitive()
    }

    fn propagate_commit_error_after_success(&self) -> bool {
        self.stock.propagate_commit_error_after_success()
    }

    /// A version that was listed needs no request. Any other is looked up when Lance checks on a failed commit.
    async fn resolve_version_location(
        &self,
        base_path: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        match self.history.find(version).filter(|_| *base_path == self.root.base) {
            Some(listed) => listed.for_lance(),
            None if self.last_was_sent() => self.stock.resolve_version_location(base_path, version, store).await,
            None => ConditionalPutCommitHandler.resolve_version_location(base_path, version, store).await,
        }
    }

    /// Every cleanup starts with this listing, and nothing else that lake calls needs it.
    ///
    /// Refusing it stops the cleanup that `lance.auto_cleanup.*` runs inside a commit, which knows neither lake's count
    /// nor its grace period, and which compaction and index commits have no option to skip.
    fn list_manifest_locations<'a>(
        &self,
        base_path: &Path,
        object_store: &'a ObjectStore,
        sorted_descending: bool,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        match self.permit() {
            Permit::CleanUp(versions) if *base_path == self.root.base => {
                stream::iter(versions).map(|version| version.for_lance()).boxed()
            }
            // One of the table's branches.
            Permit::CleanUp(_) => self.stock.list_manifest_locations(base_path, object_store, sorted_descending),
            _ => stream::iter([Err(lance::Error::not_supported("lake cleans up in a step of its own"))]).boxed(),
        }
    }

    async fn commit(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base_path: &Path,
        object_store: &ObjectStore,
        manifest_writer: ManifestWriter,
        naming_scheme: ManifestNamingScheme,
        mut transaction: Option<Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        let Permit::Commit { properties, sources, tiering_until, only_next } = self.permit() else {
            return Err(lance::Error::internal("lake did not mean to commit here").into());
        };
        self.last_was_sent.store(false, Ordering::Relaxed);
        if only_next && manifest.version != self.base().number + 1 {
            return Err(stale(manifest.version, "another writer has committed").into());
        }
        let flags = HARMLESS_FLAGS | tiering_until.map_or(0, |_| FLAG_BASE_PATHS);
        let mut added =
            self.admit(manifest, indices.as_deref().unwrap_or_default(), &sources, flags, object_store).await?;
        // Lance reads a transaction from the manifest if it is there, and a sync of its file would double the wait.
        added.retain(|owner| transaction.is_none() || !owner.starts_with("_transactions/"));
        let unsynced = transaction.as_ref().map_or(0, |transaction| transaction.inner.encoded_len() as u64);
        cold::committed_files_exist(&self.root, manifest, &added).await?;
        let bytes = match &self.root.directory {
            Some(directory) => fsync::sync(directory.clone(), added.clone()).await?,
            None => bucket::uploaded_bytes(&self.root, added.clone()).await?,
        };
        self.root.ask().await?;
        // Those can take long enough for the table to be replaced. A bucket lists finer times than it gives here.
        let base = &self.base().file;
        let is_base = |file: ObjectMeta| file.e_tag == base.e_tag && file.size == base.size;
        match self.root.store.head(&base.location).await.map(is_base) {
            Ok(true) => {}
            Ok(false) | Err(object_store::Error::NotFound { .. }) => return Err(self.replaced().into()),
            Err(error) => return Err(lance::Error::from(error).into()),
        }

        if tiering_until.is_some_and(|deadline| wall_clock() > deadline) {
            return Err(lance::Error::io("the move took so long that its copies may have been collected").into());
        }

        // Lance gives no way to set them on the commit in which a compaction reserves its fragment ids.
        if let Some(transaction) = &mut transaction {
            transaction.inner.transaction_properties.extend(HashMap::clone(&properties));
        }
        let mut syncing = object_store.clone();
        syncing.inner = self.root.store.clone();
        self.sent.lock().unwrap_or_else(PoisonError::into_inner).extend(added);
        self.last_was_sent.store(true, Ordering::Relaxed);
        let location = (self.stock)
            .commit(manifest, indices, base_path, &syncing, manifest_writer, naming_scheme, transaction)
            .await?;
        self.bytes_written.fetch_add(bytes + unsynced + location.size.unwrap_or(0), Ordering::Relaxed);
        Ok(location)
    }
}

#[cfg(test)]
mod tests;
