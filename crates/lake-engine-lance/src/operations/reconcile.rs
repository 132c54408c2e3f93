//! Deletes the [external records](crate::storage::dynamodb) and [cold files](crate::cold) that a table's remaining
//! versions no longer need.

use lake_engine::Work;

use crate::facts::fingerprint;
use crate::failure::AttemptResult;
use crate::layout::cold::has_cold_base;
use crate::table::LanceTable;
use crate::versions::refs::refs;

impl LanceTable {
    pub(crate) async fn try_reconcile(&mut self) -> AttemptResult<Work> {
        let mut work = Work::default();
        // Most tables have neither records nor cold files. The version that the preceding cleanup loaded shows that
        // without a request.
        if self.store.records.is_none()
            && !self.has_prefix_records
            && self.last_loaded().is_some_and(|latest| !has_cold_base(latest.dataset.manifest()))
        {
            return Ok(work);
        }
        let history = self.catch_up_records().await?;
        let latest = self.load_latest_in(&history).await?;
        let ref_files = self.store.list_refs().await?;
        if let Some(records) = &self.store.records {
            let pinned =
                refs(&self.store, &latest.dataset, &ref_files).await?.into_iter().map(|found| found.version).collect();
            work.records_removed = records.prune(&self.store, &history, &pinned).await?;
        }
        let (freed, is_complete) = Box::pin(self.delete_unused_cold_files(&latest, &ref_files)).await?;
        work.bytes_freed = freed;
        self.cache.reconciled = is_complete.then(|| fingerprint(&history, &ref_files, ""));
        Ok(work)
    }
}
