//! Reads a table's tags, branches and known clones, which protect versions from cleanup.

use lake_engine::Pin;
use lance::Dataset;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::clones;
use crate::storage::table_store::TableStore;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum RefKind {
    Tag,
    Branch,
    /// Its name is the clone's location.
    Clone,
}

/// A tag, or the version from which a branch or a shallow clone starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Ref {
    pub(crate) version: u64,
    pub(crate) kind: RefKind,
    pub(crate) name: String,
}

impl Ref {
    pub(crate) fn pin(&self) -> Pin {
        match self.kind {
            RefKind::Tag => Pin::Tag(self.name.clone()),
            RefKind::Branch => Pin::Branch(self.name.clone()),
            RefKind::Clone => Pin::Clone(self.name.clone()),
        }
    }
}

/// The refs that point at versions of the main branch. If the listing of their `files` shows none, no
/// request is made.
pub(crate) async fn refs(store: &TableStore, dataset: &Dataset, files: &[ObjectMeta]) -> lance::Result<Vec<Ref>> {
    let mut refs = Vec::new();
    if files.iter().any(|file| !store.relative(&file.location).starts_with("_refs/lake/")) {
        let tags = dataset.tags().list().await?.into_iter().filter(|(_, tag)| tag.branch.is_none());
        let branches =
            dataset.branches().list().await?.into_iter().filter(|(_, branch)| branch.parent_branch.is_none());
        refs.extend(tags.map(|(name, tag)| Ref { version: tag.version, kind: RefKind::Tag, name }));
        refs.extend(branches.map(|(name, branch)| Ref { version: branch.parent_version, kind: RefKind::Branch, name }));
    }
    let clones = clones::recorded(store, files).await?.into_iter();
    refs.extend(clones.map(|(_, version, clone)| Ref { version, kind: RefKind::Clone, name: clone.to_string() }));
    refs.sort();
    Ok(refs)
}
