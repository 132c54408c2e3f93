//! Tables come, go, move and swap in a followed directory, while an operator sets days, holds and forgets, and answers
//! each question. A model says which rows may go. `LAKE_SEEDS=FROM..TO` chooses the seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{Dataset, ErasureState, Target};
use lake_engine::testing::{Fixture, Row};
use lake_engine::{Location, Timestamp};
use lake_retention::{
    Consent, DatasetSettings, DiscoveryOptions, Edit, Error, ForgetRequest, ReleaseFilteredHold, ReleaseHold,
    SweepOptions,
};

use crate::setup::{NOW, Setup, keep, time_column};

const PATHS: u64 = 6;
const PEOPLE: i64 = 12;
const ENVIRONMENT_DAYS: i64 = 40;
const ROUNDS: usize = 8;

/// What the operator has said about a table. It goes wherever the table goes.
#[derive(Clone, Debug, Default)]
struct Model {
    /// Each live row's time, by its id.
    rows: BTreeMap<i64, Timestamp>,
    /// With none, it has its environment's days or those of an earlier table at its path, which are no fewer.
    days: Option<i64>,
    is_held: bool,
    /// The ids that each hold with a filter keeps are those below this.
    held_below: Option<i64>,
    is_unregistered: bool,
}

struct Estate {
    setup: Setup,
    dice: u64,
    now: Timestamp,
    tables: BTreeMap<Location, Model>,
    /// Each request that is not done yet, and its id.
    forgets: BTreeMap<u64, i64>,
    forgotten: BTreeSet<i64>,
    releases_brakes: bool,
    story: Vec<String>,
}

impl Estate {
    fn roll(&mut self, sides: u64) -> u64 {
        self.dice = self.dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.dice >> 33) % sides
    }

    fn require(&self, holds: bool, what: String) {
        assert!(holds, "{what}, after: {:#?}", self.story);
    }

    async fn create(&mut self, name: &str) {
        let table = self.setup.memory.create(&Location::new("db"), name).await.unwrap();
        let people: Vec<_> = (0..PEOPLE).filter(|id| !self.forgotten.contains(id)).collect();
        let rows: BTreeMap<_, _> =
            people.into_iter().map(|id| (id, self.now - TimeDelta::hours(self.roll(2400) as i64))).collect();
        let new: Vec<_> = rows.iter().map(|(id, time)| Row { id: *id, time: Some(*time) }).collect();
        self.setup.memory.append(&table, &new).await.unwrap();
        self.tables.insert(table, Model { rows, ..Model::default() });
    }

    /// A copy or a move onto a path that has a table is a swap.
    async fn application(&mut self) {
        let ([from, to], action) = ([(); 2].map(|()| format!("t{}", self.roll(PATHS))), self.roll(5));
        self.story.push(format!("{} {from} {to}", ["create", "copy", "move", "move", "drop"][action as usize]));
        let [source, target] = [&from, &to].map(|name| Location::new(format!("db/{name}")));
        let Some(model) = self.tables.get(&source).cloned().filter(|_| action > 0 && from != to) else {
            return self.create(&from).await;
        };
        if action < 4 {
            self.setup.memory.copy_table(&source, &target).unwrap();
            self.tables.insert(target, model);
        }
        if action > 1 {
            self.setup.memory.drop_table(&source);
            self.tables.remove(&source);
        }
    }

    /// Makes an edit, and returns the rows that its question has shown.
    async fn answer<E: Edit>(&self, edit: &E) -> (E::Report, u64) {
        let retention = &self.setup.retention;
        match retention.apply(edit, &Consent::None, self.now).await {
            Err(Error::NeedsConfirmation { question }) => {
                let rows = question.rows_deleted();
                (retention.apply(edit, &Consent::To(question), self.now).await.unwrap(), rows)
            }
            made => (made.unwrap(), 0),
        }
    }

    async fn datasets(&self) -> Vec<Dataset> {
        self.setup.retention.catalog().view().await.unwrap().datasets(None).await.unwrap()
    }

    /// Lets all that protects the dataset go, apart from its days. Returns the rows that the questions have shown.
    async fn release(&mut self, dataset: &Dataset) -> u64 {
        let (target, mut shown) = (Target::Dataset(dataset.id.clone()), 0);
        let (released, rows) = self.answer(&ReleaseHold(target.clone())).await;
        self.setup.retention.remove_hold_tags(&target, released).await.unwrap();
        for id in dataset.own_filters.holds.iter().filter_map(|hold| hold.id) {
            shown += self.answer(&ReleaseFilteredHold(target.clone(), id)).await.1;
        }
        let Some(model) = self.tables.get_mut(&Location::new(&dataset.registration.uri)) else { return 0 };
        (model.is_held, model.held_below) = (false, None);
        if dataset.registration.copy_of.is_some() {
            (model.days, model.is_unregistered) = (None, false);
            let mut settings = DatasetSettings::default();
            settings.time_column = Some(time_column());
            shown += self.answer(&self.setup.retention.update(dataset.id.clone(), settings).await.unwrap()).await.1;
        }
        shown + rows
    }

    /// Returns the rows that the operator was told the next sweep would delete, if it is only those.
    async fn operator(&mut self) -> Option<u64> {
        let mut datasets = self.datasets().await;
        datasets.retain(|dataset| self.tables.contains_key(&Location::new(&dataset.registration.uri)));
        let dataset = datasets.get(self.roll(datasets.len().max(1) as u64) as usize)?.clone();
        let (target, table) = (Target::Dataset(dataset.id.clone()), Location::new(&dataset.registration.uri));
        let (action, number) =
            (if dataset.registration.copy_of.is_some() { 0 } else { self.roll(7) }, self.roll(PEOPLE as u64) as i64);
        self.story.push(format!("operator {action} with {number} on {} at {table}", dataset.id));
        let (retention, mut model) = (self.setup.retention.clone(), self.tables[&table].clone());
        let mut shown = 0;
        match action {
            0 | 1 => {
                // A table may bring the tag of its hold to a dataset that has none.
                let has_own_tag = dataset.is_held() == model.is_held;
                return Some(self.release(&dataset).await)
                    .filter(|_| has_own_tag && dataset.registration.copy_of.is_none());
            }
            2 => {
                model.days = Some(ENVIRONMENT_DAYS + 5 * number);
                shown = self.answer(&keep(&target.to_string(), ENVIRONMENT_DAYS + 5 * number)).await.1;
            }
            3 => model.is_held = retention.add_hold(&target, "a case").await.is_ok(),
            4 => {
                retention.add_filtered_hold(&target, &format!("id < {number}"), "a case").await.unwrap();
                model.held_below = model.held_below.max(Some(number));
            }
            5 => model.is_unregistered = retention.unregister(&dataset.id, false).await.is_ok(),
            _ => {
                let request = ForgetRequest::new("prod".parse().unwrap(), ["id"], vec![number.to_string()]);
                let report = retention.forget(retention.plan_forget(request, None).await.unwrap()).await.unwrap();
                self.forgets.insert(report.erasure.unwrap(), number);
                self.forgotten.insert(number);
            }
        }
        self.tables.insert(table, model);
        // Longer days may leave too few rows due for the brake.
        Some(shown).filter(|_| !dataset.sweep_state.braked)
    }

    /// Sweeps, checks every table against its model, and returns how many rows have gone.
    async fn sweep(&mut self) -> u64 {
        self.story.push("sweep".to_owned());
        let mut options = SweepOptions::new(self.now);
        options.now_is_confirmed = self.releases_brakes;
        (options.grace, options.jobs) = (Some(Duration::ZERO), std::num::NonZeroUsize::MIN);
        for swept in self.setup.retention.sweep(options, |_, _| ()).await.unwrap().datasets {
            self.story.extend(swept.error.iter().map(|error| format!("  {}: {error}", swept.dataset)));
            self.story.extend(swept.notices.iter().map(|notice| format!("  {}: {:?}", swept.dataset, notice.kind)));
        }
        let mut gone = 0;
        for (table, mut model) in self.tables.clone() {
            let live = self.setup.memory.ids(&table).await.unwrap();
            let cutoff = self.now - TimeDelta::days(model.days.unwrap_or(ENVIRONMENT_DAYS));
            for (id, time) in model.rows.iter().filter(|(id, _)| !live.contains(id)) {
                let is_kept = model.is_held || model.is_unregistered || Some(*id) < model.held_below;
                let is_explained = *time < cutoff || self.forgets.values().any(|person| person == id);
                self.require(is_explained && !is_kept, format!("row {id} of {table} has gone"));
                gone += 1;
            }
            model.rows.retain(|id, _| live.contains(id));
            self.tables.insert(table, model);
        }
        for (request, person) in self.forgets.clone() {
            if self.setup.retention.catalog().view().await.unwrap().erasure(request, None).await.unwrap().state
                == ErasureState::Done
            {
                for table in self.datasets().await.iter().map(|dataset| Location::new(&dataset.registration.uri)) {
                    let stored = self.setup.memory.stored_ids(&table).await.unwrap_or_default();
                    self.require(
                        !stored.contains(&person),
                        format!("erasure {request} is done, and {table} stores its row"),
                    );
                }
                self.forgets.remove(&request);
            }
        }
        gone
    }

    async fn run(seed: u64) {
        let (setup, mut options) = (Setup::new().await, DiscoveryOptions::default());
        options.time_column = time_column();
        setup.force(&keep("prod", ENVIRONMENT_DAYS)).await;
        setup.force(&setup.retention.discovery("prod".parse().unwrap(), "db", options).await.unwrap()).await;
        let (tables, forgets, forgotten, releases_brakes) = Default::default();
        let mut estate = Self {
            setup,
            dice: seed,
            now: NOW,
            tables,
            forgets,
            forgotten,
            releases_brakes,
            story: vec![format!("seed {seed}")],
        };
        for name in ["t0", "t1", "t2"] {
            estate.create(name).await;
        }
        for _ in 0..ROUNDS {
            estate.sweep().await;
            for _ in 0..estate.roll(3) {
                let shown = estate.operator().await.filter(|_| estate.forgets.is_empty());
                if let Some(shown) = shown {
                    let gone = estate.sweep().await;
                    estate.require(gone == shown, format!("{shown} rows were shown, and {gone} have gone"));
                } else {
                    break;
                }
            }
            for _ in 0..estate.roll(4) {
                estate.application().await;
            }
            let days = estate.roll(6) as i64;
            estate.now += TimeDelta::days(days);
        }
        estate.finish().await;
    }

    /// With nothing left in its way, each request ends in every dataset that has a table.
    async fn finish(&mut self) {
        self.sweep().await;
        for dataset in self.datasets().await {
            self.release(&dataset).await;
        }
        self.releases_brakes = true;
        for _ in 0..3 {
            self.sweep().await;
        }
        for dataset in self.datasets().await {
            let has_table = self.tables.contains_key(&Location::new(&dataset.registration.uri));
            self.require(
                !has_table || !dataset.sweep_state.has_active_erasures,
                format!("an erasure of {} does not end", dataset.id),
            );
        }
    }
}

#[tokio::test]
async fn no_row_of_an_estate_goes_that_neither_time_nor_a_yes_explains() {
    let seeds = std::env::var("LAKE_SEEDS").unwrap_or("0..40".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        Estate::run(seed).await;
    }
}
