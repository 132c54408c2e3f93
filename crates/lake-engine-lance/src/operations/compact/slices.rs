//! Splits a fragment into ranges of rows when its pages are too large to read whole.
//!
//! A writer makes one page from each batch that it is given, however large, and Lance reads all of a page's live rows
//! at once. A bulk load can therefore leave pages of several gigabytes.

use std::ops::Range;

use lance::dataset::fragment::FileFragment;

use crate::facts::pages::{MAX_PAGES_BYTES, is_paged, page_sizes};

const SLICE_BYTES: u64 = 64 << 20;

/// The row offsets of each slice of a fragment whose size is `bytes`. Empty if the fragment can be read whole.
pub(crate) async fn of(fragment: &FileFragment, bytes: u64) -> lance::Result<Vec<Range<u32>>> {
    let has_rows = fragment.metadata().num_rows().is_some_and(|rows| rows > 0);
    if bytes <= MAX_PAGES_BYTES || !is_paged(fragment.dataset()) || !has_rows {
        return Ok(Vec::new());
    }
    let pages_bytes: u64 = page_sizes(fragment).await?.iter().filter_map(|pages| pages.iter().max()).sum();
    if pages_bytes <= MAX_PAGES_BYTES {
        return Ok(Vec::new());
    }
    Ok(even_ranges(fragment.physical_rows().await? as u32, bytes.div_ceil(SLICE_BYTES)))
}

/// The fragment with every row outside `slice` marked as deleted, or `None` if no row is left. The caller must remove
/// the new deletion file.
pub(crate) async fn mask_outside(fragment: &FileFragment, slice: Range<u32>) -> lance::Result<Option<FileFragment>> {
    let rows = fragment.physical_rows().await? as u32;
    fragment.clone().extend_deletions((0..slice.start).chain(slice.end..rows)).await
}

fn even_ranges(rows: u32, count: u64) -> Vec<Range<u32>> {
    let count = count.min(rows.into());
    let start = |number: u64| (number * u64::from(rows) / count) as u32;
    (0..count).map(|number| start(number)..start(number + 1)).collect()
}

#[cfg(test)]
mod tests {
    use super::even_ranges;

    #[test]
    fn slices_cover_each_row_once_and_none_is_empty() {
        assert_eq!(even_ranges(10, 3), [0..3, 3..6, 6..10]);
        assert_eq!(even_ranges(2, 5), [0..1, 1..2]);
        assert_eq!(even_ranges(u32::MAX, 2), [0..u32::MAX / 2, u32::MAX / 2..u32::MAX]);
    }
}
