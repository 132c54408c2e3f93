//! Access to the files under one location: a table's directory or a cold prefix. Nothing here reads a manifest.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use chrono::TimeDelta;
use futures::TryStreamExt;
use lake_engine::{Error, Gate, Location, wall_clock};
use lance_io::object_store::WrappingObjectStore;
use lance_table::io::commit::{ManifestLocation, ManifestNamingScheme};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::task::spawn_blocking;

use crate::failure::{AttemptResult, Failure, stale, wrap_for_lance};
use crate::storage::bucket::SmallFiles;
use crate::storage::dynamodb::CommitRecords;
use crate::storage::engine_state::EngineState;
use crate::storage::namespace::ListedTable;
use crate::storage::permissions::Permissions;
use crate::storage::records::Records;
use crate::storage::uri::io_error;

pub(crate) const VERSIONS_DIR: &str = "_versions";
/// A gap before a version this new may be a fault of the listing. It allows for a store whose clock is behind.
const RECENT: TimeDelta = TimeDelta::minutes(15);

#[derive(Clone)]
pub(crate) struct TableStore {
    pub(crate) engine: EngineState,
    /// Where the files are.
    pub(crate) location: Location,
    /// The URI that Lance opens.
    pub(crate) uri: String,
    pub(crate) base: Path,
    /// Unlike the local store that Lance creates for itself, this one syncs what it writes.
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// How `objects` reads small files, for Lance to do the same.
    pub(crate) small_reads: Option<Arc<dyn WrappingObjectStore>>,
    /// The local directory, or `None` for a location in a bucket.
    pub(crate) directory: Option<PathBuf>,
    /// Those in DynamoDB, or in a namespace that manages the table's versions.
    pub(crate) records: Option<Arc<dyn Records>>,
    /// The namespace through which the table was opened.
    pub(crate) listed: Option<Arc<ListedTable>>,
    /// What new local files get. A cold prefix has those of its table.
    pub(super) permissions: Option<Arc<Permissions>>,
    pub(super) is_cold_prefix: bool,
    pub(crate) gate: Option<Arc<dyn Gate>>,
}

impl fmt::Debug for TableStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

/// One manifest file. Its size, time and ETag distinguish it from a recreated table's manifest with the same number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub(crate) number: u64,
    pub(crate) file: ObjectMeta,
}

impl Version {
    /// A text that no other manifest file shares.
    pub(crate) fn identity(&self) -> String {
        let ObjectMeta { last_modified, size, e_tag, .. } = &self.file;
        let (seconds, nanoseconds) = (last_modified.timestamp(), last_modified.timestamp_subsec_nanos());
        format!("{} {seconds}.{nanoseconds} {size} {}", self.number, e_tag.as_deref().unwrap_or_default())
    }

    pub(crate) fn for_lance(&self) -> lance::Result<ManifestLocation> {
        let ObjectMeta { location, size, e_tag, .. } = self.file.clone();
        let naming_scheme = location.filename().and_then(ManifestNamingScheme::detect_scheme);
        let naming_scheme =
            naming_scheme.ok_or_else(|| lance::Error::internal(format!("{location} is no manifest")))?;
        Ok(ManifestLocation {
            version: self.number,
            path: location,
            size: Some(size),
            naming_scheme,
            e_tag,
            identity: None,
        })
    }
}

/// A table's versions, oldest first. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct History {
    versions: Arc<[Version]>,
    detached: Arc<[Version]>,
    /// False for [the recent versions alone](TableStore::history_from), from which no deletion may be decided.
    pub(crate) is_whole: bool,
}

impl History {
    pub(crate) fn versions(&self) -> &[Version] {
        &self.versions
    }

    /// The versions that were committed outside the table's history. lake never removes them or their files.
    pub(crate) fn detached(&self) -> &[Version] {
        &self.detached
    }

    fn has_recent_gap(&self) -> bool {
        let since = wall_clock() - RECENT;
        self.versions.windows(2).any(|pair| pair[0].number + 1 != pair[1].number && pair[1].file.last_modified > since)
    }

    pub(crate) fn find(&self, number: u64) -> Option<&Version> {
        self.versions
            .binary_search_by_key(&number, |version| version.number)
            .ok()
            .map(|position| &self.versions[position])
    }

    /// Without the versions that came after `last`. It fails with a conflict if that is gone.
    pub(crate) fn up_to(self, last: &Version) -> lance::Result<Self> {
        let end = self.versions.iter().rposition(|version| version == last);
        let end =
            end.ok_or_else(|| stale(last.number, "the table was replaced, or the version that was read is gone"))?;
        Ok(Self { versions: self.versions[..=end].into(), ..self })
    }

    pub(crate) fn newest(&self) -> &Version {
        &self.versions[self.versions.len() - 1]
    }
}

pub(crate) fn same_e_tag(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    b.e_tag.as_ref().map_or(a.e_tag.is_none(), |e_tag| has_e_tag(a, e_tag))
}

/// Azure lists an ETag bare, and quotes it in a response's header.
pub(crate) fn has_e_tag(file: &ObjectMeta, e_tag: &str) -> bool {
    file.e_tag.as_ref().is_some_and(|own| own.trim_matches('"') == e_tag.trim_matches('"'))
}

pub(crate) fn version_of(filename: &str) -> Option<u64> {
    ManifestNamingScheme::detect_scheme(filename)?.parse_version(filename)
}

fn detached_version_of(filename: &str) -> Option<u64> {
    filename.strip_prefix('d')?.strip_suffix(".manifest")?.parse().ok()
}

impl TableStore {
    pub(crate) async fn open(engine: &EngineState, location: &Location) -> AttemptResult<Self> {
        let (uri, base, objects, directory, records) = match engine.clients.parse(location.as_str())? {
            None => {
                let base = Path::from_absolute_path(location.as_str())
                    .map_err(|error| Error::BadUri { uri: location.to_string(), reason: error.to_string() })?;
                let objects: Arc<dyn ObjectStore> = Arc::new(LocalFileSystem::new().with_fsync(true));
                (location.to_string(), base, objects, Some(location.as_str().into()), None)
            }
            Some(remote) => {
                let objects = Box::pin(engine.clients.bucket(&remote)).await?;
                let records = match remote.records.clone() {
                    None => None,
                    Some(table) => Some(Arc::new(CommitRecords {
                        client: Box::pin(engine.clients.dynamodb(&remote)).await?,
                        table,
                        bucket: remote.bucket.authority().to_owned(),
                        base: remote.path.clone(),
                        store: objects.clone(),
                    }) as Arc<dyn Records>),
                };
                (remote.plain(), remote.path, objects, None, records)
            }
        };
        let (engine, location) = (engine.clone(), location.clone());
        let permissions = directory.clone().map(|directory| Arc::new(Permissions::of(directory)));
        Ok(Self {
            engine,
            location,
            uri,
            base,
            objects,
            directory,
            records,
            listed: None,
            small_reads: None,
            permissions,
            is_cold_prefix: false,
            gate: None,
        })
    }

    /// The same store, which reads a small file only once in a bucket, and with no other thread on a disk.
    pub(crate) async fn with_quick_small_reads(mut self) -> Self {
        self.small_reads = match &self.directory {
            None => Some(Arc::new(SmallFiles::default())),
            #[cfg(target_os = "linux")]
            Some(directory) => {
                super::disk::AttachedDisk::of(directory, &self.base).await.map(|disk| Arc::new(disk) as _)
            }
            #[cfg(not(target_os = "linux"))]
            Some(_) => None,
        };
        if let Some(wrapper) = &self.small_reads {
            self.objects = wrapper.wrap("file", self.objects);
        }
        self
    }

    /// Runs a few calls of the file system that sync nothing, on this thread if small reads are made there too.
    pub(super) async fn briefly<T: Send + 'static>(&self, calls: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        if self.small_reads.is_some() { Ok(calls()) } else { Ok(spawn_blocking(calls).await?) }
    }

    /// The location by which its user knows it.
    pub(crate) fn name(&self) -> &Location {
        self.listed.as_ref().map_or(&self.location, |listed| &listed.name)
    }

    /// Opens another location with the same engine, such as a prefix in a cold tier.
    pub(crate) async fn open_other(&self, uri: &str) -> AttemptResult<Self> {
        Self::open(&self.engine, &Location::new(uri)).await
    }

    /// Opens a prefix in a cold tier. The files that lake creates there get this table's permissions.
    pub(crate) async fn open_cold(&self, uri: &str) -> AttemptResult<Self> {
        Ok(Self { permissions: self.permissions.clone(), is_cold_prefix: true, ..self.open_other(uri).await? })
    }

    /// Whether the system tells lake at once of each file that a writer creates here.
    pub(crate) fn shows_writes_coming(&self) -> bool {
        cfg!(target_os = "linux") && self.directory.is_some() && self.records.is_none()
    }

    pub(crate) fn shares_a_bucket_with(&self, other: &Self) -> bool {
        self.directory.is_none()
            && self.uri.split('/').take(3).eq(other.uri.split('/').take(3))
            && self.engine.clients.share_a_store(&self.uri, &other.uri)
    }

    /// Makes a failure final, with a message that names this location instead of the table's.
    pub(crate) fn name_in_error(&self, failure: Failure) -> Failure {
        failure.into_error(self.name()).into()
    }

    /// Whether the table still has this very manifest. One that was dropped and made again has the same names.
    pub(crate) async fn still_has(&self, version: &Version) -> object_store::Result<bool> {
        // Times are not compared, because a bucket reports them more precisely in a listing than here.
        match self.objects.head(&version.file.location).await {
            Ok(file) => Ok(same_e_tag(&file, &version.file) && file.size == version.file.size),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Asks the caller's gate, if there is one, whether a write may go ahead.
    pub(crate) async fn check_gate(&self) -> lance::Result<()> {
        let Some(gate) = &self.gate else { return Ok(()) };
        gate.check().await.map_err(|reason| wrap_for_lance(Error::Stopped { reason }))
    }

    /// Lists every file under `directory`, or under the whole location, sorted by path.
    pub(crate) async fn list(&self, directory: Option<&str>) -> AttemptResult<Vec<ObjectMeta>> {
        let prefix = directory.map_or(Ok(self.base.clone()), |directory| self.path_of(directory))?;
        tracing::debug!(%prefix, "listing");
        let mut files: Vec<_> = self.objects.list(Some(&prefix)).try_collect().await?;
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// All files: those that the caller has `listed` already, or else a new listing.
    pub(crate) async fn all_files(&self, listed: Option<Vec<ObjectMeta>>) -> AttemptResult<Vec<ObjectMeta>> {
        match listed {
            Some(listed) => Ok(listed),
            None => self.list(None).await,
        }
    }

    /// Lists the files that define the table's tags and branches.
    pub(crate) async fn list_refs(&self) -> AttemptResult<Vec<ObjectMeta>> {
        self.list(Some("_refs")).await
    }

    /// Lists the versions. None up to the newest is left out, even while other writers commit.
    pub(crate) async fn history(&self) -> AttemptResult<History> {
        self.history_from(0).await
    }

    /// The same, except that it may leave out the detached versions and those before number `first`. Its cost then
    /// hardly depends on how many there are.
    pub(crate) async fn history_from(&self, first: u64) -> AttemptResult<History> {
        let list = || async move {
            let Some(mut versions) = self.list_recent_versions(first).await? else { return self.list_history().await };
            versions.sort_unstable_by_key(|version| version.number);
            Ok(History { versions: versions.into(), detached: [].into(), is_whole: false })
        };
        let first = list().await?;
        if !first.has_recent_gap() {
            return Ok(first);
        }
        // A listing can miss a version that is committed while it runs, and yet have the next. Every version up to its
        // newest existed before a second listing began, so the second has them all.
        let second = list().await?;
        let end = second.versions.iter().position(|version| version == first.newest());
        Ok(History { versions: end.map_or(second.versions.clone(), |end| second.versions[..=end].into()), ..second })
    }

    async fn list_history(&self) -> AttemptResult<History> {
        let listed = self.list(Some(VERSIONS_DIR)).await;
        let numbered_by = |number_of: fn(&str) -> Option<u64>| -> Vec<_> {
            let version =
                |file: &ObjectMeta| Some(Version { number: number_of(file.location.filename()?)?, file: file.clone() });
            listed.iter().flatten().filter_map(version).collect()
        };
        let (mut versions, detached) = (numbered_by(version_of), numbered_by(detached_version_of));
        if versions.is_empty() {
            let location = self.name().to_string();
            match &self.directory {
                // Only its namespace can say that such a table is gone.
                _ if self.listed.is_some() => drop(listed?),
                Some(directory) => {
                    if tokio::fs::metadata(directory).await.map_err(|error| io_error(directory, error))?.is_dir() {
                        listed?;
                    }
                }
                None => {
                    listed?;
                    if self.objects.list(Some(&self.base)).try_next().await?.is_none() {
                        return Err(Error::NotFound { location }.into());
                    }
                }
            }
            return Err(Error::NotATable { location }.into());
        }
        versions.sort_unstable_by_key(|version| version.number);
        Ok(History { versions: versions.into(), detached: detached.into(), is_whole: true })
    }

    pub(crate) fn path_of(&self, relative: &str) -> object_store::Result<Path> {
        Ok(Path::parse(format!("{}/{relative}", self.base))?)
    }

    /// A file's path relative to this location.
    pub(crate) fn relative<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref().strip_prefix(self.base.as_ref()).unwrap_or(path.as_ref()).trim_start_matches('/')
    }
}
