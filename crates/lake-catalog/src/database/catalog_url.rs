//! Where the catalog is. A URL may hold a password, so no error or display repeats one.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use url::Url;

use crate::{Error, Result};

/// Other parameters are refused: sqlx would log them with their values, and would ignore a misspelt `sslmode`.
const POSTGRES_PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// Where the catalog is. It displays without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct CatalogUrl(pub(crate) Database);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Database {
    Sqlite { path: PathBuf, read_only: bool },
    Postgres(Url),
}

impl CatalogUrl {
    /// The SQLite file at `path`. Opening creates it, and its directory.
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        Self(Database::Sqlite { path: path.into(), read_only: false })
    }

    /// The SQLite file, or `None` for a catalog in PostgreSQL.
    pub fn path(&self) -> Option<&Path> {
        match &self.0 {
            Database::Sqlite { path, .. } => Some(path),
            Database::Postgres(_) => None,
        }
    }

    pub(crate) fn for_sqlx(&self) -> Result<String> {
        match &self.0 {
            Database::Postgres(url) => Ok(url.to_string()),
            Database::Sqlite { path, read_only } => {
                let path = std::path::absolute(path).map_err(|error| Error::io(path, &error))?;
                let url = Url::from_file_path(&path)
                    .map_err(|()| invalid(&format!("{} cannot hold a catalog", path.display())))?;
                Ok(format!("sqlite://{}?mode={}", url.path(), if *read_only { "ro" } else { "rwc" }))
            }
        }
    }
}

fn invalid(message: &str) -> Error {
    Error::Invalid { message: message.to_owned() }
}

/// Parses `sqlite://PATH`, `sqlite://PATH?mode=ro` or `postgres://USER:PASSWORD@HOST/DATABASE?sslmode=…`.
impl FromStr for CatalogUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some(("sqlite", _)) => sqlite(url),
            Some(("postgres" | "postgresql", _)) => postgres(url),
            _ => Err(invalid("a catalog URL must start with postgres:// or sqlite://")),
        }
    }
}

fn sqlite(url: &str) -> Result<CatalogUrl> {
    let refuse = || invalid("a SQLite URL must be sqlite://PATH or sqlite://PATH?mode=ro");
    let (file, query) = url.split_once('?').unwrap_or((url, ""));
    let path = file.trim_start_matches("sqlite:").trim_start_matches('/');
    if ["", ":memory:"].contains(&path) || !["", "mode=ro", "mode=rwc"].contains(&query) {
        return Err(refuse());
    }
    let options = SqliteConnectOptions::from_str(file).map_err(|_| refuse())?;
    Ok(CatalogUrl(Database::Sqlite { path: options.get_filename().to_owned(), read_only: query == "mode=ro" }))
}

fn postgres(text: &str) -> Result<CatalogUrl> {
    // An unescaped `/` or `#` would put the rest of a password into a part of the URL that is displayed.
    let url = Url::parse(text).ok();
    let url = url.filter(|url| url.has_authority() && !url.path().contains('@') && url.fragment().is_none());
    let url = url.ok_or_else(|| {
        invalid(
            "a PostgreSQL URL must be postgres://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded",
        )
    })?;
    if !url.query_pairs().all(|(key, _)| POSTGRES_PARAMETERS.contains(&&*key)) {
        return Err(invalid(&format!(
            "a PostgreSQL URL takes only these parameters: {}",
            POSTGRES_PARAMETERS.join(", ")
        )));
    }
    PgConnectOptions::from_str(text).map_err(|_| {
        invalid("the port must be a number, and sslmode one of disable, allow, prefer, require, verify-ca, verify-full")
    })?;
    Ok(CatalogUrl(Database::Postgres(url)))
}

impl fmt::Display for CatalogUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Database::Sqlite { path, .. } => path.display().fmt(f),
            Database::Postgres(url) => {
                write!(f, "postgres://{}", &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
        }
    }
}

impl fmt::Debug for CatalogUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CatalogUrl({self})")
    }
}
