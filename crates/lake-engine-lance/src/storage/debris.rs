//! What a writer that dies leaves on a local disk, and Lance's cleanup never removes: half-written files and empty index
//! directories.

use std::io::{self, ErrorKind};
use std::path::Path;

use lake_engine::Timestamp;
use tokio::task::spawn_blocking;
use uuid::Uuid;
use walkdir::{DirEntry, WalkDir};

use super::table_store::TableStore;

const LANCE_DIRS: [&str; 6] = ["data", "_blobs", "_deletions", "_indices", "_transactions", "_versions"];

#[derive(Clone, Debug)]
pub(crate) struct Debris {
    /// Relative to the table's directory.
    pub(crate) path: String,
    pub(crate) bytes: u64,
    pub(crate) modified: Timestamp,
}

/// Whether `path` is in a directory under `_indices` that Lance did not create. Lance names its own by a UUID.
pub(crate) fn is_foreign_index(path: &str) -> bool {
    let name = path.strip_prefix("_indices/").and_then(|rest| rest.split('/').next());
    name.is_some_and(|name| Uuid::try_parse(name).is_err())
}

/// Whether Lance would have given a file this path, or was writing it under a temporary name. Anything else in a table's
/// directory belongs to somebody else, although Lance's own cleanup takes some of it for orphans.
pub(crate) fn is_written_by_lance(path: &str) -> bool {
    let path = path.rsplit_once('#').filter(|_| is_hidden_from_listings(path)).map_or(path, |(path, _)| path);
    let has_ending = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
    let is_hex =
        |text: &str| text.len() >= 32 && text.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '-');
    match path.split('/').collect::<Vec<_>>()[..] {
        ["_indices", ..] => !is_foreign_index(path),
        ["_blobs", ..] => true,
        [_, name] if name.starts_with(".tmp") => true,
        ["data", _] => has_ending(&[".lance"]),
        // A data file's blobs are in a directory of its name, and are numbered in binary.
        ["data", directory, name] => {
            name.strip_suffix(".blob").is_some_and(is_hex) || is_temporary(name) && is_hex(directory)
        }
        ["_deletions", _] => has_ending(&[".arrow", ".bin"]),
        ["_transactions", _] => has_ending(&[".txn"]),
        ["_versions", name] => name.contains(".manifest") || name.ends_with("_hint.json"),
        _ => false,
    }
}

/// `object_store` writes a file as `NAME#1` and then renames it. Its listings hide such names.
pub(crate) fn is_hidden_from_listings(path: &str) -> bool {
    path.rsplit_once('#')
        .is_some_and(|(_, number)| !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Lance's own local writer uses `.tmp` and six random characters.
fn is_temporary(name: &str) -> bool {
    name.strip_prefix(".tmp")
        .is_some_and(|rest| rest.len() == 6 && rest.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

fn describe(table: &Path, entry: &DirEntry) -> Option<Debris> {
    let name = entry.file_name().to_str()?;
    let is_debris = match entry.file_type().is_dir() {
        true => {
            entry.path().parent() == Some(&table.join("_indices")) && entry.path().read_dir().ok()?.next().is_none()
        }
        false => is_hidden_from_listings(name) || is_temporary(name),
    };
    let found = is_debris.then(|| entry.metadata().ok())??;
    let path = entry.path().strip_prefix(table).ok()?.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    let bytes = if found.is_dir() { 0 } else { found.len() };
    Some(Debris { path, bytes, modified: found.modified().ok()?.into() })
        .filter(|debris| is_written_by_lance(&debris.path))
}

fn remove(table: &Path, debris: &Debris) -> io::Result<()> {
    let path = table.join(&debris.path);
    match if path.is_dir() { std::fs::remove_dir(&path) } else { std::fs::remove_file(&path) } {
        // Another cleanup got there first, or a writer has started to use the directory after all.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => {}
        Err(error) => return Err(io::Error::new(error.kind(), format!("could not delete {}: {error}", debris.path))),
        Ok(()) => {}
    }
    if let Some(own_directory) = path.parent().filter(|parent| parent.parent() != Some(table)) {
        drop(std::fs::remove_dir(own_directory));
    }
    Ok(())
}

impl TableStore {
    /// A bucket has none.
    pub(crate) async fn list_debris(&self) -> lance::Result<Vec<Debris>> {
        let Some(table) = self.directory.clone() else { return Ok(Vec::new()) };
        let walk = move || {
            let entries = LANCE_DIRS.iter().flat_map(|directory| WalkDir::new(table.join(directory)).min_depth(1));
            entries.filter_map(|entry| describe(&table, &entry.ok()?)).collect()
        };
        Ok(spawn_blocking(walk).await.map_err(io::Error::other)?)
    }

    pub(crate) async fn delete_debris(&self, debris: Vec<Debris>) -> lance::Result<()> {
        let Some(table) = self.directory.clone() else { return Ok(()) };
        let all = move || debris.iter().try_for_each(|debris| remove(&table, debris));
        Ok(spawn_blocking(all).await.map_err(io::Error::other)??)
    }
}
