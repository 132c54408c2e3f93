//! Checks that the files of a commit are in the bucket. Lance commits without checking.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

use crate::storage::table_store::Root;

const CHECKS_AT_ONCE: usize = 16;

/// Returns the total size of the data, deletion and index files of these [entries](crate::versions::files), and fails
/// if a data or deletion file is missing. Unlike a local disk, a bucket needs no sync.
pub(crate) async fn uploaded_bytes(root: &Root, owners: Vec<String>) -> lance::Result<u64> {
    let bytes = |owner: String| async move {
        let path = root.path_of(&owner)?;
        Ok(match owner.split_once('/') {
            Some(("data" | "_deletions", _)) => root.store.head(&path).await?.size,
            Some(("_indices", _)) => {
                root.store.list(Some(&path)).try_fold(0, async |sum, file| Ok(sum + file.size)).await?
            }
            _ => 0,
        })
    };
    stream::iter(owners).map(bytes).buffer_unordered(CHECKS_AT_ONCE).try_fold(0, async |sum, size| Ok(sum + size)).await
}
