//! A table's id, which is the end of an empty file's name, so that listing `_refs` shows it. It is a stored format.

use object_store::ObjectMeta;
use uuid::Uuid;

use crate::storage::table_store::TableStore;

const START: &str = "_refs/lake/id-";

fn id_in(ref_file: &ObjectMeta) -> Option<&str> {
    let (_, id) = ref_file.location.as_ref().rsplit_once(START)?;
    Uuid::try_parse(id).ok().map(|_| id)
}

pub(crate) fn is_id(ref_file: &ObjectMeta) -> bool {
    id_in(ref_file).is_some()
}

/// The newest, since a renewal that was killed leaves two.
pub(crate) fn among(ref_files: &[ObjectMeta]) -> Option<String> {
    let ids = ref_files.iter().filter_map(|file| Some((file.last_modified, id_in(file)?)));
    ids.max().map(|(_, id)| id.to_owned())
}

pub(crate) async fn renew(store: &TableStore, ref_files: &[ObjectMeta]) -> lance::Result<String> {
    let id = Uuid::new_v4().simple().to_string();
    store.put(&format!("{START}{id}"), Vec::new()).await?;
    store.discard(ref_files.iter().filter(|file| is_id(file)).map(|file| file.location.clone()).collect()).await;
    Ok(id)
}
