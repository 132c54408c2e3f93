use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Any, AnyConnection, AnyPool, SqlSafeStr, Transaction};
use url::Url;

use crate::liveness::Liveness;
use crate::{Error, Result, Timestamp};

/// Never edit one that has been released: its checksum is in every catalog.
const MIGRATIONS: &[(i64, &str, &str)] = &[(1, "initial", include_str!("../migrations/0001_initial.sql"))];

/// Where the catalog is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogUrl {
    path: PathBuf,
    read_only: bool,
}

impl CatalogUrl {
    /// The SQLite file at `path`. Opening creates it, and its directory.
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), read_only: false }
    }

    /// The catalog's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn for_sqlx(&self) -> Result<String> {
        let path = std::path::absolute(&self.path).map_err(|error| Error::io(&self.path, &error))?;
        let invalid = |()| Error::Invalid { message: format!("{} cannot hold a catalog", path.display()) };
        let url = Url::from_file_path(&path).map_err(invalid)?;
        Ok(format!("sqlite://{}?mode={}", url.path(), if self.read_only { "ro" } else { "rwc" }))
    }
}

/// Parses `sqlite://PATH`, or `sqlite://PATH?mode=ro`. An error never repeats the URL, which may hold a password.
impl FromStr for CatalogUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let invalid = || Error::Invalid { message: "a catalog URL is sqlite://PATH or sqlite://PATH?mode=ro".into() };
        let (file, query) = url.split_once('?').unwrap_or((url, ""));
        let path = file.strip_prefix("sqlite:").ok_or_else(invalid)?.trim_start_matches('/');
        if ["", ":memory:"].contains(&path) || !["", "mode=ro", "mode=rwc"].contains(&query) {
            return Err(invalid());
        }
        let options = SqliteConnectOptions::from_str(file).map_err(|_| invalid())?;
        Ok(Self { path: options.get_filename().to_owned(), read_only: query == "mode=ro" })
    }
}

/// An open catalog. Clones share its connections.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Syncs each commit.
    changes: AnyPool,
    /// For reads and a sweep's books. A power cut may lose its last commits, which costs a sweep some repeated work.
    pub(crate) work: AnyPool,
    pub(crate) liveness: Liveness,
}

impl Catalog {
    /// Opens the catalog, and creates or migrates it if it needs that.
    pub async fn open(url: &CatalogUrl) -> Result<Self> {
        sqlx::any::install_default_drivers();
        if let Some(directory) = url.path.parent().filter(|_| !url.read_only) {
            std::fs::create_dir_all(directory).map_err(|error| Error::io(directory, &error))?;
        }
        // SQLite has one writer, and waiting for a connection is faster than polling for its lock.
        let pool = || AnyPoolOptions::new().max_connections(1).test_before_acquire(false);
        let work = pool().after_connect(|connection, _| {
            Box::pin(async move {
                // The pool would hide an error here behind a timeout. The first query meets it again.
                let _ = sqlx::raw_sql("PRAGMA synchronous = NORMAL").execute(connection).await;
                Ok(())
            })
        });
        let catalog = Self {
            changes: pool().connect_lazy(&url.for_sqlx()?)?,
            work: work.connect_lazy(&url.for_sqlx()?)?,
            liveness: Liveness::beside(&url.path),
        };
        // Of several programs that create the catalog at once, one wins and the others find it made.
        let started = Instant::now();
        (|| catalog.migrate(url))
            .retry(ConstantBuilder::new().with_delay(Duration::from_millis(25)).without_max_times())
            .when(|error| matches!(error, Error::Locked | Error::Storage { .. }) && started.elapsed().as_secs() < 1)
            .await?;
        Ok(catalog)
    }

    async fn migrate(&self, url: &CatalogUrl) -> Result<()> {
        if !url.read_only {
            sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&self.work).await?;
        }
        let migration = |&(version, name, sql): &(i64, &'static str, &'static str)| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        Ok(Migrator::with_migrations(MIGRATIONS.iter().map(migration).collect()).run(&self.work).await?)
    }

    /// Starts reading. Drop the view before asking the catalog for anything else.
    pub async fn view(&self) -> Result<View> {
        Ok(View { transaction: self.work.begin().await? })
    }

    /// Starts a change by `actor`. Changes run one at a time, so what a change reads stays true until it ends.
    pub async fn change(&self, actor: &str, at: Timestamp) -> Result<Change> {
        let mut view = View { transaction: self.changes.begin().await? };
        // Writing first takes SQLite's one lock, or in PostgreSQL this row's.
        next(view.connection(), "changes").await?;
        Ok(Change { view, actor: actor.to_owned(), at })
    }

    /// Closes the connections, which leaves the whole catalog in its one file.
    pub async fn close(&self) {
        self.changes.close().await;
        self.work.close().await;
    }
}

pub(crate) async fn next(connection: &mut AnyConnection, counter: &str) -> Result<i64> {
    let sql = "UPDATE counters SET value = value + 1 WHERE name = $1 RETURNING value";
    // Fetching all rows runs the statement to its end.
    let values: Vec<i64> = sqlx::query_scalar(sql).bind(counter).fetch_all(connection).await?;
    Ok(values.into_iter().next().ok_or(sqlx::Error::RowNotFound)?)
}

/// The catalog as it was at one moment.
pub struct View {
    transaction: Transaction<'static, Any>,
}

impl View {
    pub(crate) fn connection(&mut self) -> &mut AnyConnection {
        &mut self.transaction
    }
}

/// Writes that commit together with their audit records, or not at all. It reads as a [`View`] of its own writes.
pub struct Change {
    view: View,
    pub(crate) actor: String,
    pub(crate) at: Timestamp,
}

impl Change {
    /// Makes the change. Dropping it instead undoes it.
    pub async fn commit(self) -> Result<()> {
        Ok(self.view.transaction.commit().await?)
    }
}

impl Deref for Change {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl DerefMut for Change {
    fn deref_mut(&mut self) -> &mut View {
        &mut self.view
    }
}
