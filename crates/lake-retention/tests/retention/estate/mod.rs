//! Tables come, go, move and swap in a followed directory, while an operator changes settings and answers each question.
//! A model says which rows may go. `LAKE_SEEDS=FROM..TO` chooses the seeds.

mod application;
mod checks;
mod operator;

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use lake_catalog::Dataset;
use lake_engine::{Location, TimeColumn, Timestamp};
use lake_retention::DiscoveryOptions;

use crate::setup::{NOW, Setup, keep, time_column};

/// Each table starts with a row for each person, whose id is the row's.
const PEOPLE: i64 = 12;
/// The most that the environment keeps, and the least that a dataset does.
const DAYS: i64 = 40;
/// The cap leaves a table at least this many rows.
const CAP_ROWS: usize = 7;
/// The ids of a bad write's rows, which are enough to trip the brake.
const FLOOD: std::ops::Range<i64> = 10_000..11_001;
const ROUNDS: usize = 6;
/// In the estates that drop idle tables.
const IDLE_DAYS: i64 = 9;

/// What the operator has said about a table. It goes wherever the table goes.
#[derive(Clone, Debug, Default)]
struct Model {
    /// Each live row's time, by its id.
    rows: BTreeMap<i64, Timestamp>,
    /// The same for the rows that have gone.
    gone: BTreeMap<i64, Timestamp>,
    /// With none, it has its environment's days or those of an earlier table at its path, which are no fewer.
    days: Option<i64>,
    is_held: bool,
    /// The ids that each hold with a filter keeps are those below this.
    held_below: Option<i64>,
    is_unregistered: bool,
    last_write: Timestamp,
}

struct Estate {
    setup: Setup,
    dice: u64,
    now: Timestamp,
    tables: BTreeMap<Location, Model>,
    environment_days: i64,
    is_capped: bool,
    /// Whether a row's time is that of its commit.
    ages_by_written: bool,
    drops_when_idle: bool,
    /// Each request that is not done yet, and its id.
    forgets: BTreeMap<u64, i64>,
    forgotten: BTreeSet<i64>,
    /// Whether a question has shown the rows of the bad write.
    is_flood_agreed: bool,
    releases_brakes: bool,
    story: Vec<String>,
}

fn table_of(dataset: &Dataset) -> Location {
    Location::new(&dataset.registration.uri)
}

impl Estate {
    async fn new(seed: u64) -> Self {
        let (setup, mut options) = (Setup::new().await, DiscoveryOptions::default());
        let (ages_by_written, drops_when_idle) = (seed % 4 == 3, seed % 3 == 2);
        options.time_column = if ages_by_written { Some(TimeColumn::written()) } else { time_column() };

        let mut policy = keep("prod", DAYS);
        policy.parts.idle_days = drops_when_idle.then_some(Some(IDLE_DAYS));
        setup.force(&policy).await;
        setup.memory.set_clock(NOW);
        setup.force(&setup.retention.discovery("prod".parse().unwrap(), "db", options).await.unwrap()).await;
        Self {
            setup,
            dice: seed,
            now: NOW,
            tables: BTreeMap::new(),
            environment_days: DAYS,
            is_capped: false,
            ages_by_written,
            drops_when_idle,
            forgets: BTreeMap::new(),
            forgotten: BTreeSet::new(),
            is_flood_agreed: false,
            releases_brakes: false,
            story: vec![format!("seed {seed}")],
        }
    }

    fn roll(&mut self, sides: u64) -> u64 {
        self.dice = self.dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.dice >> 33) % sides
    }

    fn require(&self, holds: bool, what: String) {
        assert!(holds, "{}: {what}, after: {:#?}", self.story[0], &self.story[1..]);
    }

    async fn datasets(&self) -> Vec<Dataset> {
        self.setup.retention.catalog().view().await.unwrap().datasets(None).await.unwrap()
    }

    /// One of the datasets that have a table.
    async fn any_dataset(&mut self) -> Option<Dataset> {
        let mut datasets = self.datasets().await;
        datasets.retain(|dataset| self.tables.contains_key(&table_of(dataset)));
        datasets.get(self.roll(datasets.len().max(1) as u64) as usize).cloned()
    }

    async fn round(&mut self) {
        self.sweep().await;
        let has_flood = self.end_flood().await;
        match self.roll(8) {
            0 if !has_flood && !self.ages_by_written => self.flood().await,
            1 => self.lose_sight_of_a_table().await,
            _ => {}
        }
        for _ in 0..self.roll(3) {
            let Some(shown) = self.operator().await else { break };
            let gone = self.sweep().await;
            self.require(gone == shown, format!("{shown} rows were shown, and {gone} have gone"));
        }
        for _ in 0..self.roll(4) {
            self.application().await;
        }
        let days = self.roll(6) as i64;
        self.wait(if self.ages_by_written { 3 * days } else { days });
    }

    fn wait(&mut self, days: i64) {
        self.now += TimeDelta::days(days);
        self.setup.memory.set_clock(self.now);
    }

    /// With nothing left in its way, each request ends in every dataset that has a table.
    async fn finish(&mut self) {
        self.sweep().await;
        self.end_flood().await;
        for dataset in self.datasets().await {
            self.release(&dataset).await;
        }
        self.releases_brakes = true;
        for _ in 0..3 {
            self.sweep().await;
        }
        for dataset in self.datasets().await {
            let is_open = self.tables.contains_key(&table_of(&dataset)) && dataset.sweep_state.has_active_erasures;
            self.require(!is_open, format!("an erasure of {} does not end", dataset.id));
        }
    }
}

#[tokio::test]
async fn no_row_of_an_estate_goes_that_neither_time_nor_a_yes_explains() {
    let seeds = std::env::var("LAKE_SEEDS").unwrap_or("0..40".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut removed, mut expired_by_written) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut estate = Estate::new(seed).await;
        for name in ["t0", "t1", "t2"] {
            estate.create(name).await;
        }
        for _ in 0..ROUNDS {
            estate.round().await;
        }
        estate.finish().await;
        removed += estate.story.iter().filter(|line| line.ends_with(": Removed")).count();
        expired_by_written +=
            usize::from(estate.ages_by_written && estate.tables.values().any(|model| !model.gone.is_empty()));
    }
    assert!(seeds != "0..40" || removed > 0 && expired_by_written > 0, "the seeds leave out a setting");
}
