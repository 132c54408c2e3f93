//! Keeps a cleanup away from a table whose current version is damaged. Its older versions may be the only good ones.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance_table::io::deletion::relative_deletion_file_path;
use object_store::ObjectMeta;

use crate::cold;
use crate::failure::AttemptResult;
use crate::storage::footers::should_have_footer;
use crate::storage::table_store::TableStore;
use crate::versions::files::entry_of;
use crate::versions::index_coverage::needs_files;
use crate::versions::loaded::stored_indices;

const READS_AT_ONCE: usize = 16;

/// Fails unless `listed` has each file that the version names in the table's own directory, with its recorded size.
pub(super) async fn check(store: &TableStore, dataset: &Dataset, listed: &[ObjectMeta]) -> lance::Result<()> {
    let sizes: HashMap<_, _> = listed.iter().map(|file| (store.relative(&file.location), file.size)).collect();
    let check_file = |path: String, recorded: Option<u64>| match sizes.get(path.as_str()) {
        None => Err(lance::Error::not_found(format!("{}/{path}", store.location.place()))),
        Some(found) if recorded.map_or(*found == 0, |recorded| recorded != *found) => {
            Err(lance::Error::corrupt_file_named(&path, "its size is not the one in the manifest"))
        }
        Some(_) => Ok(()),
    };
    for fragment in dataset.iter_fragments() {
        for file in fragment.referenced_lance_files().filter(|file| file.base_id.is_none()) {
            let stored_as = store.base.clone().join("data").join(file.path.as_str());
            check_file(store.relative(&stored_as).to_owned(), file.file_size_bytes.get().map(u64::from))?;
        }
        if let Some(file) = fragment.deletion_file.as_ref().filter(|file| file.base_id.is_none()) {
            check_file(relative_deletion_file_path(fragment.id, file), None)?;
        }
    }
    let has_blobs = dataset.schema().fields_pre_order().any(|field| field.is_blob_v2());
    for fragment in dataset.get_fragments().into_iter().filter(|_| has_blobs) {
        let sidecars =
            cold::sidecars(&fragment).await?.into_iter().map(|(base, path, _)| (base, format!("data/{path}")));
        let managed = cold::blobs::of_fragment(&fragment).await?.into_iter().map(|blob| (blob.base, blob.path));
        for (_, path) in sidecars.chain(managed).filter(|(base, _)| base.is_none()) {
            check_file(path, None)?;
        }
    }
    let entries: HashSet<_> =
        sizes.keys().filter(|path| path.starts_with("_indices/")).map(|path| entry_of(path)).collect();
    for segment in stored_indices(dataset).await?.iter().filter(|segment| segment.base_id.is_none()) {
        let directory = format!("_indices/{}", segment.uuid);
        for file in segment.files.iter().flatten() {
            check_file(format!("{directory}/{}", file.path), Some(file.size_bytes))?;
        }
        if needs_files(segment) && !entries.contains(&directory) {
            check_file(directory, None)?;
        }
    }
    Ok(())
}

/// Fails unless each deletion file that was written since version `oldest` can be read. A manifest does not record their
/// sizes.
pub(super) async fn check_deletions(dataset: &Dataset, oldest: u64) -> lance::Result<()> {
    let is_newer = |fragment: &FileFragment| {
        fragment.metadata().deletion_file.as_ref().is_some_and(|file| file.read_version >= oldest)
    };
    let newer = dataset.get_fragments().into_iter().filter(is_newer);
    let read = |fragment: FileFragment| async move { fragment.get_deletion_vector().await.map(drop) };
    stream::iter(newer).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await
}

/// Fails unless the data and index files of these [entries](crate::versions::files) end as whole ones do. A power cut can
/// leave a compaction's output as zeros, and its sources are then the only copy.
pub(super) async fn check_footers(store: &TableStore, entries: &[String]) -> AttemptResult<()> {
    let mut files: Vec<_> =
        entries.iter().filter(|entry| entry.starts_with("data/")).map(|path| (path.clone(), 0)).collect();
    for directory in entries.iter().filter(|entry| entry.starts_with("_indices/")) {
        let listed = store.list(Some(directory)).await?;
        files.extend(listed.iter().map(|file| (store.relative(&file.location).to_owned(), file.size)));
    }
    files.retain(|(path, _)| should_have_footer(path));
    let damaged = |path: &String| Err(lance::Error::corrupt_file_named(path, "it is cut short or overwritten").into());
    store.without_footer(&files).await?.first().map_or(Ok(()), damaged)
}
