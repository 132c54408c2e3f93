//! Reads a table's tags and branches, which protect versions from cleanup.

use lance::Dataset;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

/// A tag, or the version from which a branch starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Ref {
    pub(crate) version: u64,
    pub(crate) is_branch: bool,
    pub(crate) name: String,
}

/// The tags and branches that point at versions of the main branch. If the listing of their `files` is empty, no
/// request is made.
pub(crate) async fn refs(dataset: &Dataset, files: &[ObjectMeta]) -> lance::Result<Vec<Ref>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let tags = dataset.tags().list().await?.into_iter().filter(|(_, tag)| tag.branch.is_none());
    let branches = dataset.branches().list().await?.into_iter().filter(|(_, branch)| branch.parent_branch.is_none());
    let mut refs: Vec<_> = tags.map(|(name, tag)| Ref { version: tag.version, is_branch: false, name }).collect();
    refs.extend(branches.map(|(name, branch)| Ref { version: branch.parent_version, is_branch: true, name }));
    refs.sort();
    Ok(refs)
}
