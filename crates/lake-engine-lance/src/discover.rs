//! Turns what people type into locations, and finds the tables in a directory.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use lake_engine::{Discovered, Error, Location, Result};
use url::Url;
use walkdir::WalkDir;

use crate::root::{VERSIONS_DIR, version_of};

pub(crate) async fn locate(uri: &str) -> Result<Location> {
    let path = path_of(uri)?;
    let canonical = tokio::fs::canonicalize(&path).await.map_err(|error| io_error(&path, error))?;
    location_of(&canonical)
}

fn path_of(uri: &str) -> Result<PathBuf> {
    let refuse = |uri: &str, reason: &str| Error::BadUri { uri: uri.to_owned(), reason: reason.to_owned() };
    if uri.is_empty() {
        return Err(refuse(uri, "it is empty"));
    }
    if uri.starts_with("file:") {
        let url = Url::parse(uri).ok().filter(|url| url.query().is_none() && url.fragment().is_none());
        let path = url.and_then(|url| url.to_file_path().ok());
        return path.ok_or_else(|| refuse(uri, "a file URI is file:///absolute/path, with no host, `?` or `#`"));
    }
    match uri.split_once("://") {
        // What follows the scheme may hold credentials.
        Some((scheme, _)) if !scheme.contains('/') => {
            Err(refuse(&format!("{scheme}://…"), "only local paths and file:// URIs are supported"))
        }
        _ => Ok(match uri.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => uri.into(),
        }),
    }
}

fn location_of(canonical: &Path) -> Result<Location> {
    let refuse = || Error::BadUri { uri: canonical.display().to_string(), reason: "it is not valid UTF-8".into() };
    canonical.to_str().map(Location::new).ok_or_else(refuse)
}

pub(crate) fn io_error(path: &Path, error: io::Error) -> Error {
    let location = path.display().to_string();
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Error::NotFound { location },
        _ => Error::Storage { location, source: error.into() },
    }
}

pub(crate) async fn tables_under(root: &Location) -> Result<Vec<Discovered>> {
    let path = PathBuf::from(root.as_str());
    let walked = tokio::task::spawn_blocking(move || walk(&path)).await;
    walked.map_err(|error| Error::Storage { location: root.to_string(), source: error.into() })?
}

/// A link to a table counts as the table. A link to any other directory is not followed: it could lead anywhere.
fn walk(root: &Path) -> Result<Vec<Discovered>> {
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
        let name = entry.file_name().to_string_lossy();
        // `__manifest` is the table in which LanceDB lists its namespaces.
        let hidden = entry.depth() > 0 && (name.starts_with('.') || name == "__manifest" || name == "lost+found");
        let table = !hidden && !entry.file_type().is_file() && is_table(entry.path())?;
        if table {
            let canonical = match entry.path_is_symlink() {
                true => entry.path().canonicalize().map_err(|error| io_error(entry.path(), error))?,
                false => entry.path().to_owned(),
            };
            let levels = entry.path().iter().skip(root.iter().count().saturating_sub((entry.depth() == 0).into()));
            let name = levels.map(|level| level.to_string_lossy()).collect::<Vec<_>>().join("/");
            found.push(Discovered::new(name.strip_suffix(".lance").unwrap_or(&name), location_of(&canonical)?));
        }
        if (hidden || table) && entry.file_type().is_dir() {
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
