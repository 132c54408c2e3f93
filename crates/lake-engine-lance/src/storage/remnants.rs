//! Removes the directories that Lance has made again for a table that was dropped in the middle of one of lake's steps.
//!
//! Lance creates a file's parent directories before it writes the file, and LanceDB lists any `NAME.lance` directory as a
//! table.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use super::table_store::{TableStore, VERSIONS_DIR};

const WRITTEN_BY_STEPS: [&str; 5] = ["data", "_blobs", "_deletions", "_indices", "_transactions"];
/// A file's time comes from a clock that lags by a tick.
const CLOCK_TICK: Duration = Duration::from_millis(20);

impl TableStore {
    /// For a step that still found the table at `started`, once it has discarded the files that it knows to be its own.
    pub(crate) async fn remove_remnants(&self, started: SystemTime) {
        if let Some(table) = self.directory.clone() {
            drop(self.briefly(move || remove(&table, started - CLOCK_TICK)).await);
        }
    }
}

/// Only an empty directory can be removed, so the files of a table that is being made again keep theirs.
fn remove(table: &Path, since: SystemTime) {
    if table.join(VERSIONS_DIR).try_exists().unwrap_or(true) {
        return;
    }
    // Lance does not say where a build that failed has written. No new table has an index before its first version.
    for index in table.join("_indices").read_dir().into_iter().flatten().flatten() {
        if index.metadata().and_then(|found| found.modified()).is_ok_and(|modified| modified >= since) {
            drop(fs::remove_dir_all(index.path()));
        }
    }
    let entries = WRITTEN_BY_STEPS.iter().flat_map(|name| WalkDir::new(table.join(name)).contents_first(true));
    let directories = entries.flatten().filter(|entry| entry.file_type().is_dir());
    if directories.filter(|directory| fs::remove_dir(directory.path()).is_ok()).count() > 0 {
        drop(fs::remove_dir(table));
    }
}
