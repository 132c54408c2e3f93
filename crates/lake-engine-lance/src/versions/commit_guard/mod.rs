//! The commit handler that runs lake's last checks before each commit.
//!
//! Lance finds conflicts by reading the versions that were committed since a handle was opened, and skips any that have
//! been cleaned up. It also assumes that the same version number means the same table. A stalled worker could therefore
//! commit into a table that has changed or been replaced. Every commit goes through the commit handler after Lance's
//! own checks, so lake adds the missing checks here.

mod attempts;
pub(crate) mod cold_files;
mod compatibility;
pub(crate) mod coverage;
#[cfg(target_os = "linux")]
mod lookout;
mod send;
mod sent;
mod timing;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use lake_engine::{Provenance, Timestamp};
use lance_io::object_store::ObjectStore;
use lance_table::feature_flags::FLAG_BASE_PATHS;
use lance_table::format::{Fragment, IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::{
    CommitError, CommitHandler, ConditionalPutCommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter,
    commit_handler_from_url,
};
use object_store::path::Path;
use prost::Message;

use self::attempts::Attempts;
use self::coverage::CoverageCheck;
use self::send::Attempt;
use self::sent::SentEntries;
use self::timing::Moment;
use crate::failure::{Failure, stale};
use crate::storage::bucket;
use crate::storage::fsync;
use crate::storage::table_store::{History, TableStore, Version};
use crate::versions::files::named_by;
use crate::versions::manifest_file::{self, ManifestFile};

/// The directory of all managed blobs. A manifest does not say which of them are new.
const MANAGED_BLOBS: &str = "_blobs";

/// The keys of the transaction properties on lake's commits. They are a stored format.
pub(crate) const RUN_KEY: &str = "lake.run_id";
pub(crate) const CUTOFF_KEY: &str = "lake.cutoff";
pub(crate) const REPAIR_KEY: &str = "lake.repair";
pub(crate) const DELETED_KEY: &str = "lake.deleted";
pub(crate) const LEFT_OUT_KEY: &str = "lake.left_out";

#[derive(Debug)]
pub(crate) struct CommitGuard {
    pub(super) store: TableStore,
    /// The versions at the time of loading. The work was planned on the newest of them, the base.
    history: History,
    inner: Arc<dyn CommitHandler>,
    allowed: Mutex<Allowed>,
    bytes_written: AtomicU64,
    sent: SentEntries,
    attempts: Attempts,
    pub(crate) coverage: CoverageCheck,
    last_was_sent: AtomicBool,
}

/// What lake currently allows Lance to do through this handler.
#[derive(Clone, Debug)]
enum Allowed {
    Read,
    Commit { properties: Properties, sources: Arc<[Fragment]>, tiering_until: Option<Timestamp>, retry: Retry },
    CleanUp(Vec<Version>),
}

/// Who tries the next version, if another writer has taken the one that a commit was meant for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Retry {
    Lance,
    Caller,
    Nobody,
}

impl Retry {
    /// Lance retries only a [`CommitError::CommitConflict`].
    fn after_losing(self, version: u64) -> CommitError {
        match self {
            Self::Caller => lance::Error::commit_conflict_source(version, "another writer took it".into()).into(),
            Self::Lance | Self::Nobody => CommitError::CommitConflict,
        }
    }
}

pub(crate) type Properties = Arc<HashMap<String, String>>;

impl CommitGuard {
    pub(crate) async fn new(store: TableStore, history: History) -> lance::Result<Self> {
        let inner: Arc<dyn CommitHandler> = match &store.records {
            Some(records) => records.clone(),
            None => commit_handler_from_url(&store.uri, &None).await?,
        };
        let (allowed, sent, attempts) = (Mutex::new(Allowed::Read), SentEntries::default(), Attempts::default());
        Ok(Self {
            store,
            history,
            inner,
            allowed,
            bytes_written: 0.into(),
            sent,
            attempts,
            coverage: CoverageCheck::default(),
            last_was_sent: false.into(),
        })
    }

    fn base(&self) -> &Version {
        self.history.newest()
    }

    pub(crate) fn has_sent(&self, entry: &str) -> bool {
        self.sent.contains(entry)
    }

    pub(crate) fn has_sent_any(&self) -> bool {
        !self.sent.is_empty()
    }

    fn last_was_sent(&self) -> bool {
        self.last_was_sent.load(Ordering::Relaxed)
    }

    /// Allows commits as long as the `sources` are unchanged. Returns the transaction properties that they must carry.
    pub(crate) fn allow_commits(&self, provenance: &Provenance, sources: Vec<Fragment>) -> Properties {
        self.allow_tier_commits(provenance, sources, None)
    }

    /// Like [`Self::allow_commits`]. If `tiering_until` is set, the commits may also add a base, and are refused after
    /// that time.
    pub(crate) fn allow_tier_commits(
        &self,
        provenance: &Provenance,
        sources: Vec<Fragment>,
        tiering_until: Option<Timestamp>,
    ) -> Properties {
        let mut properties = HashMap::from([(RUN_KEY.to_owned(), provenance.run_id.clone())]);
        properties.extend(provenance.cutoff.map(|cutoff| (CUTOFF_KEY.to_owned(), cutoff.to_rfc3339())));
        let properties = Arc::new(properties);
        self.set(Allowed::Commit {
            properties: properties.clone(),
            sources: sources.into(),
            tiering_until,
            retry: Retry::Lance,
        });
        properties
    }

    /// Allows a commit only as the version directly after the base. Lance would retry an append after any other commit,
    /// even after an identical append by another worker.
    pub(crate) fn allow_next_commit(&self, provenance: &Provenance) -> Properties {
        self.allow_with(provenance, Retry::Nobody)
    }

    /// Allows commits, and has each fail with a commit conflict as soon as another writer takes its version. This is for
    /// the calls of Lance that have no option to turn their retries off.
    pub(crate) fn allow_single_attempts(&self, provenance: &Provenance) -> Properties {
        self.allow_with(provenance, Retry::Caller)
    }

    fn allow_with(&self, provenance: &Provenance, retry: Retry) -> Properties {
        let properties = self.allow_commits(provenance, Vec::new());
        self.set(Allowed::Commit { properties: properties.clone(), sources: [].into(), tiering_until: None, retry });
        properties
    }

    /// Lets Lance's cleanup list exactly these versions. It treats any file that none of them names as an orphan.
    pub(crate) fn allow_cleanup(&self, versions: Vec<Version>) {
        self.set(Allowed::CleanUp(versions));
    }

    /// Returns the size of the files that commits have added since the last call.
    pub(crate) fn take_bytes_written(&self) -> u64 {
        self.bytes_written.swap(0, Ordering::Relaxed)
    }

    fn set(&self, allowed: Allowed) {
        *self.allowed.lock().unwrap_or_else(PoisonError::into_inner) = allowed;
    }

    fn allowed(&self) -> Allowed {
        self.allowed.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn replaced(&self) -> lance::Error {
        stale(self.base().number, "the table was replaced, or the version that was read is gone")
    }

    /// Returns the newest version. Fails unless the base and every later version still exist.
    async fn newest_since_base(&self) -> lance::Result<Version> {
        let history = self.store.history_from(self.base().number).await.map_err(|failure| match failure {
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

    /// Checks that `manifest` may follow the newest version, and returns the entries that it adds to that version.
    /// It may [add](coverage) to `indices`.
    async fn check_manifest(
        &self,
        manifest: &Manifest,
        indices: &mut Vec<IndexMetadata>,
        sources: &[Fragment],
        allowed_flags: u64,
    ) -> Result<Vec<String>, CommitError> {
        let newest = self.newest_since_base().await?;
        let number = newest.number;
        if number + 1 != manifest.version {
            return Err(CommitError::CommitConflict);
        }
        let previous = ManifestFile::read(&self.store, &newest).await.and_then(|file| file.decode());
        let previous = previous.map_err(Failure::into_lance)?;
        let fragments: HashMap<_, _> =
            previous.manifest.fragments.iter().map(|fragment| (fragment.id, fragment)).collect();
        let unchanged = |source: &Fragment| fragments.get(&source.id).is_some_and(|now| same_rows(source, now));
        if !sources.iter().all(unchanged) {
            return Err(stale(number, "another writer changed the same fragments").into());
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

    /// Checks that the entries' files exist and will survive a power cut, and returns their size.
    async fn make_durable(&self, entries: Vec<String>) -> lance::Result<u64> {
        let bytes = match &self.store.directory {
            Some(directory) => fsync::sync(directory.clone(), entries.clone()).await?,
            None => bucket::uploaded_bytes(&self.store, entries.clone()).await?,
        };
        self.attempts.note_synced(entries, bytes);
        Ok(bytes)
    }
}

/// Whether two fragments have the same data files and deletion file. It ignores the counts and sizes, which Lance fills
/// in for an old table on any commit.
pub(crate) fn same_rows(a: &Fragment, b: &Fragment) -> bool {
    let deletions = |fragment: &Fragment| fragment.deletion_file.as_ref().map(|file| (file.read_version, file.id));
    let files = |fragment: &Fragment| {
        let files = fragment.referenced_lance_files();
        files.map(|file| (file.base_id, file.path.clone(), file.fields.clone())).collect::<Vec<_>>()
    };
    deletions(a) == deletions(b) && files(a) == files(b)
}

#[async_trait]
impl CommitHandler for CommitGuard {
    fn is_version_not_found_definitive(&self) -> bool {
        !self.last_was_sent() || self.inner.is_version_not_found_definitive()
    }

    fn propagate_commit_error_after_success(&self) -> bool {
        self.inner.propagate_commit_error_after_success()
    }

    /// A version that was already listed needs no request. Lance asks for other versions when it checks whether a
    /// failed commit succeeded after all.
    async fn resolve_version_location(
        &self,
        base_path: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        match self.history.find(version).filter(|_| *base_path == self.store.base) {
            Some(listed) => {
                // Lance panics on a manifest that is cut short. A crash can leave one only on a disk, so in a bucket only
                // the newest is worth a request.
                if self.store.directory.is_some() || listed == self.base() || listed.file.size == 0 {
                    manifest_file::ensure_complete(&self.store, listed).await.map_err(Failure::into_lance)?;
                }
                listed.for_lance()
            }
            None if self.last_was_sent() => self.inner.resolve_version_location(base_path, version, store).await,
            None => ConditionalPutCommitHandler.resolve_version_location(base_path, version, store).await,
        }
    }

    /// Every Lance cleanup starts with this listing, and nothing else that lake calls uses it.
    ///
    /// Refusing the listing stops the cleanup that `lance.auto_cleanup.*` runs inside a commit. That cleanup ignores
    /// lake's version count and grace period, and compaction and index commits have no option to skip it.
    fn list_manifest_locations<'a>(
        &self,
        base_path: &Path,
        object_store: &'a ObjectStore,
        sorted_descending: bool,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        match self.allowed() {
            Allowed::CleanUp(versions) if *base_path == self.store.base => {
                stream::iter(versions).map(|version| version.for_lance()).boxed()
            }
            // Any other base path is one of the table's branches.
            Allowed::CleanUp(_) => self.inner.list_manifest_locations(base_path, object_store, sorted_descending),
            _ => stream::iter([Err(lance::Error::not_supported("lake cleans up in a step of its own"))]).boxed(),
        }
    }

    async fn commit(
        &self,
        manifest: &mut Manifest,
        mut indices: Option<Vec<IndexMetadata>>,
        base_path: &Path,
        object_store: &ObjectStore,
        manifest_writer: ManifestWriter,
        naming_scheme: ManifestNamingScheme,
        mut transaction: Option<Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        let Allowed::Commit { properties, sources, tiering_until, retry } = self.allowed() else {
            return Err(lance::Error::internal("Lance tried a commit that lake had not allowed").into());
        };
        self.last_was_sent.store(false, Ordering::Relaxed);
        self.coverage.note_written(transaction.as_ref());
        let moment = self.moment_for(manifest.version, transaction.as_ref())?;
        if retry == Retry::Nobody && manifest.version != self.base().number + 1 {
            return Err(stale(manifest.version, "another writer has committed").into());
        }
        let flags = tiering_until.map_or(0, |_| FLAG_BASE_PATHS);
        let mut all_indices = indices.take().unwrap_or_default();
        let checked = Box::pin(self.check_manifest(manifest, &mut all_indices, &sources, flags)).await;
        let mut added = match checked {
            Err(CommitError::CommitConflict) => return Err(retry.after_losing(manifest.version)),
            checked => checked?,
        };
        indices = Some(all_indices).filter(|indices| !indices.is_empty());
        // A data file's blobs are in a directory of the same name.
        let own = added.iter().filter(|entry| !entry.starts_with("cold/") && *entry != MANAGED_BLOBS);
        let own = own.flat_map(|entry| [Some(entry.as_str()), entry.strip_suffix(".lance")]).flatten();
        self.store.set_permissions(own.map(str::to_owned).collect()).await;
        if added.iter().any(|entry| entry == MANAGED_BLOBS) {
            self.store.set_permissions_where_root_owns(MANAGED_BLOBS).await;
        }
        // Lance reads the transaction from the manifest when it is there. So its separate file is not synced, which
        // would double the wait.
        added.retain(|entry| transaction.is_none() || !entry.starts_with("_transactions/"));
        let unsynced = transaction.as_ref().map_or(0, |transaction| transaction.inner.encoded_len() as u64);
        cold_files::committed_files_exist(&self.store, manifest, &added).await?;
        // A transaction's separate file is written anew for each attempt.
        let bytes = match self.attempts.bytes_if_synced(&added).filter(|_| transaction.is_some()) {
            Some(bytes) => bytes,
            None => self.make_durable(added.clone()).await?,
        };
        // The properties are set here because Lance has no option to set them on the commit that reserves a
        // compaction's fragment ids.
        if let Some(transaction) = &mut transaction {
            transaction.inner.transaction_properties.extend(HashMap::clone(&properties));
        }
        let path = naming_scheme.manifest_path(base_path, manifest.version);
        if let Moment::AfterTheNextWrite(patience) = moment {
            self.wait_for_a_write(&path, patience).await?;
            return Err(retry.after_losing(manifest.version));
        }
        let attempt = Attempt { manifest, indices, manifest_writer, naming_scheme, transaction, added, tiering_until };
        let location = match self.store.directory.as_deref().filter(|_| cfg!(unix) && self.store.records.is_none()) {
            Some(directory) => {
                Box::pin(self.send_to_disk(attempt, directory, object_store, moment, &sources, retry)).await
            }
            None => Box::pin(self.send_to_store(attempt, object_store, retry)).await,
        }?;
        self.attempts.note_success();
        self.store.gate.iter().for_each(|gate| gate.committed());
        self.bytes_written.fetch_add(bytes + unsynced + location.size.unwrap_or(0), Ordering::Relaxed);
        Ok(location)
    }
}

#[cfg(test)]
mod tests;
