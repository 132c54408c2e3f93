//! An empty file that says that a namespace manages the table's versions, since nothing else in its files does. It keeps
//! lake from committing to the table by its path. It is a stored format.

use object_store::ObjectMeta;

use crate::layout::cold::short_hash;
use crate::storage::table_store::TableStore;

/// The name depends on the table's place, so a copy is not marked.
pub(crate) fn path_in(store: &TableStore) -> String {
    format!("_refs/lake/managed-{}", short_hash(&store.location.place()))
}

pub(crate) fn is_among(store: &TableStore, ref_files: &[ObjectMeta]) -> bool {
    let path = path_in(store);
    ref_files.iter().any(|file| store.relative(&file.location) == path)
}

/// Makes the mark say what the table's namespace says, if it was opened through one. Returns whether the table then has it.
pub(crate) async fn update(store: &TableStore, is_there: bool) -> lance::Result<bool> {
    let wanted = store.listed.as_ref().map_or(is_there, |listed| listed.is_managed);
    match (is_there, wanted) {
        (false, true) => store.put(&path_in(store), Vec::new()).await?,
        (true, false) => {
            tracing::warn!(table = %store.name(), "its namespace no longer manages its versions, so lake commits to it directly");
            store.discard(vec![store.path_of(&path_in(store))?]).await;
        }
        _ => {}
    }
    Ok(wanted)
}
