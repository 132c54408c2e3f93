use std::ops::Range;
use std::sync::Arc;

use chrono::TimeDelta;
use lake_catalog::{Catalog, CatalogUrl, RetentionWindow};
use lake_engine::testing::{Fixture, MemoryEngine, Row, TIME_COLUMN};
use lake_engine::{Location, TableEngine, TimeColumn, Timestamp};
use lake_retention::{
    Consent, DatasetSettings, Edit, Error, Question, Register, Retention, SetPolicy, SweepOptions, SweepReport,
};
use tempfile::TempDir;

pub(crate) const NOW: Timestamp = Timestamp::from_timestamp_nanos(1_700_000_000_000_000_000);

/// A catalog with the environment `prod`.
pub(crate) struct Setup {
    pub(crate) memory: MemoryEngine,
    pub(crate) retention: Retention,
    pub(crate) home: TempDir,
}

impl Setup {
    pub(crate) async fn new() -> Self {
        let (memory, home) = (MemoryEngine::default(), TempDir::new().unwrap());
        let retention = worker(&home, Arc::new(memory.clone())).await;
        retention.create_environment(&"prod".parse().unwrap(), false).await.unwrap();
        Self { memory, retention, home }
    }

    /// A table under `db` with one row for each of these ages in days, with the age as its id.
    pub(crate) async fn table(&self, name: &str, ages: Range<i64>) -> Location {
        let table = self.memory.create(&Location::new("db"), name).await.unwrap();
        let rows: Vec<_> = ages.map(|id| Row { id, time: Some(NOW - TimeDelta::days(id)) }).collect();
        self.memory.append(&table, &rows).await.unwrap();
        table
    }

    pub(crate) async fn registration(&self, name: &str, expires: bool) -> Register {
        let mut settings = DatasetSettings::default();
        settings.time_column = expires.then(time_column);
        self.retention
            .registration(format!("prod/{name}").parse().unwrap(), &format!("db/{name}"), settings)
            .await
            .unwrap()
    }

    /// [`Self::table`], registered with its time column.
    pub(crate) async fn dataset(&self, name: &str, ages: Range<i64>) -> Location {
        let table = self.table(name, ages).await;
        self.force(&self.registration(name, true).await).await;
        table
    }

    pub(crate) async fn force<E: Edit>(&self, edit: &E) -> E::Report {
        self.retention.apply(edit, &Consent::Anything, NOW).await.unwrap()
    }

    /// The question that the edit raises. With none, the edit is made.
    pub(crate) async fn question(&self, edit: &impl Edit, consent: Consent) -> Option<Box<Question>> {
        match self.retention.apply(edit, &consent, NOW).await {
            Ok(_) => None,
            Err(Error::NeedsConfirmation { question }) => Some(question),
            Err(error) => panic!("{error}"),
        }
    }

    pub(crate) async fn sweep(&self, dry_run: bool) -> SweepReport {
        let mut options = SweepOptions::new(NOW);
        options.dry_run = dry_run;
        self.retention.sweep(options, |_, _| ()).await.unwrap()
    }

    pub(crate) async fn rows(&self, table: &Location) -> usize {
        self.memory.ids(table).await.unwrap().len()
    }
}

/// Another program's connection to the same catalog.
pub(crate) async fn worker(home: &TempDir, engine: Arc<dyn TableEngine>) -> Retention {
    Retention::new(
        engine,
        Catalog::open(&CatalogUrl::sqlite(home.path().join("catalog.db"))).await.unwrap(),
        "operator",
    )
}

pub(crate) fn time_column() -> Option<TimeColumn> {
    Some(TimeColumn::new(TIME_COLUMN, None))
}

pub(crate) fn keep(target: &str, cold_days: i64) -> SetPolicy {
    SetPolicy::new(target.parse().unwrap(), RetentionWindow::new(1, cold_days).unwrap())
}

/// Ends a whole hold, whatever that exposes.
pub(crate) async fn release(retention: &Retention, target: &lake_catalog::Target) -> lake_retention::HoldReport {
    let edit = lake_retention::ReleaseHold(target.clone());
    let released = retention.apply(&edit, &Consent::Anything, lake_engine::wall_clock()).await.unwrap();
    retention.remove_hold_tags(target, released).await.unwrap()
}
