//! Keeps sweeps of a table from deleting files that its shallow clones read.

use lake_engine::{Location, Table};

use crate::Retention;
use crate::notices::Notice;

pub(crate) async fn is_clone(table: &mut dyn Table) -> lake_engine::Result<bool> {
    let Some(table) = table.copies() else { return Ok(false) };
    Ok(!table.sources().await?.is_empty())
}

/// Records the table in each table of which it is a shallow clone. Returns a notice for each where that failed.
pub(crate) async fn protect_sources(table: &mut dyn Table) -> lake_engine::Result<Vec<Notice>> {
    let Some(table) = table.copies() else { return Ok(Vec::new()) };
    let mut notices = Vec::new();
    for source in table.sources().await? {
        notices.extend(table.protect_source(&source).await.err().map(Notice::clone_unprotected));
    }
    Ok(notices)
}

impl Retention {
    /// Protects a clone as soon as it is registered, since the next sweep may reach its source first. If this fails, that
    /// sweep tries again and reports it.
    pub(crate) async fn protect_new_clone(&self, uri: &str) {
        let protect = async { protect_sources(self.engine.open(&Location::new(uri), None).await?.as_mut()).await };
        for problem in protect.await.unwrap_or_else(|error| vec![Notice::clone_unprotected(error)]) {
            tracing::warn!(uri, %problem);
        }
    }
}
