//! Which fragments a compaction can split.
//!
//! Lance's own rewrite keeps the rows in order, which an index remap, stable row ids and blobs rely on. A split does not.

use lance::Dataset;
use lance_table::format::Fragment;

use super::pages::{MAX_PAGES_BYTES, is_paged};
use crate::versions::index_coverage::IndexCoverage;

/// Tells whether a fragment of some size can be split.
pub(crate) fn can_split<'a>(dataset: &Dataset, coverage: &'a IndexCoverage) -> impl Fn(&Fragment, u64) -> bool + 'a {
    let has_blobs = dataset.schema().fields_pre_order().any(|field| field.is_blob());
    let is_plain = is_paged(dataset) && !has_blobs && !dataset.manifest().uses_stable_row_ids();
    move |fragment, bytes| {
        is_plain && bytes <= MAX_PAGES_BYTES && fragment.num_rows().is_some() && !coverage.is_remapped(fragment.id)
    }
}
