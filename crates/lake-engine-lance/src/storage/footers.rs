//! Checks that Lance files end as complete ones do. A power cut can leave a file of the right size that is all zeros.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use lance_file::format::MAGIC;
use object_store::ObjectStoreExt;
use tokio::task::spawn_blocking;

use super::table_store::TableStore;

const READS_AT_ONCE: usize = 32;
/// Local files are read in batches of this many, since a hop to another thread costs more than one read.
const BATCH: usize = 512;

/// A file that has gone meanwhile has none.
fn has_footer(path: &Path) -> io::Result<bool> {
    let read = || {
        let (mut file, mut end) = (File::open(path)?, [0; MAGIC.len()]);
        file.seek(SeekFrom::End(-(end.len() as i64)))?;
        file.read_exact(&mut end).map(|()| end == *MAGIC)
    };
    read().or_else(|error: io::Error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidInput => Ok(false),
        kind => Err(io::Error::new(kind, format!("{}: {error}", path.display()))),
    })
}

pub(crate) fn should_have_footer(path: &str) -> bool {
    path.ends_with(".lance") || path.ends_with(".idx")
}

impl TableStore {
    /// Those of the `files`, each with its size, that lack their footer. The size of a local file is not used.
    pub(crate) async fn without_footer(&self, files: &[(String, u64)]) -> lance::Result<Vec<String>> {
        let checks: Vec<_> = match &self.directory {
            Some(directory) => {
                let check = |batch: &[(String, u64)]| {
                    let paths: Vec<PathBuf> = batch.iter().map(|(path, _)| directory.join(path)).collect();
                    async {
                        let all = move || paths.iter().map(|path| has_footer(path)).collect::<io::Result<Vec<_>>>();
                        spawn_blocking(all).await?
                    }
                };
                let batches: Vec<_> = files.chunks(BATCH).map(check).collect();
                stream::iter(batches).buffered(READS_AT_ONCE).try_concat().await?
            }
            None => {
                let reads: Vec<_> = files.iter().map(|(path, size)| self.object_has_footer(path, *size)).collect();
                stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?
            }
        };
        Ok(files.iter().zip(checks).filter(|(_, has_footer)| !has_footer).map(|((path, _), _)| path.clone()).collect())
    }

    async fn object_has_footer(&self, path: &str, size: u64) -> object_store::Result<bool> {
        let Some(start) = size.checked_sub(MAGIC.len() as u64) else { return Ok(false) };
        match self.objects.get_range(&self.path_of(path)?, start..size).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            end => Ok(end? == MAGIC[..]),
        }
    }
}
