//! The empty file by which a watcher, which has no catalog, knows that sweeps visit a table.

use object_store::ObjectMeta;

use crate::storage::table_store::TableStore;

/// It is a stored format.
const MARK: &str = "_refs/lake/swept";

pub(crate) fn is_among(store: &TableStore, ref_files: &[ObjectMeta]) -> bool {
    ref_files.iter().any(|file| store.relative(&file.location) == MARK)
}

pub(crate) async fn write(store: &TableStore) -> lance::Result<()> {
    store.put(MARK, Vec::new()).await
}
