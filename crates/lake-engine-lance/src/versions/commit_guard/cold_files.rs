//! Checks that a commit's cold files exist, which Lance does not.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use lance_table::format::Manifest;
use object_store::ObjectStoreExt;

use crate::failure::Failure;
use crate::layout::cold::by_prefix;
use crate::storage::table_store::TableStore;
use crate::versions::files::data_entry;

const CHECKS_AT_ONCE: usize = 16;

pub(crate) fn lost(prefix: &str, path: &str) -> lance::Error {
    lance::Error::corrupt_file_named(&format!("{prefix}/{path}"), "this cold file is missing or incomplete")
}

/// Checks that the cold files which a commit has `added` exist with their recorded sizes. It runs just before the
/// commit is sent.
pub(crate) async fn committed_files_exist(
    table: &TableStore,
    manifest: &Manifest,
    added: &[String],
) -> lance::Result<()> {
    let added: HashSet<_> = added.iter().collect();
    for (uri, mut files) in by_prefix(manifest) {
        files.retain(|(file, _)| data_entry(file).is_some_and(|entry| added.contains(&entry)));
        if files.is_empty() {
            continue;
        }
        let prefix = &table.open_other(uri).await.map_err(Failure::into_lance)?;
        let check = |path: String, size: Option<u64>| async move {
            let found = prefix.objects.head(&prefix.path_of(&path)?).await?.size;
            if size.is_none_or(|size| size == found) { Ok(()) } else { Err(lost(uri, &path)) }
        };
        let checks: Vec<_> = files
            .iter()
            .map(|(file, _)| check(format!("data/{}", file.path), file.file_size_bytes.get().map(u64::from)))
            .collect();
        stream::iter(checks).buffer_unordered(CHECKS_AT_ONCE).try_collect::<()>().await?;
    }
    Ok(())
}
