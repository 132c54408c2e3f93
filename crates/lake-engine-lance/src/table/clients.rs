//! What an open table knows of its other programs, and what that forbids.

use lake_engine::{Notice, wall_clock};
use object_store::ObjectStoreExt;

use super::LanceTable;
use crate::clients::namespace;
use crate::failure::AttemptResult;
use crate::layout::{DEREGISTERED, LATEST_MANIFEST};
use crate::notices::Warning;
use crate::releases::{Clients, LanceRelease};
use crate::storage::table_store::History;
use crate::versions::files::FileListing;
use crate::versions::managed_mark;
use crate::versions::writers::{self, SeenWriters};

impl LanceTable {
    /// Why no row may expire, if none may.
    pub(crate) async fn expiry_blocker(&self, files: &FileListing, rows_due: u64) -> AttemptResult<Option<Warning>> {
        // A REST namespace has just said that it lists the table.
        if self.store.listed.is_none()
            && (files.contains(DEREGISTERED) || rows_due > 0 && namespace::has_dropped(&self.store).await?)
        {
            return Ok(Some(Warning::Deregistered { rows_due }));
        }
        Ok(self.options.pins_rows(files).then_some(Warning::TantivyIndex { rows_due }))
    }

    /// Why the table must not be changed at all, if it must not. The writers must have been read.
    pub(crate) async fn change_blocker(&self) -> AttemptResult<Option<Warning>> {
        if self.is_managed && self.store.listed.is_none() {
            return Ok(Some(Warning::ManagedByNamespace { mark: managed_mark::path_in(&self.store) }));
        }
        let Some(client) = self.clients().that_reads_latest_manifest() else { return Ok(None) };
        match self.store.objects.head(&self.store.path_of(LATEST_MANIFEST)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(found.map(|_| Some(Warning::ReadsLatestManifest { client }))?),
        }
    }

    /// Why a watcher must not compact the table, if it must not. The writers must have been read.
    pub(crate) fn unattended_blocker(&self) -> Option<Notice> {
        let client = self.clients().that_cannot_retry().filter(|_| !self.options.compact_unattended)?;
        Some(Warning::NotCompactedUnattended { client }.to_notice())
    }

    /// Reads the writers of the versions that have not been read yet.
    pub(crate) async fn read_writers(&mut self, history: &History) -> AttemptResult<()> {
        if self.recorded_writer.is_none() {
            self.list_refs().await?;
        }
        self.cache.writers = Some(SeenWriters::read(&self.store, history, self.cache.writers.as_ref()).await?);
        self.has_read_writers = true;
        Ok(())
    }

    fn oldest_seen(&self) -> LanceRelease {
        self.cache.writers.as_ref().map_or(LanceRelease::own(), |seen| seen.oldest)
    }

    /// Fails if the table must not be changed. Otherwise it records an old writer or a namespace in the table, and returns
    /// whether that has changed its refs. This must come before any commit or cleanup, which could hide that writer.
    pub(crate) async fn prepare_to_change(&mut self, history: &History) -> AttemptResult<bool> {
        if !self.has_read_writers {
            self.read_writers(history).await?;
        }
        if let Some(blocker) = self.change_blocker().await? {
            return Err(self.refusal(blocker.to_string()));
        }
        self.changing_since = Some(wall_clock().into());
        let was_managed = self.is_managed;
        self.is_managed = managed_mark::update(&self.store, was_managed).await?;
        let oldest = self.oldest_seen();
        let is_new = Some(oldest) < self.recorded_writer;
        if is_new {
            writers::record(&self.store, oldest).await?;
            self.recorded_writer = Some(oldest);
        }
        Ok(is_new || self.is_managed != was_managed)
    }

    /// The releases that must still be able to use the table. The writers must have been read.
    pub(crate) fn clients(&self) -> Clients {
        let found = self.oldest_seen().min(self.recorded_writer.unwrap_or(LanceRelease::own()));
        Clients { oldest: self.options.oldest_lance.unwrap_or(found) }
    }
}
