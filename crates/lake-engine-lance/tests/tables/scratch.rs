use std::ops::Range;
use std::path::Path;

use chrono::TimeDelta;
use lake_engine::testing::{Fixture, Row, TIME_COLUMN};
use lake_engine::{Expiry, Location, Table, TableEngine, TimeColumn, Timestamp};
use lake_engine_lance::{LanceEngine, LanceFixture, LanceMaintenancePolicy};
use lance::Dataset;
use tempfile::TempDir;

/// A directory for tables.
pub(crate) struct Scratch {
    pub(crate) root: Location,
    _directory: TempDir,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Self { root: Location::new(directory.path().canonicalize().unwrap().to_str().unwrap()), _directory: directory }
    }

    pub(crate) fn path(&self) -> &Path {
        Path::new(self.root.as_str())
    }

    /// A table with a first, empty version and then one for each of `days`.
    pub(crate) async fn table(&self, days: Range<i64>) -> Location {
        let table = LanceFixture.create(&self.root, "t").await.unwrap();
        append(&table, days).await;
        table
    }
}

/// Appends one row for each day, with the day as its id, in a version of its own.
pub(crate) async fn append(table: &Location, days: Range<i64>) {
    for id in days {
        LanceFixture.append(table, &[Row { id, time: Some(day(id)) }]).await.unwrap();
    }
}

pub(crate) fn day(number: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + TimeDelta::days(20_000 + number)
}

pub(crate) fn before_day(number: i64) -> Expiry {
    Expiry::new(TimeColumn::new(TIME_COLUMN, None), day(number))
}

pub(crate) fn retaining(versions: u64) -> LanceEngine {
    LanceEngine::local().with_maintenance_policy(LanceMaintenancePolicy::try_new(versions).unwrap())
}

pub(crate) async fn open(table: &Location) -> Box<dyn Table> {
    LanceEngine::local().open(table, None).await.unwrap()
}

pub(crate) async fn stock(table: &Location) -> Dataset {
    Dataset::open(table.as_str()).await.unwrap()
}

pub(crate) async fn versions(table: &Location) -> Vec<u64> {
    stock(table).await.versions().await.unwrap().iter().map(|version| version.version).collect()
}

pub(crate) async fn ids(table: &Location) -> Vec<i64> {
    LanceFixture.ids(table).await.unwrap()
}
