use lake_engine::{Capability, HistoryEntry, Timestamp};
use serde::Serialize;

use super::TableRef;
use crate::Result;

/// Which part of a history to show.
#[derive(Clone, Copy, Debug)]
pub struct HistoryPage {
    /// Only the versions below this one.
    pub before: Option<u64>,
    /// The most lines.
    pub limit: usize,
    /// Whether a run of small appends is one line.
    pub folds: bool,
}

/// One version, or a run of small appends.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HistoryLine {
    /// The newest version of the line, which the other fields describe.
    pub version: u64,
    /// Its oldest.
    pub first_version: u64,
    /// When it was committed.
    pub time: Timestamp,
    /// Such as `append` or `delete`.
    pub operation: String,
    /// `lake`, or the library that committed it.
    pub writer: String,
    /// The run of lake that committed it, if one did.
    pub run: Option<String>,
    /// Its live rows, unless it cannot be read.
    pub rows: Option<u64>,
    /// How many more those are than before the line, unless that version is gone.
    pub rows_change: Option<i64>,
    /// Its tags.
    pub tags: Vec<String>,
}

/// What [`TableRef::history`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HistoryReport {
    /// The table's name.
    pub table: String,
    /// Where it is.
    pub uri: String,
    /// Newest first.
    pub versions: Vec<HistoryLine>,
    /// If there are older versions, the `before` of the next page.
    pub next: Option<u64>,
}

impl From<HistoryEntry> for HistoryLine {
    fn from(entry: HistoryEntry) -> Self {
        let HistoryEntry { serial, first_serial, at, operation, writer, run_id, rows, rows_change, tags, .. } = entry;
        Self {
            version: serial,
            first_version: first_serial,
            time: at,
            operation,
            writer,
            run: run_id,
            rows,
            rows_change,
            tags,
        }
    }
}

impl TableRef {
    /// One page of the table's versions.
    pub async fn history(&self, page: HistoryPage) -> Result<HistoryReport> {
        let mut table = self.open().await?;
        let table = table.recovery().ok_or(Capability::Recovery)?;
        let mut entries =
            table.history(page.before.unwrap_or(u64::MAX), page.limit.saturating_add(1), page.folds).await?;
        let has_more = entries.len() > page.limit;
        entries.truncate(page.limit);
        Ok(HistoryReport {
            table: self.name.clone(),
            uri: self.location.to_string(),
            next: entries.last().filter(|_| has_more).map(|last| last.first_serial),
            versions: entries.into_iter().map(Into::into).collect(),
        })
    }
}
