//! Deletes files, with bulk requests where the store has them.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt};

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

fn failure(result: Result<(), Error>) -> Option<Error> {
    result.err().filter(|error| !matches!(error, Error::NotFound { .. }))
}

impl TableStore {
    /// Deletes up to one [batch](super::rate_limit::RateLimit::batch) of files. A file that is already gone counts as
    /// deleted.
    ///
    /// The caller must have waited for its turn under the rate limit.
    pub(crate) async fn delete_now(&self, paths: Vec<Path>) -> FailedDeletes {
        if self.directory.is_some() { self.unlink(paths).await } else { self.delete_objects(paths).await }
    }

    pub(crate) async fn delete_all(&self, paths: Vec<Path>) -> lance::Result<()> {
        let mut failed = FailedDeletes::default();
        for batch in paths.chunks(self.engine.delete_rate.batch()) {
            self.engine.delete_rate.wait(batch.len()).await;
            failed.add(self.delete_now(batch.to_vec()).await);
        }
        failed.into_result()
    }

    /// Deletes files that were never committed. If that fails, a cleanup deletes them as orphans after a week.
    pub(crate) async fn discard(&self, paths: Vec<Path>) {
        if let Err(error) = self.delete_all(paths).await {
            tracing::info!(%error, "left uncommitted files to a later cleanup");
        }
    }

    async fn unlink(&self, paths: Vec<Path>) -> FailedDeletes {
        let unlinks = stream::iter(paths.clone()).map(|path| async move { failure(self.objects.delete(&path).await) });
        let failures: Vec<_> = unlinks.buffer_unordered(UNLINKS_AT_ONCE).collect().await;
        // An index and a data file's blobs each have their own directory, which is removed with its last file.
        let own_directories: std::collections::BTreeSet<_> = (paths.iter())
            .flat_map(|path| std::path::Path::new(self.relative(path)).ancestors().skip(1))
            .filter(|directory| directory.components().count() > 1 && !directory.starts_with("_blobs"))
            .filter_map(|directory| Some(self.directory.as_ref()?.join(directory)))
            .collect();
        for directory in own_directories.into_iter().rev() {
            drop(tokio::fs::remove_dir(directory).await);
        }
        FailedDeletes { count: failures.iter().flatten().count(), cause: failures.into_iter().flatten().next() }
    }

    async fn delete_objects(&self, mut paths: Vec<Path>) -> FailedDeletes {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let (mut deleted, mut cause) = (HashSet::new(), None);
            let mut results = self.objects.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
            while let Some(result) = results.next().await {
                cause = cause.or(failure(result.map(|path| deleted.extend([path]))));
            }
            paths.retain(|path| !deleted.contains(path));
            match delays.next().filter(|_| cause.is_some()) {
                Some(delay) => tokio::time::sleep(delay).await,
                None => return FailedDeletes { count: paths.len(), cause },
            }
        }
    }
}
