//! Reads the tags of a table that Lance may be unable to open. One torn tag would fail Lance's listing of them all.

use lance::dataset::refs::TagContents;
use object_store::ObjectMeta;

use super::holds::TAG;
use crate::failure::AttemptResult;
use crate::storage::table_store::TableStore;

#[derive(Clone, Debug)]
pub(crate) struct Tag {
    pub(crate) name: String,
    /// `None` if its file is torn.
    pub(crate) version: Option<u64>,
}

impl Tag {
    pub(crate) fn path(&self) -> String {
        format!("_refs/tags/{}.json", self.name)
    }

    pub(crate) fn is_hold(&self) -> bool {
        self.name.starts_with(TAG)
    }
}

/// The tag that a file of `_refs` is, if it is one.
pub(crate) fn name_of<'a>(store: &TableStore, ref_file: &'a ObjectMeta) -> Option<&'a str> {
    store.relative(&ref_file.location).strip_prefix("_refs/tags/")?.strip_suffix(".json")
}

/// Those of the main branch.
pub(crate) async fn read(store: &TableStore, ref_files: &[ObjectMeta]) -> AttemptResult<Vec<Tag>> {
    let (mut tags, names) = (Vec::new(), Vec::from_iter(ref_files.iter().filter_map(|file| name_of(store, file))));
    for name in names {
        let mut tag = Tag { name: name.to_owned(), version: None };
        let Some(content) = store.get(&tag.path()).await? else { continue };
        match serde_json::from_slice::<TagContents>(&content) {
            Ok(content) if content.branch.is_some() => continue,
            content => tag.version = content.ok().map(|content| content.version),
        }
        tags.push(tag);
    }
    Ok(tags)
}
