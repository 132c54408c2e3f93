//! Takes the last files of a table away in one step, so that LanceDB never lists half of it.

use std::path::{Path as LocalPath, PathBuf};
use std::{fs, io};

use object_store::path::Path;
use tokio::task::spawn_blocking;

use super::table_store::{TableStore, VERSIONS_DIR, version_of};
use crate::failure::AttemptResult;
use crate::layout::VERSION_HINT;

/// Where a local table is between its rename and its deletion. Neither LanceDB nor lake lists it there. The name is a stored
/// format.
fn hidden_name(table: &LocalPath) -> PathBuf {
    table.with_file_name(format!(".{}.removed", table.file_name().unwrap_or_default().to_string_lossy()))
}

/// Deletes a table that has been renamed, and returns true. It has one version by then. If it has more, a writer committed just
/// before the rename, and the table goes back.
fn finish(table: &LocalPath) -> io::Result<bool> {
    let hidden = hidden_name(table);
    let manifests = hidden.join(VERSIONS_DIR).read_dir().into_iter().flatten().flatten();
    if manifests.filter_map(|file| version_of(&file.file_name().to_string_lossy())).count() > 1 {
        return fs::rename(&hidden, table).map(|()| false);
    }
    match fs::remove_dir_all(&hidden) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(true),
    }
}

impl TableStore {
    /// `files` are all that is left of a table whose only version is `serial`. Returns false if a writer has saved it.
    pub(crate) async fn remove_whole(&self, serial: u64, files: Vec<Path>) -> lance::Result<bool> {
        let Some(table) = self.directory.clone() else {
            self.delete_now(files, None).await.into_result()?;
            return Ok(!self.history_from(serial).await.is_ok_and(|history| history.newest().number > serial));
        };
        let remove = move || {
            finish(&table)?;
            fs::rename(&table, hidden_name(&table))?;
            finish(&table)
        };
        Ok(spawn_blocking(remove).await.map_err(io::Error::from)??)
    }

    /// In a bucket, a manifest or a data file shows that another table is being made, and then all stays.
    pub(crate) async fn finish_removal(&self) -> AttemptResult<()> {
        if let Some(table) = self.directory.clone() {
            let finished = spawn_blocking(move || finish(&table)).await.map_err(io::Error::from).flatten();
            return Ok(finished.map(drop).map_err(lance::Error::from)?);
        }
        let files: Vec<_> = self.list(None).await?.into_iter().map(|file| file.location).collect();
        let is_left_over = |file: &Path| {
            let path = self.relative(file);
            path == VERSION_HINT
                || ["_refs/lake/", "_indices/", "_transactions/"].iter().any(|start| path.starts_with(start))
        };
        if files.iter().all(is_left_over) {
            self.delete_all(files).await?;
        }
        Ok(())
    }
}
