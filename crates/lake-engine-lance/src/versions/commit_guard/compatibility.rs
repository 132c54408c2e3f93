//! Refuses a commit that would shut out a client, or lose something that a newer Lance has stored.

use std::sync::Arc;

use lake_engine::Error;
use lance_index::pb::JsonIndexDetails;
use lance_table::feature_flags::{FLAG_DELETION_FILES, FLAG_SPILLED_ROW_LINEAGE, FLAG_TABLE_CONFIG};
use lance_table::format::{IndexMetadata, Manifest};
use prost::Message;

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
            location: store.name().to_string(),
            reason: format!("a newer Lance has stored {field}, which this commit would have lost, so it was not made"),
        })),
    }
}

/// Lance 15 records the type of a JSON index's values. Lance 14 keeps a B-tree's type, but leaves it out of the record.
pub(super) fn keep_json_types(previous: &Decoded, indices: &mut [IndexMetadata]) {
    let of_json = |segment: &IndexMetadata| {
        let stored = segment.index_details.as_ref().filter(|details| details.type_url.ends_with("JsonIndexDetails"))?;
        let details = JsonIndexDetails::decode(&stored.value[..]).ok()?;
        details.target_details.as_ref()?.type_url.ends_with("BTreeIndexDetails").then_some(details)
    };
    for new in indices.iter_mut().filter(|new| previous.indices.iter().all(|old| old.uuid != new.uuid)) {
        let Some(mut details) = of_json(new).filter(|details| details.target_data_type == 0) else { continue };
        let old = previous.indices.iter().filter(|old| old.name == new.name).filter_map(of_json);
        details.target_data_type = old.map(|old| old.target_data_type).max().unwrap_or_default();
        if let Some(stored) = &mut new.index_details {
            Arc::make_mut(stored).value = details.encode_to_vec();
        }
    }
}
