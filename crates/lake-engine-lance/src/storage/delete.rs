//! Deletes files, with bulk requests where the store has them.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt};
use tokio::task::spawn_blocking;

use crate::storage::bucket;
use crate::storage::table_store::TableStore;

/// Deleting a local file mostly waits on the disk.
const UNLINKS_AT_ONCE: usize = 32;
/// A bulk request can succeed while the bucket refuses some of its files. The client does not retry those, so lake
/// does.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

/// How many files could not be deleted, and the first error.
#[derive(Debug, Default)]
pub(crate) struct FailedDeletes {
    pub(crate) count: usize,
    pub(crate) cause: Option<Error>,
}

impl FailedDeletes {
    pub(crate) fn add(&mut self, other: Self) {
        self.count += other.count;
        self.cause = self.cause.take().or(other.cause);
    }

    pub(crate) fn into_result(self) -> lance::Result<()> {
        let Self { count, cause } = self;
        let files = if count == 1 { "file" } else { "files" };
        cause.map_or(Ok(()), |cause| Err(lance::Error::io(format!("could not delete {count} {files}: {cause}"))))
    }
}

/// Removes a file or an empty directory, through the `opened` root where the system can.
fn remove(root: &LocalPath, opened: Option<&File>, relative: &LocalPath, is_directory: bool) -> io::Result<()> {
    #[cfg(unix)]
    if let Some(opened) = opened {
        use rustix::fs::AtFlags;
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        return Ok(rustix::fs::unlinkat(opened, relative, flags)?);
    }
    if is_directory { fs::remove_dir(root.join(relative)) } else { fs::remove_file(root.join(relative)) }
}

impl TableStore {
    /// Opens a local table's directory. Whatever is [deleted](Self::delete_now) through it is in that very directory, even
    /// if another table has taken its path by then.
    pub(crate) fn open_directory(&self) -> Option<Arc<File>> {
        File::open(self.directory.as_ref()?).ok().map(Arc::new)
    }

    /// Deletes up to one [batch](super::rate_limit::RateLimit::batch) of files. A file that is already gone counts as
    /// deleted. `opened` is this location's [directory](Self::open_directory).
    ///
    /// The caller must have waited for its turn under the rate limit.
    pub(crate) async fn delete_now(&self, paths: Vec<Path>, opened: Option<Arc<File>>) -> FailedDeletes {
        match &self.directory {
            Some(directory) => self.unlink(directory, paths, opened).await,
            None => self.delete_objects(paths).await,
        }
    }

    pub(crate) async fn delete_all(&self, paths: Vec<Path>) -> lance::Result<()> {
        let mut failed = FailedDeletes::default();
        for batch in paths.chunks(self.engine.delete_rate.batch()) {
            self.engine.delete_rate.wait(batch.len()).await;
            failed.add(self.delete_now(batch.to_vec(), None).await);
        }
        failed.into_result()
    }

    /// Deletes files that were never committed. If that fails, a cleanup deletes them as orphans after a week.
    pub(crate) async fn discard(&self, paths: Vec<Path>) {
        if let Err(error) = self.delete_all(paths).await {
            tracing::info!(%error, "left uncommitted files to a later cleanup");
        }
    }

    async fn unlink(&self, root: &LocalPath, paths: Vec<Path>, opened: Option<Arc<File>>) -> FailedDeletes {
        let files: Vec<PathBuf> = paths.iter().map(|path| self.relative(path).into()).collect();
        // An index and a data file's blobs each have their own directory, which is removed with its last file.
        let own_directories: BTreeSet<_> = (files.iter().flat_map(|file| file.ancestors().skip(1)))
            .filter(|directory| directory.components().count() > 1 && !directory.starts_with("_blobs"))
            .map(LocalPath::to_owned)
            .collect();
        let remove = |relative: PathBuf, is_directory| {
            let (root, opened) = (root.to_owned(), opened.clone());
            async move {
                let path = root.join(&relative);
                let removed = spawn_blocking(move || remove(&root, opened.as_deref(), &relative, is_directory)).await;
                let error = removed.unwrap_or_else(|error| Err(error.into())).err()?;
                let source = format!("{}: {error}", path.display()).into();
                (error.kind() != ErrorKind::NotFound).then_some(Error::Generic { store: bucket::DISK, source })
            }
        };
        let unlinks = stream::iter(files).map(|file| remove(file, false));
        let failures: Vec<_> = unlinks.buffer_unordered(UNLINKS_AT_ONCE).collect().await;
        for directory in own_directories.into_iter().rev() {
            remove(directory, true).await;
        }
        FailedDeletes { count: failures.iter().flatten().count(), cause: failures.into_iter().flatten().next() }
    }

    async fn delete_objects(&self, mut paths: Vec<Path>) -> FailedDeletes {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let (mut deleted, mut cause) = (HashSet::new(), None);
            let mut results = self.objects.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
            while let Some(result) = results.next().await {
                match result {
                    Ok(path) => deleted.extend([path]),
                    Err(Error::NotFound { .. }) => {}
                    Err(error) => cause = cause.or(Some(error)),
                }
            }
            paths.retain(|path| !deleted.contains(path));
            if cause.is_none() {
                cause = self.unless_gone(&paths).await;
            }
            match delays.next().filter(|_| cause.is_some()) {
                Some(delay) => tokio::time::sleep(delay).await,
                None => return FailedDeletes { count: paths.len(), cause },
            }
        }
    }

    /// A store's "not found" may be about the request and not about a file. So only the file's absence proves it deleted.
    async fn unless_gone(&self, paths: &[Path]) -> Option<Error> {
        let look = |path: Path| async move { self.objects.head(&path).await };
        let mut looks = stream::iter(paths.to_vec()).map(look).buffer_unordered(UNLINKS_AT_ONCE);
        while let Some(found) = looks.next().await {
            match found {
                Err(Error::NotFound { .. }) => {}
                Err(error) => return Some(error),
                Ok(_) => return Some(bucket::not_deleted()),
            }
        }
        None
    }
}
