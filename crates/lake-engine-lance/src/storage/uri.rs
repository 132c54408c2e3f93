//! Parses the paths and URIs that users type into locations, and splits locations into their parts.

use std::io::{self, ErrorKind};
use std::path::{Path as LocalPath, PathBuf};

use lake_engine::{Error, Location, Result};
use object_store::path::Path;
use url::Url;

const RECORDS_KEY: &str = "ddbTableName";
/// Each scheme, the cargo feature that it needs, and whether that feature is enabled.
const SCHEMES: [(&str, &str, bool); 4] = [
    ("s3", "", true),
    ("s3+ddb", "", true),
    ("gs", "gcs", cfg!(feature = "gcs")),
    ("az", "azure", cfg!(feature = "azure")),
];

/// A location in a bucket.
#[derive(Clone, Debug)]
pub(crate) struct BucketUri {
    /// The bucket's URL as Lance's stores know it, without `+ddb`, a query or a path.
    pub(crate) bucket: Url,
    pub(crate) path: Path,
    /// The DynamoDB table that records the commits of the tables at this location.
    pub(crate) records: Option<String>,
}

/// The scheme of a URI, unless the URI names a local path.
fn remote_scheme(uri: &str) -> Option<&str> {
    uri.split_once("://").map(|(scheme, _)| scheme).filter(|scheme| !scheme.contains('/') && *scheme != "file")
}

impl BucketUri {
    /// Returns `None` for a local path.
    pub(crate) fn parse(uri: &str) -> Result<Option<Self>> {
        let Some(scheme) = remote_scheme(uri) else { return Ok(None) };
        // The error shows only the scheme, because the rest may hold credentials.
        let refuse = |reason: &str| Error::BadUri { uri: format!("{scheme}://…"), reason: reason.to_owned() };
        let scheme = scheme.to_ascii_lowercase();
        match SCHEMES.iter().find(|(known, ..)| *known == scheme) {
            None => return Err(refuse("a table is at a local path, or at a file://, s3:// or s3+ddb:// URI")),
            Some((_, feature, false)) => {
                return Err(refuse(&format!("it needs a lake built with `--features {feature}`")));
            }
            Some(_) => {}
        }
        let url = Url::parse(uri).map_err(|error| refuse(&format!("it is not a valid URI ({error})")))?;
        if url.authority().contains(['@', ':']) {
            return Err(refuse(
                "it must start with a bucket's name; credentials and the endpoint go in AWS_* variables",
            ));
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
        };
        if !is_name(url.authority()) {
            return Err(refuse("a bucket's name has only letters, digits, `.`, `-` and `_`"));
        }
        if url.fragment().is_some() {
            return Err(refuse("write a `#` in its path as %23"));
        }
        let records = match (scheme == "s3+ddb", &url.query_pairs().collect::<Vec<_>>()[..]) {
            (false, []) => None,
            (true, [(key, table)]) if key == RECORDS_KEY && is_name(table) => Some(table.to_string()),
            (true, _) => return Err(refuse("it must end in ?ddbTableName=NAME, and have no other query")),
            (false, _) => return Err(refuse("only s3+ddb:// takes a query; write a `?` in a path as %3F")),
        };
        let path = Path::from_url_path(url.path()).map_err(|error| refuse(&error.to_string()))?;
        let bucket = format!("{}://{}", scheme.trim_end_matches("+ddb"), url.authority());
        let bucket = Url::parse(&bucket).map_err(|error| refuse(&error.to_string()))?;
        Ok(Some(Self { bucket, path, records }))
    }

    /// Another path in the same bucket, with the same DynamoDB table.
    pub(crate) fn at(&self, path: Path) -> Self {
        Self { path, ..self.clone() }
    }

    /// The URI to give to Lance, without `+ddb`. lake's own commit handler maintains the records.
    pub(crate) fn plain(&self) -> String {
        let mut url = self.bucket.clone();
        if let (Ok(mut segments), false) = (url.path_segments_mut(), self.path.as_ref().is_empty()) {
            segments.extend(self.path.parts());
        }
        url.into()
    }

    pub(crate) fn location(&self) -> Location {
        Location::new(match &self.records {
            None => self.plain(),
            Some(table) => format!("{}?{RECORDS_KEY}={table}", self.plain().replacen("://", "+ddb://", 1)),
        })
    }
}

/// Converts a path or a `file:` URI to a local path, and expands a leading `~/`.
pub(crate) fn local_path(uri: &str) -> Result<PathBuf> {
    let refuse = |reason: &str| Error::BadUri { uri: uri.to_owned(), reason: reason.to_owned() };
    if uri.is_empty() {
        return Err(refuse("it is empty"));
    }
    if uri.starts_with("file:") {
        let url = Url::parse(uri).ok().filter(|url| url.query().is_none() && url.fragment().is_none());
        let path = url.and_then(|url| url.to_file_path().ok());
        return path.ok_or_else(|| refuse("a file URI is file:///absolute/path, with no host, `?` or `#`"));
    }
    Ok(match uri.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => uri.into(),
    })
}

pub(crate) async fn locate_local(uri: &str) -> Result<Location> {
    let path = local_path(uri)?;
    location_of(&tokio::fs::canonicalize(&path).await.map_err(|error| io_error(&path, error))?)
}

pub(crate) fn location_of(canonical: &LocalPath) -> Result<Location> {
    let refuse = || Error::BadUri { uri: canonical.display().to_string(), reason: "it is not valid UTF-8".into() };
    canonical.to_str().map(Location::new).ok_or_else(refuse)
}

pub(crate) fn io_error(path: &LocalPath, error: io::Error) -> Error {
    let location = path.display().to_string();
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Error::NotFound { location },
        _ => Error::Storage { location, source: error.into() },
    }
}
