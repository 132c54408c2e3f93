//! Finds the oldest release of Lance that has written to a table, and remembers it in the table.
//!
//! Each manifest records its writer. lake's own commits soon hide the others, and cleanup removes them, so an old
//! writer is also recorded as an empty file, `_refs/lake/writer-MAJOR.MINOR`. It is never forgotten, because lake cannot
//! tell a program that was upgraded from one that now only reads.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::lifetimes::NewlyRead;
use super::manifest_file::ManifestFile;
use crate::failure::AttemptResult;
use crate::releases::LanceRelease;
use crate::storage::table_store::{History, TableStore, Version};

/// The start of a writer's file. It is a stored format. Lance reads only `tags` and `branches` under `_refs`, and lake
/// lists that directory anyway.
const RECORD: &str = "_refs/lake/writer-";
const READS_AT_ONCE: usize = 8;

/// What the manifests that have been read say about their writers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SeenWriters {
    /// The oldest writer, or lake's own release if none is older.
    pub(crate) oldest: LanceRelease,
    /// The number and the identity of the newest manifest that was read.
    pub(crate) up_to: (u64, String),
}

impl SeenWriters {
    /// Reads the manifests that `earlier` has not seen.
    pub(crate) async fn read(store: &TableStore, history: &History, earlier: Option<&Self>) -> AttemptResult<Self> {
        let (oldest, start) = Self::resume(earlier, history);
        let reads: Vec<_> = history.versions()[start..].iter().map(|version| writer_of(store, version)).collect();
        let writers: Vec<_> = stream::iter(reads).buffer_unordered(READS_AT_ONCE).try_collect().await?;
        Ok(Self::up_to_newest(history, writers.into_iter().flatten().fold(oldest, Ord::min)))
    }

    /// The same with no request, if the manifests that were `read` for another reason include all that are unseen.
    pub(crate) fn after(read: &NewlyRead, history: &History, earlier: Option<&Self>) -> Option<Self> {
        let (oldest, start) = Self::resume(earlier, history);
        (read.start <= start).then(|| Self::up_to_newest(history, oldest.min(read.oldest_writer)))
    }

    /// Whether the last manifest that was read is still there.
    pub(crate) fn continues_in(&self, history: &History) -> bool {
        history.find(self.up_to.0).is_some_and(|version| version.identity() == self.up_to.1)
    }

    /// The oldest writer so far, and the position of the first unseen manifest. If the last that was seen is gone, the
    /// table may be a different one, so none counts as seen.
    fn resume(earlier: Option<&Self>, history: &History) -> (LanceRelease, usize) {
        earlier.filter(|seen| seen.continues_in(history)).map_or((LanceRelease::own(), 0), |seen| {
            (seen.oldest, history.versions().partition_point(|version| version.number <= seen.up_to.0))
        })
    }

    fn up_to_newest(history: &History, oldest: LanceRelease) -> Self {
        Self { oldest, up_to: (history.newest().number, history.newest().identity()) }
    }
}

async fn writer_of(store: &TableStore, version: &Version) -> AttemptResult<Option<LanceRelease>> {
    match ManifestFile::read(store, version).await {
        Err(failure) if failure.is_missing() || failure.is_damaged() => Ok(None),
        file => Ok(file?.writer()),
    }
}

/// The oldest writer that is recorded among the table's `ref_files`, or lake's own release if none is.
pub(crate) fn recorded(store: &TableStore, ref_files: &[ObjectMeta]) -> LanceRelease {
    let release = |file: &ObjectMeta| store.relative(&file.location).strip_prefix(RECORD)?.parse().ok();
    ref_files.iter().filter_map(release).fold(LanceRelease::own(), Ord::min)
}

pub(crate) async fn record(store: &TableStore, writer: LanceRelease) -> lance::Result<()> {
    store.check_gate().await?;
    store.put(&format!("{RECORD}{writer}"), Vec::new()).await
}
