//! Detects that a run on this machine has died, without waiting for its leases to lapse.
//!
//! Each run locks a file for as long as it lives. The system drops the lock however the process ends, and unlike a
//! process id it is neither reused nor private to a container.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Liveness {
    directory: PathBuf,
}

impl Liveness {
    pub(crate) fn beside(catalog: &Path) -> Self {
        Self { directory: catalog.with_added_extension("runs") }
    }

    fn path(&self, run: i64) -> PathBuf {
        self.directory.join(format!("{run}.lock"))
    }

    /// The run counts as alive until the file is dropped.
    pub(crate) fn lock(&self, run: i64) -> Result<File> {
        let path = self.path(run);
        let locked = fs::create_dir_all(&self.directory).and_then(|()| File::create(&path)).and_then(|file| {
            file.lock()?;
            Ok(file)
        });
        locked.map_err(|error| Error::io(&path, &error))
    }

    /// `None` if the lock file cannot be checked. The run's leases then lapse when its heartbeats stop.
    pub(crate) fn is_alive(&self, run: i64) -> Option<bool> {
        match File::open(self.path(run)).ok()?.try_lock_shared() {
            Ok(()) => Some(false),
            Err(TryLockError::WouldBlock) => Some(true),
            Err(TryLockError::Error(_)) => None,
        }
    }

    pub(crate) fn forget(&self, run: i64) {
        if let Err(error) = fs::remove_file(self.path(run)) {
            tracing::debug!(%error, run, "could not remove a lock file");
        }
    }
}
