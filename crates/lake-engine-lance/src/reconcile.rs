//! Keeps a table's [external records](crate::records) in step with its versions.

use lake_engine::Work;

use crate::facts::fingerprint;
use crate::failure::Attempt;
use crate::refs::refs;
use crate::root::History;
use crate::table::LanceTable;

impl LanceTable {
    /// The table's versions. If it has records, they are its own, and the newest version has one.
    pub(crate) async fn settled_versions(&mut self) -> Attempt<History> {
        let Some(records) = self.root.records.clone() else { return self.list_versions().await };
        let history = records.settle(&self.root).await?;
        self.settled = true;
        Ok(self.history.insert(history).clone())
    }

    pub(crate) async fn try_reconcile(&mut self) -> Attempt<Work> {
        let mut work = Work::default();
        let Some(records) = self.root.records.clone() else { return Ok(work) };
        let history = self.settled_versions().await?;
        let head = self.head_of(&history).await?;
        let ref_files = self.root.list_refs().await?;
        let pinned = refs(&head.dataset, &ref_files).await?.into_iter().map(|found| found.version).collect();
        work.records_removed = records.prune(&self.root, &history, &pinned).await?;
        self.memory.reconciled = Some(fingerprint(&history, &ref_files, None));
        Ok(work)
    }
}
