//! Adds new rows to a table's indices.

use lake_engine::{Provenance, Work};
use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_index::optimize::OptimizeOptions;

use crate::coverage::{Coverage, covers};
use crate::failure::Attempt;
use crate::table::LanceTable;

impl LanceTable {
    pub(crate) async fn try_refresh_indices(&mut self, provenance: &Provenance) -> Attempt<Work> {
        let head = self.head().await?;
        let before = Coverage::of(&head.dataset).await?;
        let behind = (before.indices.iter())
            .filter(|(_, segments)| head.dataset.iter_fragments().any(|fragment| !covers(segments, fragment.id)));
        let names: Vec<_> = behind.map(|(name, _)| name.clone()).collect();
        let mut work = Work::default();
        if names.is_empty() {
            return Ok(work);
        }

        let mut options = OptimizeOptions::new().index_names(names);
        options.transaction_properties = Some(head.guard.permit_commits(provenance, Vec::new()));
        let mut dataset = Dataset::clone(&head.dataset);
        dataset.optimize_indices(&options).await?;

        let after = Coverage::of(&dataset).await?;
        let gained = |id| before.is_unindexed(id) && !after.is_unindexed(id);
        let indexed = head.dataset.iter_fragments().filter(|fragment| gained(fragment.id));
        work.rows_indexed = indexed.map(|fragment| fragment.num_rows().unwrap_or(0) as u64).sum();
        work.bytes_written = head.guard.take_bytes_written();
        Ok(work)
    }
}
