//! The empty file by which a watcher, which has no catalog, knows that sweeps visit a table.

use object_store::ObjectMeta;

use crate::storage::table_store::TableStore;

/// It is a stored format.
const MARK: &str = "_refs/lake/swept";

/// `ref_file` is from a listing of the table's `_refs`.
pub(crate) fn is_mark(ref_file: &ObjectMeta) -> bool {
    ref_file.location.as_ref().ends_with(MARK)
}

pub(crate) async fn write(store: &TableStore) -> lance::Result<()> {
    store.put(MARK, Vec::new()).await
}
