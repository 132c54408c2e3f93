//! Removes a table. The history keeps the times of writes as it is.

use std::time::Duration;

use async_trait::async_trait;

use super::history::History;
use super::table::MemoryTable;
use crate::{Error, Lifecycle, Result, Work, wall_clock};

impl History {
    fn removal_blocker(&self) -> Option<String> {
        let is_pinned = self.snapshots(None).iter().any(|snapshot| !snapshot.pins.is_empty());
        let reasons = [
            (self.live_rows().next().is_some(), "it has a live row"),
            (is_pinned, "it has a tag"),
            (!self.owns_cold_files(), "its cold files may be another table's"),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason.to_owned())
    }
}

#[async_trait]
impl Lifecycle for MemoryTable {
    async fn record_write_times(&mut self) -> Result<()> {
        self.with(|_| ())
    }

    async fn removal_blocker(&mut self) -> Result<Option<String>> {
        self.with(|history| history.removal_blocker())
    }

    async fn remove(&mut self, serial: u64, grace: Duration) -> Result<Work> {
        if let Some(gate) = &self.gate {
            gate.check().await.map_err(|reason| Error::Stopped { reason })?;
        }
        let work = self.with(|history| {
            let current = history.current();
            let is_recent =
                current.number != serial || (wall_clock() - current.made_at).to_std().unwrap_or_default() < grace;
            match history.removal_blocker().or(is_recent.then(|| "it has changed".to_owned())) {
                Some(reason) => Err(history.refusal(reason)),
                None => Ok(Work {
                    versions_removed: history.versions.len() as u64,
                    bytes_freed: history.files.values().map(|file| file.bytes()).sum(),
                    ..Work::default()
                }),
            }
        })??;
        self.engine.drop_table(&self.location);
        Ok(work)
    }
}
