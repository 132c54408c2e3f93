//! Remembers which files a commit may have made part of the table, so that they are never discarded.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lance_table::format::Manifest;

use crate::storage::table_store::TableStore;
use crate::versions::manifest_file::ManifestFile;

/// The entries added by every commit that was sent to the store, unless it [has lost](has_lost). A commit that only
/// seemed to fail may have succeeded, or may still succeed.
#[derive(Debug, Default)]
pub(super) struct SentEntries(Mutex<HashSet<String>>);

impl SentEntries {
    fn all(&self) -> MutexGuard<'_, HashSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn contains(&self, entry: &str) -> bool {
        self.all().contains(entry)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all().is_empty()
    }

    /// Returns those of `entries` that no earlier commit has sent.
    pub(super) fn add(&self, mut entries: Vec<String>) -> Vec<String> {
        let mut all = self.all();
        entries.retain(|entry| all.insert(entry.clone()));
        entries
    }

    pub(super) fn remove(&self, entries: &[String]) {
        self.all().retain(|entry| !entries.contains(entry));
    }
}

/// Whether the table shows that another commit has taken this manifest's version.
///
/// The store's refusal does not prove that, since a request that is repeated conflicts with its own first try.
pub(super) async fn has_lost(store: &TableStore, ours: &Manifest) -> bool {
    let read_winner = async {
        let history = store.history_from(ours.version).await.ok()?;
        ManifestFile::read(store, history.find(ours.version)?).await.ok()?.decode().ok()
    };
    read_winner.await.is_some_and(|winner| {
        winner.manifest.transaction_file != ours.transaction_file
            && winner.manifest.timestamp_nanos != ours.timestamp_nanos
    })
}
