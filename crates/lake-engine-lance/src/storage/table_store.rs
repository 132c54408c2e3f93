//! Access to the files under one location: a table's directory or a cold prefix. Nothing here reads a manifest.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use futures::TryStreamExt;
use lake_engine::{Error, Gate, Location};
use lance_table::io::commit::{ManifestLocation, ManifestNamingScheme};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use crate::LanceEngine;
use crate::failure::{AttemptResult, Failure, wrap_for_lance};
use crate::storage::dynamodb::CommitRecords;
use crate::storage::uri::io_error;

pub(crate) const VERSIONS_DIR: &str = "_versions";

#[derive(Clone)]
pub(crate) struct TableStore {
    pub(crate) engine: LanceEngine,
    pub(crate) location: Location,
    /// The URI that Lance opens.
    pub(crate) uri: String,
    pub(crate) base: Path,
    /// Unlike the local store that Lance creates for itself, this one syncs what it writes.
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// The local directory, or `None` for a location in a bucket.
    pub(crate) directory: Option<PathBuf>,
    /// The DynamoDB records of an `s3+ddb://` table.
    pub(crate) records: Option<Arc<CommitRecords>>,
    gate: Arc<Mutex<Option<Arc<dyn Gate>>>>,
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
    pub(crate) fn for_lance(&self) -> lance::Result<ManifestLocation> {
        self.file.clone().try_into()
    }
}

/// A table's versions, oldest first. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct History(Arc<[Version]>);

impl History {
    pub(crate) fn versions(&self) -> &[Version] {
        &self.0
    }

    pub(crate) fn find(&self, number: u64) -> Option<&Version> {
        self.0.binary_search_by_key(&number, |version| version.number).ok().map(|position| &self.0[position])
    }

    pub(crate) fn newest(&self) -> &Version {
        &self.0[self.0.len() - 1]
    }
}

pub(crate) fn version_of(filename: &str) -> Option<u64> {
    ManifestNamingScheme::detect_scheme(filename)?.parse_version(filename)
}

impl TableStore {
    pub(crate) async fn open(engine: &LanceEngine, location: &Location) -> AttemptResult<Self> {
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
                        client: Box::pin(engine.clients.dynamodb()).await?,
                        table,
                        bucket: remote.bucket.authority().to_owned(),
                        base: remote.path.clone(),
                        store: objects.clone(),
                    })),
                };
                (remote.plain(), remote.path, objects, None, records)
            }
        };
        let (engine, location) = (engine.clone(), location.clone());
        Ok(Self { engine, location, uri, base, objects, directory, records, gate: Arc::default() })
    }

    /// Opens another location with the same engine, such as a prefix in a cold tier.
    pub(crate) async fn open_other(&self, uri: &str) -> AttemptResult<Self> {
        Self::open(&self.engine, &Location::new(uri)).await
    }

    pub(crate) fn shares_a_bucket_with(&self, other: &Self) -> bool {
        self.directory.is_none() && self.uri.split('/').take(3).eq(other.uri.split('/').take(3))
    }

    /// Makes a failure final, with a message that names this location instead of the table's.
    pub(crate) fn name_in_error(&self, failure: Failure) -> Failure {
        failure.into_error(&self.location).into()
    }

    pub(crate) fn set_gate(&self, gate: Arc<dyn Gate>) {
        *self.gate.lock().unwrap_or_else(PoisonError::into_inner) = Some(gate);
    }

    /// Asks the caller's gate, if there is one, whether a write may go ahead.
    pub(crate) async fn check_gate(&self) -> lance::Result<()> {
        let Some(gate) = self.gate.lock().unwrap_or_else(PoisonError::into_inner).clone() else { return Ok(()) };
        gate.check().await.map_err(|reason| wrap_for_lance(Error::Stopped { reason }))
    }

    /// Lists every file under `directory`, or under the whole location, sorted by path.
    pub(crate) async fn list(&self, directory: Option<&str>) -> AttemptResult<Vec<ObjectMeta>> {
        let prefix = directory.map_or_else(|| self.base.clone(), |directory| self.base.clone().join(directory));
        tracing::debug!(%prefix, "listing");
        let mut files: Vec<_> = self.objects.list(Some(&prefix)).try_collect().await?;
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// Lists the files that define the table's tags and branches.
    pub(crate) async fn list_refs(&self) -> AttemptResult<Vec<ObjectMeta>> {
        self.list(Some("_refs")).await
    }

    pub(crate) async fn history(&self) -> AttemptResult<History> {
        let listed = self.list(Some(VERSIONS_DIR)).await;
        let version =
            |file: &ObjectMeta| Some(Version { number: version_of(file.location.filename()?)?, file: file.clone() });
        let mut versions: Vec<_> = listed.iter().flatten().filter_map(version).collect();
        if versions.is_empty() {
            let location = self.location.to_string();
            match &self.directory {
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
        Ok(History(versions.into()))
    }

    pub(crate) fn path_of(&self, relative: &str) -> object_store::Result<Path> {
        Ok(Path::parse(format!("{}/{relative}", self.base))?)
    }

    /// A file's path relative to this location.
    pub(crate) fn relative<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref().strip_prefix(self.base.as_ref()).unwrap_or(path.as_ref()).trim_start_matches('/')
    }
}
