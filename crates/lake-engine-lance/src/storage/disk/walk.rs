//! Lists a directory tree with one `stat` for each file, where `object_store` makes three.

use std::fs::{Metadata, ReadDir};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path as LocalPath;
use std::time::SystemTime;

use object_store::ObjectMeta;
use object_store::path::Path;

use crate::storage::debris::is_hidden_from_listings;

/// As `object_store` describes a file. Lance compares these ETags with its own, and stored caches have them.
pub(super) fn describe(location: Path, file: &Metadata) -> Option<ObjectMeta> {
    let (modified, size) = (file.modified().ok()?, file.len());
    let micros = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros();
    let e_tag = Some(format!("\"{:x}-{micros:x}-{size:x}\"", file.ino()));
    Some(ObjectMeta { location, last_modified: modified.into(), size, e_tag, version: None })
}

fn is_staged(name: &str) -> bool {
    is_hidden_from_listings(name) && name.matches('#').count() == 1
}

/// A listing that can go on in another thread. Its methods return `None` for anything but plain files and directories.
pub(super) struct Walk {
    /// The innermost last.
    open: Vec<ReadDir>,
    pub(super) files: Vec<ObjectMeta>,
}

impl Walk {
    pub(super) fn new(directory: &LocalPath) -> Option<Self> {
        let mut walk = Self { open: Vec::new(), files: Vec::new() };
        walk.enter(directory).map(|()| walk)
    }

    fn enter(&mut self, directory: &LocalPath) -> Option<()> {
        match directory.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            entries => self.open.push(entries.ok()?),
        }
        Some(())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.open.is_empty()
    }

    /// Reads up to `count` more entries.
    pub(super) fn advance(mut self, count: usize) -> Option<Self> {
        for _ in 0..count {
            let Some(entries) = self.open.last_mut() else { break };
            let Some(entry) = entries.next().transpose().ok()? else {
                self.open.pop();
                continue;
            };
            let path = entry.path();
            match entry.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Ok(found) if found.is_dir() => self.enter(&path)?,
                Ok(found) if found.is_file() && is_staged(path.file_name()?.to_str()?) => {}
                Ok(found) if found.is_file() => self.files.push(describe(Path::parse(path.to_str()?).ok()?, &found)?),
                _ => return None,
            }
        }
        Some(self)
    }
}
