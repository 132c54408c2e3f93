//! Refuses a commit that would shut out a client, or lose something that a newer Lance has stored.

use lake_engine::Error;
use lance_table::feature_flags::{FLAG_DELETION_FILES, FLAG_SPILLED_ROW_LINEAGE, FLAG_TABLE_CONFIG};
use lance_table::format::{IndexMetadata, Manifest};

use crate::failure::wrap_for_lance;
use crate::storage::table_store::TableStore;
use crate::versions::manifest_file::{Decoded, unknown_detail};

/// The features that any commit may turn on. Every client supports the first two, and the table has opted in to the
/// third.
const HARMLESS_FLAGS: u64 = FLAG_DELETION_FILES | FLAG_TABLE_CONFIG | FLAG_SPILLED_ROW_LINEAGE;

/// `manifest` and `indices` are what is about to be committed on top of `previous`.
pub(super) fn check(
    store: &TableStore,
    previous: &Decoded,
    manifest: &Manifest,
    indices: &[IndexMetadata],
    allowed_flags: u64,
) -> lance::Result<()> {
    let old = &previous.manifest;
    let new_flags = manifest.reader_feature_flags & !old.reader_feature_flags
        | manifest.writer_feature_flags & !old.writer_feature_flags;
    if new_flags & !(HARMLESS_FLAGS | allowed_flags) != 0 || manifest.data_storage_format != old.data_storage_format {
        return Err(lance::Error::not_supported("the commit would shut out some clients that can use the table now"));
    }

    // A rewritten segment has a new id, so segments are paired by name.
    let is_kept =
        |old: &IndexMetadata| indices.iter().any(|new| new.name == old.name && new.index_details == old.index_details);
    let lost_detail = |old: &IndexMetadata| Some(format!("field {} of the index `{}`", unknown_detail(old)?, old.name));
    let lost = previous.indices.iter().filter(|old| !is_kept(old)).find_map(lost_detail);
    match previous.unknown_field.clone().or(lost) {
        None => Ok(()),
        Some(field) => Err(wrap_for_lance(Error::TooNew {
            location: store.location.to_string(),
            reason: format!("a newer Lance has stored {field}, which this commit would have lost, so it was not made"),
        })),
    }
}
