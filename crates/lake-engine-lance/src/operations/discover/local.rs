//! Finds the tables under a local directory.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use lake_engine::{Discovered, Error, Location, Result};
use walkdir::WalkDir;

use super::{TABLE_DIRS, Wanted, is_hidden, table_name};
use crate::layout::DEREGISTERED;
use crate::storage::table_store::{VERSIONS_DIR, version_of};
use crate::storage::uri::{io_error, location_of};

pub(crate) async fn tables_under(root: &Location, known: HashSet<String>, wanted: Wanted) -> Result<Vec<Discovered>> {
    let path = PathBuf::from(root.as_str());
    let walked = tokio::task::spawn_blocking(move || walk(&path, &known, wanted)).await;
    walked.map_err(|error| Error::Storage { location: root.to_string(), source: error.into() })?
}

/// A symbolic link to a table counts as that table. A link to any other directory is not followed, because it could
/// lead anywhere.
fn walk(root: &Path, known: &HashSet<String>, wanted: Wanted) -> Result<Vec<Discovered>> {
    let mut found = Vec::new();
    let real_root = root.canonicalize().map_err(|error| io_error(root, error))?;
    let root = real_root.as_path();
    let mut entries = WalkDir::new(root).into_iter();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) if error.depth() > 0 && error.io_error().is_some_and(|io| io.kind() == ErrorKind::NotFound) => {
                continue;
            }
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                return Err(io_error(&path, error.into()));
            }
        };
        let is_known = |path: &Path| path.to_str().is_some_and(|path| known.contains(path));
        let passed_over =
            is_known(entry.path()) || entry.depth() > 0 && is_hidden(&entry.file_name().to_string_lossy());
        let table = !passed_over && !entry.file_type().is_file() && is_table(entry.path())?;
        let is_remnant = || {
            let has_a_part = || TABLE_DIRS.iter().any(|name| entry.path().join(name).is_dir());
            !passed_over && !table && entry.path().extension() == Some("lance".as_ref()) && has_a_part()
        };
        let is_wanted = if wanted == Wanted::Tables { table } else { is_remnant() };
        if is_wanted && !entry.path().join(DEREGISTERED).exists() {
            let canonical = match entry.path_is_symlink() {
                true => entry.path().canonicalize().map_err(|error| io_error(entry.path(), error))?,
                false => entry.path().to_owned(),
            };
            let levels = entry.path().iter().skip(root.iter().count().saturating_sub((entry.depth() == 0).into()));
            let name = levels.map(|level| level.to_string_lossy()).collect::<Vec<_>>().join("/");
            if !is_known(&canonical) {
                found.push(Discovered::new(table_name(&name), location_of(&canonical)?));
            }
        }
        if (passed_over || table) && entry.file_type().is_dir() {
            entries.skip_current_dir();
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

fn is_table(directory: &Path) -> Result<bool> {
    match directory.join(VERSIONS_DIR).read_dir() {
        Ok(entries) => Ok(entries.flatten().any(|entry| version_of(&entry.file_name().to_string_lossy()).is_some())),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(false),
        Err(error) => Err(io_error(directory, error)),
    }
}
