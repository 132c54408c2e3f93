//! Empties the fragment reuse index, which a compaction with `defer_index_remap` leaves behind.
//!
//! Every search goes through it, and while it has a generation lake's own compactions must add another.

use lake_engine::{Provenance, Work};
use lance::Dataset;
use lance::dataset::index::frag_reuse::cleanup_frag_reuse_index;
use lance::dataset::optimize::remapping::remap_column_index;

use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::versions::index_coverage::column_of;

impl LanceTable {
    /// Makes the deferred remap of each index, and then drops the generations that no index needs any more.
    pub(crate) async fn drain_reuse_index(&mut self, provenance: &Provenance) -> AttemptResult<Work> {
        let (mut latest, mut work) = (self.load_for_upkeep().await?, Work::default());
        if !self.coverage(&latest.dataset).await?.defers_remaps() {
            return Ok(work);
        }
        let coverage = self.checked_coverage(&latest.dataset, |_| true).await?;
        for name in coverage.remappable() {
            let Some(segment) = coverage.segments(name).next() else { continue };
            let bytes = coverage.bytes_of(name, &*self.recent_files(&latest).await?);
            let Some(_room) = self.store.reserve(bytes) else {
                work.bytes_awaiting_room += bytes;
                continue;
            };
            let (mut dataset, column) = (Dataset::clone(&latest.dataset), column_of(&latest.dataset, segment)?);
            latest.guard.allow_commits(provenance, Vec::new());
            let remapped = Box::pin(remap_column_index(&mut dataset, &[&column], Some(name.clone()))).await;
            self.discard_refused_segments(&latest).await;
            remapped?;
            work.bytes_written += latest.guard.take_bytes_written();
            latest = self.load_for_upkeep().await?;
        }
        latest.guard.allow_commits(provenance, Vec::new());
        let trimmed = Box::pin(cleanup_frag_reuse_index(&mut Dataset::clone(&latest.dataset))).await;
        self.discard_refused_segments(&latest).await;
        trimmed?;
        work.bytes_written += latest.guard.take_bytes_written();
        Ok(work)
    }
}
