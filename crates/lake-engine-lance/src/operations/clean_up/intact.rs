//! Keeps a cleanup away from a table whose current version is damaged. Its older versions may be the only good ones.

use std::collections::{HashMap, HashSet};

use lance::Dataset;
use lance_table::io::deletion::relative_deletion_file_path;
use object_store::ObjectMeta;

use crate::storage::table_store::TableStore;
use crate::versions::files::entry_of;
use crate::versions::index_coverage::needs_files;
use crate::versions::loaded::stored_indices;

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
