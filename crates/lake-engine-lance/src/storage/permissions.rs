//! Gives the files that lake creates the table's owner, group and mode.
//!
//! Otherwise a sweep by root, or under a strict umask, would lock the application out of its own table. All of this is
//! best effort: only root may change a file's owner, and some file systems have none.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use walkdir::WalkDir;

/// The permissions of one local table. They are read when first needed, which is before lake's first commit.
#[derive(Debug)]
pub(crate) struct Permissions {
    table: PathBuf,
    template: OnceLock<Option<Template>>,
}

impl Permissions {
    pub(crate) fn of(table: PathBuf) -> Self {
        Self { table, template: OnceLock::new() }
    }

    /// Applies the permissions to `path` and to everything under it. `path` must be something that lake created.
    pub(crate) fn apply(&self, path: &Path) {
        self.apply_where(path, |_, _| true);
    }

    /// Applies the permissions to whatever root owns under `path`, unless root owns the table too.
    pub(crate) fn apply_where_root_owns(&self, path: &Path) {
        self.apply_where(path, Template::is_left_by_root);
    }

    fn apply_where(&self, path: &Path, is_wanted: fn(&Template, &Path) -> bool) {
        let Some(template) = self.template.get_or_init(|| Template::of(&self.table)) else { return };
        for entry in WalkDir::new(path)
            .follow_root_links(false)
            .into_iter()
            .flatten()
            .filter(|entry| is_wanted(template, entry.path()))
        {
            if let Err(error) = template.apply(entry.path()) {
                tracing::debug!(%error, path = %entry.path().display(), "could not set the table's permissions");
            }
        }
    }

    /// Creates `directory` and its missing parents, up to but not including `top`. Those that exist are left as they are.
    pub(crate) fn create_directory(&self, directory: &Path, top: Option<&Path>) -> io::Result<()> {
        let missing: Vec<_> =
            directory.ancestors().take_while(|level| Some(*level) != top && !level.exists()).collect();
        for level in missing.into_iter().rev() {
            match std::fs::create_dir(level) {
                Ok(()) => self.apply(level),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(io::Error::new(error.kind(), format!("{}: {error}", level.display()))),
            }
        }
        Ok(())
    }
}

#[cfg(unix)]
use unix::Template;

#[cfg(unix)]
mod unix {
    use std::fs::{self, File};
    use std::io;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    use std::path::Path;

    use rustix::fs::{Mode, OFlags};

    use crate::storage::table_store::{VERSIONS_DIR, version_of};

    /// How many manifests are looked at for one that the table's owner wrote.
    const MANIFESTS_TRIED: usize = 16;

    #[derive(Debug)]
    pub(super) struct Template {
        owner: u32,
        group: u32,
        directory_mode: u32,
        file_mode: u32,
    }

    impl Template {
        pub(super) fn of(table: &Path) -> Option<Self> {
            let directory = table.metadata().ok()?;
            let entries = table.join(VERSIONS_DIR).read_dir().ok()?.flatten();
            let manifests = entries.filter(|entry| version_of(&entry.file_name().to_string_lossy()).is_some());
            let mut files = manifests.take(MANIFESTS_TRIED).filter_map(|entry| entry.metadata().ok());
            let file_mode =
                files.find(|file| file.uid() == directory.uid()).map_or(directory.mode(), |file| file.mode());
            let (owner, group) = (directory.uid(), directory.gid());
            Some(Self { owner, group, directory_mode: directory.mode() & 0o7777, file_mode: file_mode & 0o666 })
        }

        pub(super) fn is_left_by_root(&self, path: &Path) -> bool {
            self.owner != 0 && path.symlink_metadata().is_ok_and(|found| found.uid() == 0)
        }

        pub(super) fn apply(&self, path: &Path) -> io::Result<()> {
            let found = path.symlink_metadata()?;
            let mode = if found.is_dir() { self.directory_mode } else { self.file_mode };
            if (found.uid(), found.gid(), found.mode() & 0o7777) == (self.owner, self.group, mode) {
                return Ok(());
            }
            // The table's owner can replace any path with a link, and root must not follow it to a file of its own.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
            let owned = fchown(&file, Some(self.owner), Some(self.group));
            let owned = owned.or_else(|_| fchown(&file, None, Some(self.group)));
            file.set_permissions(fs::Permissions::from_mode(mode)).and(owned)
        }
    }
}

/// On Windows a new file inherits the permissions of its directory.
#[cfg(not(unix))]
#[derive(Debug)]
struct Template;

#[cfg(not(unix))]
impl Template {
    fn of(_: &Path) -> Option<Self> {
        None
    }

    fn is_left_by_root(&self, _: &Path) -> bool {
        false
    }

    fn apply(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}
