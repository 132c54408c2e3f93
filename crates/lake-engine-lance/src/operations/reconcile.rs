//! Deletes the [external records](crate::storage::dynamodb) and [cold files](crate::cold) that a table's remaining
//! versions no longer need.

use lake_engine::Work;

use crate::cold::has_cold_base;
use crate::facts::fingerprint;
use crate::failure::Attempt;
use crate::table::LanceTable;
use crate::versions::refs::refs;

impl LanceTable {
    pub(crate) async fn try_reconcile(&mut self) -> Attempt<Work> {
        let mut work = Work::default();
        // Most tables have neither records nor cold files. The version that the preceding cleanup loaded shows that
        // without a request.
        if self.root.records.is_none() && self.last_head().is_some_and(|head| !has_cold_base(head.dataset.manifest())) {
            return Ok(work);
        }
        let history = self.settled_versions().await?;
        let head = self.head_of(&history).await?;
        let ref_files = self.root.list_refs().await?;
        if let Some(records) = &self.root.records {
            let pinned = refs(&head.dataset, &ref_files).await?.into_iter().map(|found| found.version).collect();
            work.records_removed = records.prune(&self.root, &history, &pinned).await?;
        }
        let (freed, is_complete) = Box::pin(self.collect_cold(&head)).await?;
        work.bytes_freed = freed;
        self.memory.reconciled = is_complete.then(|| fingerprint(&history, &ref_files, ""));
        Ok(work)
    }
}
