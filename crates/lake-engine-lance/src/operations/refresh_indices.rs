//! Adds new rows to a table's indices.

use std::sync::Arc;

use lake_engine::{Provenance, Work};
use lance::Dataset;
use lance::index::optimize::{IndexSegmentResult, plan_optimize_indices};
use lance_index::optimize::OptimizeOptions;
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::failure::AttemptResult;
use crate::parallel;
use crate::table::LanceTable;
use crate::versions::index_coverage::IndexCoverage;

const INDICES_AT_ONCE: usize = 2;
/// An index with fewer rows than this is cheap to keep in one segment.
const SMALL_INDEX_ROWS: u64 = 100_000;
/// A segment with at least this many rows, such as one from a distributed build, is never treated as a delta.
const LARGE_SEGMENT_ROWS: u64 = 10_000_000;

impl LanceTable {
    pub(crate) async fn try_refresh_indices(&mut self, provenance: &Provenance) -> AttemptResult<Work> {
        let latest = self.load_for_upkeep().await?;
        let coverage = IndexCoverage::of(&latest.dataset, &self.clients()).await?;
        let needs_one_segment = self.clients().need_scalar_indices_in_one_segment();
        let refresh = |(name, segments): (&String, &Vec<_>)| {
            let (is_full_text, keep_whole) =
                (coverage.is_full_text(name), needs_one_segment && !coverage.is_vector(name));
            Box::pin(refresh(latest.dataset.clone(), name.clone(), segments.clone(), is_full_text, keep_whole))
        };
        let refreshes = coverage.indices.iter().map(refresh).collect();
        let (mut results, mut gained) = (Vec::new(), RoaringBitmap::new());
        for refreshed in parallel::run(refreshes, INDICES_AT_ONCE).await {
            let (segments, fragments) = refreshed?;
            // A vector index with too few rows to train on covers no fragment afterwards, so it is not worth a commit.
            if !fragments.is_empty() {
                results.extend(segments);
                gained |= fragments;
            }
        }

        let mut work = Work::default();
        if !results.is_empty() {
            let is_new = |id: &Uuid| coverage.stored.iter().all(|segment| segment.uuid != *id);
            let written = results.iter().map(|result| result.segment.uuid).filter(is_new).collect();
            if let Err(error) = latest.commit_segments(results, provenance).await {
                self.discard_segments(&latest, written).await;
                return Err(error.into());
            }
            work.rows_indexed = rows_in(&latest.dataset, &gained);
            work.bytes_written = latest.guard.take_bytes_written();
        }
        Ok(work)
    }
}

/// Builds the segments that bring one index up to date. Returns them, and the fragments that they newly cover.
async fn refresh(
    dataset: Arc<Dataset>,
    name: String,
    segments: Vec<RoaringBitmap>,
    is_full_text: bool,
    keep_whole: bool,
) -> lance::Result<(Vec<IndexSegmentResult>, RoaringBitmap)> {
    let missing = segments.iter().fold(RoaringBitmap::clone(dataset.fragment_bitmap()), |rest, covered| rest - covered);
    if missing.is_empty() {
        return Ok(Default::default());
    }
    let sizes: Vec<_> = segments.iter().map(|segment| rows_in(&dataset, segment)).collect();
    // With stable row ids all segments are merged. An updated row keeps its id, so queries match its old value until
    // the segment that holds that value is merged. Lance finds such segments by their fragments' deletion files, which
    // compaction removes.
    let merged = match keep_whole || dataset.manifest().uses_stable_row_ids() {
        true => sizes.len(),
        false => {
            let has_lost_fragments = |segment: &RoaringBitmap| !segment.is_subset(dataset.fragment_bitmap());
            let lost_fragments: Vec<_> = segments.iter().map(has_lost_fragments).collect();
            segments_to_merge(
                &sizes[usize::from(is_full_text && is_left_to_expire(&sizes, &lost_fragments))..],
                rows_in(&dataset, &missing),
            )
        }
    };
    let mut options = OptimizeOptions::merge(merged).index_names(vec![name]);
    options.enable_partition_rebalancing = merged == sizes.len();
    let built = match build(&dataset, &options).await {
        // Vector segments that were trained separately cannot be merged, so append a new segment instead.
        Err(error) if merged > 1 && error.to_string().contains("do not share") => {
            build(&dataset, &OptimizeOptions::append().index_names(options.index_names.unwrap_or_default())).await?
        }
        built => built?,
    };
    let covered = built.iter().flat_map(|result| &result.segment.fragment_bitmap);
    let gained = covered.fold(RoaringBitmap::new(), |all, more| all | more) & missing;
    Ok((built, gained))
}

/// How many of an index's newest segments to merge with `new` rows. `sizes` has the live rows of each segment, oldest
/// first.
///
/// Each segment slows down searches, and a merge costs time in proportion to its rows. So an index is kept as a base
/// and one delta. The delta is merged into the base once rewriting it on every refresh has cost as much as that merge
/// will.
fn segments_to_merge(sizes: &[u64], new: u64) -> usize {
    let bases = sizes.iter().rposition(|rows| *rows >= LARGE_SEGMENT_ROWS).map_or(1, |last| last + 1).min(sizes.len());
    let (base, delta): (u64, u64) = (sizes[..bases].iter().sum(), sizes[bases..].iter().sum());
    let pays = u128::from(delta + new).pow(2) >= 2 * u128::from(base) * u128::from(new);
    if bases == 1 && (pays || base + delta + new < SMALL_INDEX_ROWS) { sizes.len() } else { sizes.len() - bases }
}

/// Whether to leave a full-text index's oldest segment unmerged until its rows expire. This applies once the segment
/// has started to lose whole fragments.
///
/// To merge such a segment Lance remaps every posting, which takes seconds. If the next segment is losing fragments
/// too, then expiry is not the cause, and waiting would not help.
fn is_left_to_expire(sizes: &[u64], lost_fragments: &[bool]) -> bool {
    lost_fragments.first() == Some(&true)
        && lost_fragments.get(1) != Some(&true)
        && sizes.iter().sum::<u64>() >= SMALL_INDEX_ROWS
}

fn rows_in(dataset: &Dataset, fragments: &RoaringBitmap) -> u64 {
    let within = dataset.iter_fragments().filter(|fragment| fragments.contains(fragment.id as u32));
    within.map(|fragment| fragment.num_rows().unwrap_or(0) as u64).sum()
}

pub(crate) async fn build(dataset: &Dataset, options: &OptimizeOptions) -> lance::Result<Vec<IndexSegmentResult>> {
    let plan = plan_optimize_indices(dataset, options).await?;
    let (mut built, mut merged) = (Vec::new(), Vec::new());
    for task in &plan.tasks {
        built.extend(task.execute(dataset).await?);
    }
    for merge in &plan.merges {
        merged.extend(merge.execute(dataset, &built).await?);
    }
    Ok(merged)
}

#[cfg(test)]
mod tests {
    use super::{is_left_to_expire, segments_to_merge};

    #[test]
    fn only_a_large_index_leaves_its_oldest_segment_to_expire() {
        assert!(is_left_to_expire(&[20_000, 500_000, 80_000], &[true, false, false]));
        assert!(!is_left_to_expire(&[20_000, 500_000], &[true, true]));
        assert!(!is_left_to_expire(&[20_000, 500], &[true, false]));
        assert_eq!(segments_to_merge(&[], 20_000), 0, "new rows then start a segment of their own");
    }

    #[test]
    fn an_index_is_a_base_and_one_delta_until_merging_them_pays() {
        assert_eq!(segments_to_merge(&[50_000, 10], 10), 2, "a small index stays whole");
        assert_eq!(segments_to_merge(&[600_000], 20_000), 0);
        assert_eq!(segments_to_merge(&[600_000, 40_000, 20_000], 20_000), 2);
        assert_eq!(segments_to_merge(&[600_000, 140_000], 20_000), 2);
        assert_eq!(segments_to_merge(&[50_000_000, 50_000_000, 9_000_000], 20_000), 1);
    }
}
