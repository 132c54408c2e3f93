//! A table's directory, as listings see it. Nothing here reads a manifest.

use std::path::PathBuf;
use std::sync::Arc;

use futures::TryStreamExt;
use lake_engine::{Error, Location};
use lance_table::io::commit::ManifestNamingScheme;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use crate::discover::io_error;
use crate::failure::Attempt;

pub(crate) const VERSIONS_DIR: &str = "_versions";

#[derive(Clone, Debug)]
pub(crate) struct Root {
    pub(crate) location: Location,
    pub(crate) base: Path,
    /// Unlike the store that Lance makes for itself, this one syncs what it writes.
    pub(crate) store: Arc<dyn ObjectStore>,
}

/// One manifest file. Its size, time and tag tell it from the manifest of a recreated table with the same number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub(crate) number: u64,
    pub(crate) file: ObjectMeta,
}

/// A table's versions, oldest first. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct History(Vec<Version>);

impl History {
    pub(crate) fn versions(&self) -> &[Version] {
        &self.0
    }

    pub(crate) fn newest(&self) -> &Version {
        &self.0[self.0.len() - 1]
    }
}

pub(crate) fn version_of(filename: &str) -> Option<u64> {
    ManifestNamingScheme::detect_scheme(filename)?.parse_version(filename)
}

impl Root {
    pub(crate) fn new(location: &Location) -> Result<Self, Error> {
        let base = Path::from_absolute_path(location.as_str())
            .map_err(|error| Error::BadUri { uri: location.to_string(), reason: error.to_string() })?;
        Ok(Self { location: location.clone(), base, store: Arc::new(LocalFileSystem::new().with_fsync(true)) })
    }

    pub(crate) fn directory(&self) -> PathBuf {
        self.location.as_str().into()
    }

    /// Every file under `directory`, or in the whole table, in order of path.
    pub(crate) async fn list(&self, directory: Option<&str>) -> Attempt<Vec<ObjectMeta>> {
        let prefix = directory.map_or_else(|| self.base.clone(), |directory| self.base.clone().join(directory));
        tracing::debug!(%prefix, "listing");
        let mut files: Vec<_> = self.store.list(Some(&prefix)).try_collect().await?;
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    pub(crate) async fn history(&self) -> Attempt<History> {
        let listed = self.list(Some(VERSIONS_DIR)).await;
        let version =
            |file: &ObjectMeta| Some(Version { number: version_of(file.location.filename()?)?, file: file.clone() });
        let mut versions: Vec<_> = listed.iter().flatten().filter_map(version).collect();
        if versions.is_empty() {
            let directory = self.directory();
            if tokio::fs::metadata(&directory).await.map_err(|error| io_error(&directory, error))?.is_dir() {
                listed?;
            }
            return Err(Error::NotATable { location: self.location.to_string() }.into());
        }
        versions.sort_unstable_by_key(|version| version.number);
        Ok(History(versions))
    }

    /// A file's path within the table.
    pub(crate) fn relative<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref().strip_prefix(self.base.as_ref()).unwrap_or(path.as_ref()).trim_start_matches('/')
    }
}
