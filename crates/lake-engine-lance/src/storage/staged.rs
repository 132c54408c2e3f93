//! Writes a local file in two steps: under a hidden name, and then under its own. It creates no directory.
//!
//! The hidden file goes wherever its directory goes. So if the table is dropped or replaced after the first step, the
//! second fails, and no other table gets the file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::fsync;
use super::table_store::TableStore;

/// A complete file that does not have its name yet. Dropping it removes the hidden name.
#[derive(Debug)]
pub(crate) struct StagedFile {
    hidden: PathBuf,
    target: PathBuf,
}

impl StagedFile {
    pub(crate) fn target(&self) -> &Path {
        &self.target
    }

    /// Gives the file its name, or fails with `AlreadyExists`. It takes microseconds, so it may block.
    pub(crate) fn create(&self) -> io::Result<()> {
        fs::hard_link(&self.hidden, &self.target)
    }

    /// Gives the file its name, in place of any file that has it.
    pub(crate) fn replace(&self) -> io::Result<()> {
        fs::rename(&self.hidden, &self.target)
    }

    /// Makes the file's new name survive a power cut.
    pub(crate) async fn sync_name(self) -> io::Result<()> {
        let directory = self.target.parent().map(Path::to_owned);
        drop(self);
        fsync::sync_all(directory.into_iter().collect()).await
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.hidden));
    }
}

/// Whether a file's content must survive a power cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    Synced,
    Unsynced,
}

impl TableStore {
    /// Writes the content of the file `target`, with the table's permissions.
    pub(crate) async fn stage(
        &self,
        target: PathBuf,
        content: impl AsRef<[u8]> + Send + 'static,
        durability: Durability,
    ) -> io::Result<StagedFile> {
        // Every release of Lance leaves a name that ends in `#` and digits out of its listings.
        let mut hidden = target.clone().into_os_string();
        hidden.push(format!("#{}", Uuid::new_v4().as_u64_pair().1));
        let permissions = self.permissions.clone();
        let write = move || {
            let mut file = File::create_new(&hidden)?;
            let staged = StagedFile { hidden: hidden.into(), target };
            file.write_all(content.as_ref())?;
            permissions.iter().for_each(|permissions| permissions.apply(&staged.hidden));
            if durability == Durability::Synced {
                file.sync_all()?;
            }
            Ok(staged)
        };
        if durability == Durability::Synced { spawn_blocking(write).await? } else { self.briefly(write).await? }
    }
}
