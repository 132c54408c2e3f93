//! Checks that the files of a commit are in the bucket. Lance commits without checking.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

use crate::storage::table_store::TableStore;

const CHECKS_AT_ONCE: usize = 16;

/// Returns the total size of the data, deletion and index files of these [entries](crate::versions::files), and fails
/// if a data or deletion file is missing. Unlike a local disk, a bucket needs no sync.
pub(crate) async fn uploaded_bytes(store: &TableStore, entries: Vec<String>) -> lance::Result<u64> {
    let bytes = |entry: String| async move {
        let path = store.path_of(&entry)?;
        Ok(match entry.split_once('/') {
            Some(("data" | "_deletions", _)) => store.objects.head(&path).await?.size,
            Some(("_indices", _)) => {
                store.objects.list(Some(&path)).try_fold(0, async |sum, file| Ok(sum + file.size)).await?
            }
            _ => 0,
        })
    };
    stream::iter(entries)
        .map(bytes)
        .buffer_unordered(CHECKS_AT_ONCE)
        .try_fold(0, async |sum, size| Ok(sum + size))
        .await
}
