//! Checks that the records belong to this table, and brings the latest record up to date before any cleanup.

use std::pin::pin;

use futures::TryStreamExt;

use super::records::{CommitRecords, Record};
use crate::failure::AttemptResult;
use crate::storage::table_store::{History, TableStore};

pub(super) struct RecordsState {
    pub(super) latest: Option<Record>,
    /// The commits that were begun and not completed.
    staged: Vec<Record>,
}

impl CommitRecords {
    /// Reads and checks every record. It writes nothing.
    ///
    /// A record's key omits the bucket, so tables with the same path in two buckets would share their records. Acting
    /// on the other table's records would break that table, so a record that does not match this table is an error.
    pub(super) async fn checked_state(&self, history: &History) -> lance::Result<RecordsState> {
        let (mut state, mut written_by_lake) = (RecordsState { latest: None, staged: Vec::new() }, false);
        let mut pages = pin!(self.pages());
        while let Some(page) = pages.try_next().await? {
            for record in page {
                let stored = history.find(record.version).map(|version| version.file.size);
                if let Some(other) = record.bucket.as_ref().filter(|bucket| **bucket != self.bucket) {
                    return Err(
                        self.belongs_to_another_table(&format!("they were written for the bucket `{other}`"), "")
                    );
                }
                if !record.is_staged() && record.size.zip(stored).is_some_and(|(recorded, stored)| recorded != stored) {
                    return Err(self.belongs_to_another_table(
                        &format!("version {} has a different size in this bucket", record.version),
                        "",
                    ));
                }
                written_by_lake |= record.bucket.is_some();
                // Completing a commit whose version has been cleaned up would bring back a manifest without its files.
                if record.is_staged() && (stored.is_some() || record.version > history.newest().number) {
                    state.staged.push(record.clone());
                }
                state.latest = Some(record);
            }
        }

        if let Some(latest) = state.latest.as_ref().filter(|latest| history.find(latest.version).is_none()) {
            let newest = history.newest().number;
            // A cleanup that did not know of the records may have removed that version's manifest.
            let behind = latest.version < newest;
            if !(behind && written_by_lake || self.has_manifest(latest).await?) {
                let advice = format!("; if they are this table's, open version {newest} once with Lance at this URI");
                let reason = format!("their latest version, {}, has no manifest in this bucket", latest.version);
                return Err(self.belongs_to_another_table(&reason, if behind { &advice } else { "" }));
            }
        }
        Ok(state)
    }

    fn belongs_to_another_table(&self, reason: &str, advice: &str) -> lance::Error {
        lance::Error::io(format!(
            "the records in the DynamoDB table `{}` seem to belong to another table with this path, since {reason}. \
             Give each bucket a DynamoDB table of its own, or delete the records of a table that is gone{advice}",
            self.table
        ))
    }

    /// Completes staged commits and records the newest version. Returns a history whose newest version has a record.
    pub(super) async fn record_newest(&self, store: &TableStore) -> AttemptResult<History> {
        let mut history = store.history().await?;
        let RecordsState { latest, staged } = self.checked_state(&history).await?;
        for record in &staged {
            self.finalise(record).await?;
        }
        if !staged.is_empty() {
            history = store.history().await?;
        }
        let (number, file) = (history.newest().number, &history.newest().file);
        if latest.is_none_or(|latest| latest.version < number || latest.version == number && latest.bucket.is_none()) {
            self.put(number, &file.location, file.size, None).await?;
        }
        Ok(history)
    }
}
