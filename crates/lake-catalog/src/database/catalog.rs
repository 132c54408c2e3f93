//! The open catalog and its two kinds of transaction: a [`View`] reads, and a [`Change`] writes.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use sqlx::{Any, AnyConnection, AnyPool, Transaction};

use crate::database::catalog_url::Database;
use crate::database::dialect::Dialect;
use crate::records::totals;
use crate::sweeps::liveness::Liveness;
use crate::{CatalogUrl, EnvName, Result, Timestamp, database::connect};

/// An open catalog. Clones share its connections.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// For writes that must survive a power cut. Each commit is synced to disk.
    pub(crate) changes: AnyPool,
    /// For reads and for the bookkeeping of sweeps. In SQLite a power cut may lose the last commits, which only costs
    /// some repeated work.
    pub(crate) work: AnyPool,
    pub(crate) dialect: Dialect,
    /// Set only for SQLite, where all runs are on one machine.
    pub(crate) liveness: Option<Liveness>,
}

impl Catalog {
    /// Opens the catalog, creating or migrating it if necessary. A PostgreSQL database must already exist.
    pub async fn open(url: &CatalogUrl) -> Result<Self> {
        sqlx::any::install_default_drivers();
        match &url.0 {
            Database::Sqlite { path, read_only } => connect::sqlite(&url.for_sqlx()?, path, *read_only).await,
            Database::Postgres(_) => connect::postgres(&url.for_sqlx()?).await,
        }
    }

    /// Starts a read transaction. Drop the view before asking the catalog for anything else.
    pub async fn view(&self) -> Result<View> {
        Ok(View { transaction: self.work.begin_with(self.dialect.begin_snapshot()).await? })
    }

    /// Starts a change by `actor`. Changes run one at a time, so what a change reads stays true until it ends.
    pub async fn change(&self, actor: &str, at: Timestamp) -> Result<Change> {
        let mut view = self.lock().await?;
        next_value(view.connection(), "changes").await?;
        let (catalog, actor, stale_totals, audited) =
            (self.clone(), actor.to_owned(), BTreeSet::new(), BTreeSet::new());
        Ok(Change { view, catalog, actor, at, stale_totals, audited, has_deleted_secrets: false })
    }

    /// Starts a transaction that holds SQLite's write lock, or in PostgreSQL a row lock that serves the same purpose.
    pub(crate) async fn lock(&self) -> Result<View> {
        let mut transaction = self.changes.begin().await?;
        sqlx::query("UPDATE counters SET value = value WHERE name = 'changes'").execute(&mut *transaction).await?;
        Ok(View { transaction })
    }

    /// Closes the connections. A SQLite catalog is then complete in its main file, with no write-ahead log.
    pub async fn close(&self) {
        self.changes.close().await;
        self.work.close().await;
    }
}

/// Increments a counter and returns its new value. The counter's row stays locked until the transaction ends.
pub(crate) async fn next_value(connection: &mut AnyConnection, counter: &str) -> Result<i64> {
    let sql = "UPDATE counters SET value = value + 1 WHERE name = $1 RETURNING value";
    // Fetching all rows runs the statement to its end.
    let values: Vec<i64> = sqlx::query_scalar(sql).bind(counter).fetch_all(connection).await?;
    Ok(values.into_iter().next().ok_or(sqlx::Error::RowNotFound)?)
}

/// The catalog as it was at one moment.
pub struct View {
    pub(crate) transaction: Transaction<'static, Any>,
}

impl View {
    pub(crate) fn connection(&mut self) -> &mut AnyConnection {
        &mut self.transaction
    }
}

/// Writes that commit together with their audit records, or not at all.
///
/// A change is also a [`View`], which sees the change's own writes.
pub struct Change {
    view: View,
    catalog: Catalog,
    pub(crate) actor: String,
    pub(crate) at: Timestamp,
    /// The environments whose totals must be recounted on commit.
    pub(crate) stale_totals: BTreeSet<EnvName>,
    /// The environments that it has written audit records about.
    pub(crate) audited: BTreeSet<EnvName>,
    /// Whether it has deleted a forget's hashes, which must then leave the catalog's files.
    pub(crate) has_deleted_secrets: bool,
}

impl Change {
    /// Commits the change. A change that is dropped without a commit is rolled back.
    pub async fn commit(mut self) -> Result<()> {
        for environment in &self.stale_totals {
            totals::recount(self.view.connection(), environment).await?;
        }
        self.view.transaction.commit().await?;
        if self.has_deleted_secrets {
            // SQLite has zeroed their pages, and its log has the old ones. PostgreSQL keeps old rows until a table is rewritten.
            let sql = match self.catalog.dialect {
                Dialect::Sqlite => "PRAGMA wal_checkpoint(TRUNCATE)",
                Dialect::Postgres => "VACUUM (FULL, SKIP_LOCKED) erasures",
            };
            if let Err(error) = sqlx::raw_sql(sql).execute(&self.catalog.changes).await {
                tracing::warn!(%error, "the catalog's files may keep a finished forget's hashes for a while");
            }
        }
        Ok(())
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
