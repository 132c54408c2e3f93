//! The names by which lake recognises things in a table's directory, its manifest and its cold tier. Nothing here reads
//! a file.

pub(crate) mod cold;

/// Where old releases of lancedb keep their default full-text index. No manifest names it.
pub(crate) const TANTIVY_INDEX: &str = "_indices/fts";
/// The copy of the newest manifest that the oldest releases of Lance open.
pub(crate) const LATEST_MANIFEST: &str = "_latest.manifest";
/// The file with which a directory namespace marks a table that it no longer lists.
pub(crate) const DEREGISTERED: &str = ".lance-deregistered";
/// Lance replaces this file with every commit.
pub(crate) const VERSION_HINT: &str = "_versions/latest_version_hint.json";
/// What a repair takes out of a table goes below this, in a directory that is named by its time. It is a stored format.
pub(crate) const SET_ASIDE: &str = "_lake/set-aside";
/// What a forget's delete has in place of a predicate. It is a stored format.
pub(crate) const FORGET_PREDICATE: &str = "the rows of an erasure request";
