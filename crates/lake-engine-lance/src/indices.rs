//! Adds new rows to a table's indices.

use lake_engine::{Provenance, Work};
use lance::Dataset;
use lance::index::optimize::{IndexSegmentResult, commit_optimize_indices, plan_optimize_indices};
use lance_index::optimize::OptimizeOptions;
use roaring::RoaringBitmap;

use crate::coverage::Coverage;
use crate::failure::Attempt;
use crate::table::LanceTable;

impl LanceTable {
    pub(crate) async fn try_refresh_indices(&mut self, provenance: &Provenance) -> Attempt<Work> {
        let head = self.head().await?;
        let mut dataset = Dataset::clone(&head.dataset);
        let (mut results, mut gained) = (Vec::new(), RoaringBitmap::new());
        for (name, segments) in Coverage::of(&dataset).await?.indices {
            let missing =
                segments.iter().fold(RoaringBitmap::clone(dataset.fragment_bitmap()), |rest, covered| rest - covered);
            if missing.is_empty() {
                continue;
            }
            let options = OptimizeOptions::new().num_indices_to_merge(segments_to_merge(&dataset, &segments));
            let built = Box::pin(build(&dataset, options.index_names(vec![name]))).await?;
            let covered = built
                .iter()
                .flat_map(|result| &result.segment.fragment_bitmap)
                .fold(RoaringBitmap::new(), |all, more| all | more);
            // A vector index with too few rows to train on comes back covering nothing, and is worth no version.
            if !covered.is_disjoint(&missing) {
                gained |= covered & missing;
                results.extend(built);
            }
        }

        let mut work = Work::default();
        if !results.is_empty() {
            let mut options = OptimizeOptions::new();
            options.transaction_properties = Some(head.guard.permit_commits(provenance, Vec::new()));
            Box::pin(commit_optimize_indices(&mut dataset, results, &options)).await?;
            work.rows_indexed = rows_in(&head.dataset, &gained);
            work.bytes_written = head.guard.take_bytes_written();
        }
        Ok(work)
    }
}

fn rows_in(dataset: &Dataset, fragments: &RoaringBitmap) -> u64 {
    let within = dataset.iter_fragments().filter(|fragment| fragments.contains(fragment.id as u32));
    within.map(|fragment| fragment.num_rows().unwrap_or(0) as u64).sum()
}

/// How many of the newest segments to fold into the new one. None leaves the choice to Lance.
fn segments_to_merge(dataset: &Dataset, segments: &[RoaringBitmap]) -> Option<usize> {
    // An updated row keeps its stable id, so its old value answers queries until the segment that holds it is merged.
    // Lance finds such segments by their fragments' deletion files, which compaction removes.
    dataset.manifest().uses_stable_row_ids().then_some(segments.len())
}

async fn build(dataset: &Dataset, options: OptimizeOptions) -> lance::Result<Vec<IndexSegmentResult>> {
    let plan = plan_optimize_indices(dataset, &options).await?;
    let (mut built, mut merged) = (Vec::new(), Vec::new());
    for task in &plan.tasks {
        built.extend(task.execute(dataset).await?);
    }
    for merge in &plan.merges {
        merged.extend(merge.execute(dataset, &built).await?);
    }
    Ok(merged)
}
