//! Opens the connections of each kind of database.

use std::path::Path;
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, Connection};

use crate::database::dialect::Dialect;
use crate::sweeps::liveness::Liveness;
use crate::{Catalog, Error, Result, database::schema};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const POSTGRES_CONNECTIONS: u32 = 4;
/// A worker that stalls inside a transaction must not hold up the others for longer than its lease lasts.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '20s'; SET lock_timeout = '30s';
                                SET default_transaction_isolation = 'read committed'";

/// Runs `setup` on each new connection.
fn pool(connections: u32, setup: &'static str) -> AnyPoolOptions {
    AnyPoolOptions::new().max_connections(connections).after_connect(move |connection, _| {
        Box::pin(async move {
            // The pool would hide an error here behind a timeout. The first query will report it.
            let _ = sqlx::raw_sql(setup).execute(connection).await;
            Ok(())
        })
    })
}

pub(crate) async fn sqlite(url: &str, path: &Path, read_only: bool) -> Result<Catalog> {
    if let Some(directory) = path.parent().filter(|_| !read_only) {
        std::fs::create_dir_all(directory).map_err(|error| Error::io(directory, &error))?;
    }
    // SQLite has one writer, and waiting for a connection is faster than polling for its lock.
    let pool = |setup| pool(1, setup).test_before_acquire(false).connect_lazy(url);
    // On macOS a plain sync does not flush the disk's cache. Other systems ignore `fullfsync`.
    let catalog = Catalog {
        changes: pool("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")?,
        work: pool("PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")?,
        dialect: Dialect::Sqlite,
        liveness: Some(Liveness::beside(path)),
    };
    let prepare = || async {
        let mut connection = catalog.work.acquire().await?;
        if !read_only {
            sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut *connection).await?;
        }
        schema::migrate(&mut connection).await
    };
    // If several programs create the catalog at once, one succeeds. The others retry and find that it exists.
    let started = Instant::now();
    prepare
        .retry(ConstantBuilder::new().with_delay(Duration::from_millis(25)).without_max_times())
        .when(|error| matches!(error, Error::Locked | Error::Storage { .. }) && started.elapsed().as_secs() < 1)
        .await?;
    Ok(catalog)
}

/// An empty catalog that lasts as long as its one connection.
pub(crate) async fn in_memory() -> Result<Catalog> {
    let pool = AnyPoolOptions::new()
        .max_connections(1)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect("sqlite::memory:")
        .await?;
    schema::migrate(&mut *pool.acquire().await?).await?;
    Ok(Catalog { changes: pool.clone(), work: pool, dialect: Dialect::Sqlite, liveness: None })
}

/// The driver sends this start-up parameter whatever the URL says, and PgBouncer refuses it by default.
const DRIVERS_PARAMETER: &str = "extra_float_digits";

fn explain_pooler(error: sqlx::Error) -> Error {
    match error.as_database_error().filter(|refusal| refusal.message().contains(DRIVERS_PARAMETER)) {
        Some(refusal) => {
            let advice = format!("add `ignore_startup_parameters = {DRIVERS_PARAMETER}` to PgBouncer's settings");
            Error::Storage { source: format!("{}; {advice}", refusal.message()).into() }
        }
        None => error.into(),
    }
}

pub(crate) async fn postgres(url: &str) -> Result<Catalog> {
    // A pool keeps trying a server that refuses connections, and then says only that it timed out.
    let timed_out = |_| Error::Storage { source: format!("no answer within {CONNECT_TIMEOUT:?}").into() };
    let first = tokio::time::timeout(CONNECT_TIMEOUT, AnyConnection::connect(url)).await.map_err(timed_out)?;
    let mut first = first.map_err(explain_pooler)?;
    schema::migrate(&mut first).await?;
    first.close().await?;
    let pool = |connections| pool(connections, POSTGRES_SESSION).connect_lazy(url);
    Ok(Catalog { changes: pool(1)?, work: pool(POSTGRES_CONNECTIONS)?, dialect: Dialect::Postgres, liveness: None })
}
