use std::sync::atomic::{AtomicU32, Ordering};

use lake_catalog::{Catalog, CatalogUrl, Change, DatasetId, Registration, Run, Target, Timestamp};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;
use url::Url;

pub(crate) const NOW: Timestamp = Timestamp::from_timestamp_nanos(1_800_000_000_000_000_000);

/// An empty database.
pub(crate) struct Database {
    pub(crate) url: CatalogUrl,
    raw: String,
    _home: Option<TempDir>,
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        let home = TempDir::new().unwrap();
        let path = home.path().join("odd ?#% name.db");
        let raw = format!("sqlite://{}?mode=rwc", Url::from_file_path(&path).unwrap().path());
        Self { url: CatalogUrl::sqlite(path), raw, _home: Some(home) }
    }

    async fn postgres() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let server = std::env::var("LAKE_TEST_POSTGRES").expect("the service tests set LAKE_TEST_POSTGRES");
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        // A locale in which names do not sort by their bytes.
        execute(&server, &format!("CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"))
            .await;
        let mut url = Url::parse(&server).unwrap();
        url.set_path(&name);
        Self { url: url.as_str().parse().unwrap(), raw: url.into(), _home: None }
    }

    /// Another of the same kind.
    pub(crate) async fn sibling(&self) -> Self {
        if self.url.path().is_some() { Self::sqlite() } else { Self::postgres().await }
    }

    /// Runs `sql` as another program would.
    pub(crate) async fn execute(&self, sql: &str) -> AnyConnection {
        execute(&self.raw, sql).await
    }
}

async fn execute(url: &str, sql: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    connection
}

/// A catalog with the dataset `prod/a`.
pub(crate) struct Setup {
    pub(crate) catalog: Catalog,
    pub(crate) database: Database,
}

impl Setup {
    pub(crate) async fn sqlite() -> Self {
        Self::new(Database::sqlite()).await
    }

    pub(crate) async fn postgres() -> Self {
        Self::new(Database::postgres().await).await
    }

    async fn new(database: Database) -> Self {
        let setup = Self { catalog: Catalog::open(&database.url).await.unwrap(), database };
        setup.register(["prod/a"]).await;
        setup
    }

    /// Registers each dataset at `/NAME`.
    pub(crate) async fn register(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut change = self.change().await;
        for id in names.into_iter().map(|name| id(name.as_ref())) {
            change.create_environment(id.environment(), false).await.unwrap();
            change.register(&id, &Registration::new(format!("/{}", id.name()))).await.unwrap();
        }
        change.commit().await.unwrap();
    }

    /// Another program's connections to the same catalog.
    pub(crate) async fn reopen(&self) -> Catalog {
        Catalog::open(&self.database.url).await.unwrap()
    }

    pub(crate) async fn change(&self) -> Change {
        self.catalog.change("operator", NOW).await.unwrap()
    }

    pub(crate) async fn run(&self) -> Run {
        self.reopen().await.start_run("operator", None, NOW, NOW).await.unwrap()
    }

    /// Has the run's last heartbeat be too long ago.
    pub(crate) async fn lapse(&self, run: u64) {
        let lease = lake_catalog::LEASE_TIME.as_micros();
        self.database.execute(&format!("UPDATE runs SET alive_until = alive_until - {lease} WHERE id = {run}")).await;
    }
}

pub(crate) fn id(text: &str) -> DatasetId {
    text.parse().unwrap()
}

pub(crate) fn target(text: &str) -> Target {
    text.parse().unwrap()
}
