//! A maintainer's schedule, on a paused clock.

use std::ops::Range;
use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::testing::{Fixture, Row};
use lake_engine::{Facts, FactsOptions, Location, TableEngine};
use lake_retention::SweepOptions;
use lake_retention::maintenance::PausedMaintainer;

use crate::setup::{NOW, Setup};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

struct Watched {
    setup: Setup,
    table: Location,
    maintainer: PausedMaintainer,
}

impl Watched {
    async fn new(grace: Duration) -> Self {
        let setup = Setup::new().await;
        let (table, id, mut sweeps) =
            (setup.dataset("a", 0..1).await, "prod/a".parse().unwrap(), SweepOptions::new(NOW));
        sweeps.grace = Some(grace);
        let mut maintainer = PausedMaintainer::new(&setup.retention, &id, &sweeps, Box::new(|_, _| ())).await.unwrap();
        maintainer.look_after(Duration::ZERO).await.unwrap();
        Self { setup, table, maintainer }
    }

    /// One commit a second, each with a row of this age, and a look after each.
    async fn write(&mut self, ids: Range<i64>, days: i64) {
        for id in ids {
            self.setup
                .memory
                .append(&self.table, &[Row { id, time: Some(NOW - TimeDelta::days(days)) }])
                .await
                .unwrap();
            self.maintainer.look_after(SECOND).await.unwrap();
        }
    }

    /// Follows the schedule for this long.
    async fn wait(&mut self, mut left: Duration) {
        let mut next = SECOND;
        while !left.is_zero() {
            let step = next.min(left);
            (next, left) = (self.maintainer.look_after(step).await.unwrap().max(30 * SECOND), left - step);
        }
    }

    async fn facts(&self) -> Facts {
        self.setup.memory.open(&self.table, None).await.unwrap().facts(&FactsOptions::default()).await.unwrap()
    }
}

#[tokio::test]
async fn a_short_load_is_compacted_only_after_an_hour_with_no_write() {
    let mut watched = Watched::new(60 * MINUTE).await;
    watched.write(1..40, 0).await;
    watched.wait(59 * MINUTE).await;
    assert_eq!(watched.facts().await.parts.len(), 40);
    watched.wait(2 * MINUTE).await;
    assert_eq!(watched.facts().await.parts.len(), 1);
}

#[tokio::test]
async fn a_long_load_is_compacted_while_it_runs_and_not_just_after_it() {
    let mut watched = Watched::new(60 * MINUTE).await;
    watched.write(1..200, 0).await;
    let at_the_end = watched.facts().await;
    assert!(at_the_end.parts.len() < 100, "{} parts", at_the_end.parts.len());
    watched.wait(59 * MINUTE).await;
    assert_eq!(watched.facts().await.serial(), at_the_end.serial());
}

#[tokio::test]
async fn rows_of_different_days_are_not_merged() {
    let mut watched = Watched::new(60 * MINUTE).await;
    watched.write(1..20, 0).await;
    watched.write(20..50, 1).await;
    watched.wait(61 * MINUTE).await;
    assert_eq!(Vec::from_iter(watched.facts().await.parts.iter().map(|part| part.rows)), [20, 30]);
}

#[tokio::test]
async fn versions_go_down_to_the_version_count_unless_the_table_is_held() {
    let mut watched = Watched::new(Duration::ZERO).await;
    watched.write(1..30, 0).await;
    watched.wait(MINUTE).await;
    assert_eq!(watched.facts().await.snapshots.len(), 10);

    let mut table = watched.setup.memory.open(&watched.table, None).await.unwrap();
    table.holds().unwrap().hold("dataset").await.unwrap();
    watched.write(30..50, 0).await;
    watched.wait(MINUTE).await;
    assert_eq!(watched.facts().await.snapshots.len(), 30);
}
