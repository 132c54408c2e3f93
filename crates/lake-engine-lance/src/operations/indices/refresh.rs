//! Adds new rows to a table's indices.

use std::sync::Arc;

use lake_engine::{Provenance, Work};
use lance::Dataset;
use lance::dataset::transaction::Operation;
use lance::index::DatasetIndexExt;
use lance::index::optimize::{IndexSegmentResult, plan_optimize_indices};
use lance_index::optimize::OptimizeOptions;
use roaring::RoaringBitmap;

use super::vector_settings::Shortfall;
use super::vector_training::Training;
use crate::failure::AttemptResult;
use crate::parallel;
use crate::table::LanceTable;
use crate::versions::index_coverage::{IndexCoverage, needs_files, rows_in};
use crate::versions::loaded::LoadedVersion;

const INDICES_AT_ONCE: usize = 2;
/// An index with fewer rows than this is cheap to keep in one segment.
const SMALL_INDEX_ROWS: u64 = 100_000;
/// A segment with at least this many rows, such as one from a distributed build, is never treated as a delta.
const LARGE_SEGMENT_ROWS: u64 = 10_000_000;

/// What came of an attempt to bring a vector index up to date by training it.
enum Trained {
    /// New rows can simply be added to it.
    NotNeeded,
    /// Lance would train it with a partition count of its own choosing, so it must not be asked to add the rows.
    TooFewRows,
    Committed,
}

impl LanceTable {
    pub(crate) async fn try_refresh_indices(&mut self, provenance: &Provenance) -> AttemptResult<Work> {
        let mut work = Box::pin(self.drain_reuse_index(provenance)).await?;
        let mut latest = self.load_for_upkeep().await?;
        let (at_start, known) = (latest.dataset.clone(), self.coverage(&latest.dataset).await?);
        let coverage = self.checked_coverage(&at_start, |segment| !known.missing(&segment.name).is_empty()).await?;
        let files = self.files_for_sizes(&latest).await?;
        let drift = Box::pin(self.drift(&at_start, &coverage, at_start.fragment_bitmap())).await?;
        let (mut names, mut rooms, mut gained) = (Vec::new(), Vec::new(), RoaringBitmap::new());
        for name in coverage.indices.keys().filter(|name| !coverage.missing(name).is_empty()) {
            let bytes = coverage.bytes_when_refreshed(name, &at_start, &files);
            let Some(room) = self.store.reserve(bytes) else {
                work.bytes_awaiting_room += bytes;
                continue;
            };
            rooms.push(room);
            match Box::pin(self.train_if_needed(&latest, &coverage, name, provenance)).await? {
                Trained::NotNeeded => names.push(name),
                Trained::TooFewRows => {}
                Trained::Committed => {
                    gained |= coverage.missing(name);
                    work.bytes_written += latest.guard.take_bytes_written();
                    latest = self.load_for_upkeep().await?;
                }
            }
        }
        gained |= self.add_rows(&latest, &names, provenance).await?;
        work.rows_indexed = rows_in(&at_start, &gained);
        work.bytes_written += latest.guard.take_bytes_written();
        drop(rooms);
        if work.bytes_awaiting_room == 0 {
            work += Box::pin(self.retrain_drifted(drift, (&at_start, &coverage), provenance)).await?;
        }
        Ok(work)
    }

    /// A vector index is trained anew once all its rows are gone, or once it can have partitions back that it had to give up.
    async fn train_if_needed(
        &self,
        latest: &LoadedVersion,
        coverage: &IndexCoverage,
        name: &str,
        provenance: &Provenance,
    ) -> AttemptResult<Trained> {
        let has_no_rows = coverage.missing(name).len() == latest.dataset.fragment_bitmap().len();
        let wants_more = coverage.segments(name).any(|segment| Shortfall::of(segment) != Shortfall::default());
        if !coverage.is_vector(name) || !(has_no_rows || wants_more) {
            return Ok(Trained::NotNeeded);
        }
        let segments = latest.dataset.load_indices_by_name(name).await?;
        let training = Training::of(&latest.dataset, &segments).await?;
        let Some(training) = training.filter(|training| has_no_rows || training.can_grow()) else {
            return Ok(Trained::NotNeeded);
        };
        let mut written = Vec::new();
        let trained = async {
            let built = training.run(&mut written).await?;
            if !needs_files(&built) {
                return lance::Result::Ok(Trained::TooFewRows);
            }
            let operation = Operation::CreateIndex { new_indices: vec![built], removed_indices: segments.clone() };
            latest.commit_between_writes(operation, Vec::new(), provenance).await.map(|()| Trained::Committed)
        };
        let trained = trained.await;
        self.discard_segments(latest, written).await;
        Ok(trained?)
    }

    /// Adds the missing rows to these indices in one commit, and returns the fragments that some index has gained.
    async fn add_rows(
        &self,
        latest: &LoadedVersion,
        names: &[&String],
        provenance: &Provenance,
    ) -> AttemptResult<RoaringBitmap> {
        let coverage = self.coverage(&latest.dataset).await?;
        let needs_one_segment = self.clients().need_scalar_indices_in_one_segment();
        let refresh = |(name, segments): (&String, &Vec<_>)| {
            let (is_full_text, keep_whole) =
                (coverage.is_full_text(name), needs_one_segment && !coverage.is_vector(name));
            Box::pin(refresh(latest.dataset.clone(), name.clone(), segments.clone(), is_full_text, keep_whole))
        };
        let refreshes = coverage.indices.iter().filter(|(name, _)| names.contains(name)).map(refresh).collect();
        let (mut results, mut gained, mut outcome) = (Vec::new(), RoaringBitmap::new(), Ok(()));
        for refreshed in parallel::run(refreshes, INDICES_AT_ONCE).await {
            match refreshed {
                // A vector index with too few rows to train on covers no fragment afterwards, so it is not worth a commit.
                Ok((_, fragments)) if fragments.is_empty() => {}
                Ok((segments, fragments)) => {
                    results.extend(segments);
                    gained |= fragments;
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        let written = results.iter().map(|result| result.segment.uuid).collect();
        if outcome.is_ok() && !results.is_empty() {
            outcome = latest.commit_segments(results, provenance).await;
        }
        self.discard_segments(latest, written).await;
        outcome?;
        Ok(gained)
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
    // With a count of segments, Lance leaves a vector index's partitions as they are. Its rebalancing would join away
    // those that it finds small.
    let options = OptimizeOptions::merge(merged).index_names(vec![name]);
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

async fn build(dataset: &Dataset, options: &OptimizeOptions) -> lance::Result<Vec<IndexSegmentResult>> {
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
