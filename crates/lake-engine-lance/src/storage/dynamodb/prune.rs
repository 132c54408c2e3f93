//! Deletes the records of versions that have been removed. No progress is saved, because the next run finds whatever a
//! killed run left.

use std::collections::HashSet;
use std::pin::pin;

use futures::{StreamExt, TryStreamExt, stream};

use super::records::{CommitRecords, Record};
use crate::storage::table_store::{History, TableStore};

const DELETES_AT_ONCE: usize = 16;

impl CommitRecords {
    /// Returns how many records it deleted. `history` must come from [`CommitRecords::record_newest`], which ensures that
    /// a record newer than every deleted one remains.
    pub(super) async fn delete_stale(
        &self,
        store: &TableStore,
        history: &History,
        pinned: &HashSet<u64>,
    ) -> lance::Result<u64> {
        let is_gone = |record: &Record| {
            record.version < history.newest().number
                && history.find(record.version).is_none()
                && !pinned.contains(&record.version)
        };
        let (mut pages, mut removed) = (pin!(self.pages()), 0);
        while let Some(mut page) = pages.try_next().await? {
            page.retain(is_gone);
            if page.is_empty() {
                continue;
            }
            store.check_gate().await?;
            let deletes = stream::iter(page).map(|record| async move {
                // The listing may be out of date by now, so check the store again for each record.
                if self.has_manifest(&record).await? {
                    return Ok(false);
                }
                store.engine.delete_rate.wait(1).await;
                self.delete(&record).await
            });
            let deleted: Vec<_> = deletes.buffer_unordered(DELETES_AT_ONCE).try_collect().await?;
            removed += deleted.into_iter().map(u64::from).sum::<u64>();
        }
        Ok(removed)
    }

    /// Deletes the records of all versions up to `last`, and returns how many. Lance then finds the manifests by a listing.
    pub(super) async fn delete_all(&self, last: u64) -> lance::Result<u64> {
        let (mut pages, mut removed) = (pin!(self.pages()), 0);
        while let Some(page) = pages.try_next().await? {
            // The newest goes last, so that a kill leaves no older one as the newest.
            for record in page.iter().filter(|record| record.version < last) {
                removed += u64::from(self.delete(record).await?);
            }
        }
        if let Some(record) = self.get(last).await? {
            removed += u64::from(self.delete(&record).await?);
        }
        Ok(removed)
    }
}
