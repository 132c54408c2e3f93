//! The commit handler that runs lake's last checks before each commit.
//!
//! Lance finds conflicts by reading the versions that were committed since a handle was opened, and skips any that have
//! been cleaned up. It also assumes that the same version number means the same table. A stalled worker could therefore
//! commit into a table that has changed or been replaced. Every commit goes through the commit handler after Lance's
//! own checks, so lake adds the missing checks here.

mod attempts;
mod checks;
pub(crate) mod cold_files;
mod compatibility;
pub(crate) mod coverage;
#[cfg(target_os = "linux")]
mod lookout;
mod send;
mod sent;
mod timing;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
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
use crate::storage::table_store::{History, TableStore, Version};
use crate::versions::manifest_file;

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
    Commit(Properties, Terms),
    CleanUp(Vec<Version>),
}

/// The conditions of the commits that are allowed.
#[derive(Clone, Debug, Default)]
struct Terms {
    /// The fragments that must be unchanged.
    sources: Arc<[Fragment]>,
    tiering_until: Option<Timestamp>,
    retry: Retry,
    /// A hold forbids only these commits.
    deletes_rows: bool,
}

/// Who tries the next version, if another writer has taken the one that a commit was meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Retry {
    #[default]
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

    pub(crate) fn has_committed(&self, version: &Version) -> bool {
        self.attempts.has_made(version)
    }

    /// Says that a listing has just shown no version after the base. In a bucket, a commit that follows at once then does not
    /// list the versions before it builds its manifest. It still does before it sends that.
    pub(crate) fn presume_newest(&self) {
        if self.checks_in_one_round() {
            self.attempts.presume_newest();
        }
    }

    pub(crate) fn is_presumed_newest(&self) -> bool {
        self.attempts.is_presumed_newest()
    }

    fn last_was_sent(&self) -> bool {
        self.last_was_sent.load(Ordering::Relaxed)
    }

    /// Allows commits as long as the `sources` are unchanged. Returns the transaction properties that they must carry.
    pub(crate) fn allow_commits(&self, provenance: &Provenance, sources: Vec<Fragment>) -> Properties {
        self.allow_tier_commits(provenance, sources, None)
    }

    /// Like [`Self::allow_commits`], as long as the table is not on hold.
    pub(crate) fn allow_deletes(&self, provenance: &Provenance, sources: Vec<Fragment>) -> Properties {
        self.allow(provenance, Terms { sources: sources.into(), deletes_rows: true, ..Terms::default() })
    }

    /// Like [`Self::allow_commits`]. If `tiering_until` is set, the commits may also add a base, and are refused after
    /// that time.
    pub(crate) fn allow_tier_commits(
        &self,
        provenance: &Provenance,
        sources: Vec<Fragment>,
        tiering_until: Option<Timestamp>,
    ) -> Properties {
        self.allow(provenance, Terms { sources: sources.into(), tiering_until, ..Terms::default() })
    }

    /// Allows a commit only as the version directly after the base. Lance would retry an append after any other commit,
    /// even after an identical append by another worker.
    pub(crate) fn allow_next_commit(&self, provenance: &Provenance) -> Properties {
        self.allow(provenance, Terms { retry: Retry::Nobody, ..Terms::default() })
    }

    /// Allows commits, and has each fail with a commit conflict as soon as another writer takes its version. This is for
    /// the calls of Lance that have no option to turn their retries off.
    pub(crate) fn allow_single_attempts(&self, provenance: &Provenance) -> Properties {
        self.allow(provenance, Terms { retry: Retry::Caller, ..Terms::default() })
    }

    fn allow(&self, provenance: &Provenance, terms: Terms) -> Properties {
        let mut properties = HashMap::from([(RUN_KEY.to_owned(), provenance.run_id.clone())]);
        properties.extend(provenance.cutoff.map(|cutoff| (CUTOFF_KEY.to_owned(), cutoff.to_rfc3339())));
        let properties = Arc::new(properties);
        self.set(Allowed::Commit(properties.clone(), terms));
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

    /// Lance looks for conflicts in these versions. One that is left out fails the attempt, and the next one finds it.
    fn list_manifest_locations_since<'a>(
        &self,
        base_path: &Path,
        object_store: &'a ObjectStore,
        since_version: u64,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        if *base_path == self.store.base && since_version == self.base().number && self.is_presumed_newest() {
            return stream::empty().boxed();
        }
        ConditionalPutCommitHandler.list_manifest_locations_since(base_path, object_store, since_version)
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
        let Allowed::Commit(properties, Terms { sources, tiering_until, retry, .. }) = self.allowed() else {
            return Err(lance::Error::internal("Lance tried a commit that lake had not allowed").into());
        };
        self.last_was_sent.store(false, Ordering::Relaxed);
        self.coverage.note_written(transaction.as_ref());
        let version = manifest.version;
        let moment = self.moment_for(version, transaction.as_ref())?;
        if retry == Retry::Nobody && version != self.base().number + 1 {
            return Err(stale(version, "another writer has committed").into());
        }
        let flags = tiering_until.map_or(0, |_| FLAG_BASE_PATHS);
        let lost_if_taken = |error| match error {
            CommitError::CommitConflict => retry.after_losing(version),
            error => error,
        };
        let mut all_indices = indices.take().unwrap_or_default();
        let checked = Box::pin(self.check_manifest(manifest, &mut all_indices, &sources, flags)).await;
        let mut added = checked.map_err(lost_if_taken)?;
        indices = Some(all_indices).filter(|indices| !indices.is_empty());
        self.set_permissions(&added).await;
        // Lance reads the transaction from the manifest when it is there. So its separate file is not synced, which
        // would double the wait.
        added.retain(|entry| transaction.is_none() || !entry.starts_with("_transactions/"));
        let unsynced = transaction.as_ref().map_or(0, |transaction| transaction.inner.encoded_len() as u64);
        let in_store = Box::pin(self.check_store(manifest, &added, transaction.is_some())).map_err(lost_if_taken);
        if let Moment::AfterTheNextWrite(patience) = moment {
            in_store.await?;
            self.wait_for_a_write(&naming_scheme.manifest_path(base_path, version), patience).await?;
            return Err(retry.after_losing(version));
        }
        let directory = self.store.directory.as_deref().filter(|_| cfg!(unix) && self.store.records.is_none());
        let (hold, once_more) = (|| self.check_hold().err_into(), || self.check_once_more(tiering_until).err_into());
        let bytes = match directory {
            Some(_) => in_store.await?,
            None => Box::pin(self.store.with_last_checks(in_store, hold, once_more)).await?,
        };
        // The properties are set here because Lance has no option to set them on the commit that reserves a
        // compaction's fragment ids.
        if let Some(transaction) = &mut transaction {
            transaction.inner.transaction_properties.extend(HashMap::clone(&properties));
        }
        let attempt = Attempt { manifest, indices, manifest_writer, naming_scheme, transaction, added, tiering_until };
        let location = match directory {
            Some(directory) => {
                Box::pin(self.send_to_disk(attempt, directory, object_store, moment, &sources, retry)).await
            }
            None => Box::pin(self.send_to_store(attempt, object_store, retry)).await,
        }?;
        self.attempts.note_success(location.e_tag.clone().map(|e_tag| (version, e_tag)));
        self.store.gate.iter().for_each(|gate| gate.committed());
        self.bytes_written.fetch_add(bytes + unsynced + location.size.unwrap_or(0), Ordering::Relaxed);
        Ok(location)
    }
}

#[cfg(test)]
mod tests;
