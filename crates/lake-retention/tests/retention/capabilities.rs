use std::sync::Arc;

use chrono::TimeDelta;
use lake_catalog::Target;
use lake_engine::testing::{Fixture, MemoryEngine, Row};
use lake_engine::{Cache, Capability, Discovered, Location, Support, Table, TableEngine, async_trait};
use lake_retention::{Consent, DatasetSettings, Error, Result, Retention, SetPolicy, SweepOptions};

use crate::first_release_engine::FirstReleaseEngine;
use crate::setup::{NOW, Setup, keep, time_column, worker};

/// Gives one answer for every capability. Like a careless wrapper, it does not forward the cold tier.
struct Answering(MemoryEngine, Support);

#[async_trait]
impl TableEngine for Answering {
    fn supports(&self, _: Capability) -> Support {
        self.1
    }

    async fn locate(&self, uri: &str) -> lake_engine::Result<Location> {
        self.0.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> lake_engine::Result<Vec<Discovered>> {
        self.0.discover(root).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> lake_engine::Result<Box<dyn Table>> {
        self.0.open(location, cache).await
    }
}

async fn answering(setup: &Setup, support: Support) -> Retention {
    worker(&setup.home, Arc::new(Answering(setup.memory.clone(), support))).await
}

fn lacking<T>(result: Result<T>) -> Option<Capability> {
    match result {
        Ok(_) => None,
        Err(Error::Engine { source: lake_engine::Error::Unsupported { capability } }) => Some(capability),
        Err(error) => panic!("{error}"),
    }
}

async fn set_erasure(retention: &Retention, target: &str, days: &str) -> Option<Capability> {
    let mut edit = SetPolicy::new(target.parse().unwrap(), None);
    edit.erase_after = Some(days.parse().unwrap());
    lacking(retention.apply(&edit, &Consent::Anything, NOW).await)
}

#[tokio::test]
async fn a_setting_that_the_engine_cannot_honour_is_refused_when_it_is_made() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..100).await;
    let (retention, id) = (answering(&setup, Support::No).await, "prod/a".parse().unwrap());
    let before = retention.environment(&"prod".parse().unwrap()).await.unwrap();

    assert_eq!(set_erasure(&retention, "prod", "30").await, Some(Capability::Erasure));
    assert_eq!(set_erasure(&retention, "prod/a", "30").await, Some(Capability::Erasure));
    assert_eq!(lacking(retention.cold_tier("prod".parse().unwrap(), Some("cold")).await), Some(Capability::ColdTier));
    assert_eq!(lacking(retention.add_hold(&"prod".parse().unwrap(), "case 1").await), Some(Capability::Holds));
    assert_eq!(lacking(retention.plan_purge(&id, NOW, None).await), Some(Capability::Erasure));
    assert_eq!(lacking(retention.rule("prod".parse().unwrap(), "r", "id = 1", 5).await), Some(Capability::Rules));
    assert_eq!(retention.environment(&"prod".parse().unwrap()).await.unwrap().datasets, before.datasets);
    assert_eq!(setup.rows(&table).await, 100);
}

#[tokio::test]
async fn such_a_setting_can_still_be_turned_off_and_others_changed() {
    let setup = Setup::new().await;
    assert_eq!(set_erasure(&setup.retention, "prod", "30").await, None);
    let retention = answering(&setup, Support::No).await;
    assert_eq!(lacking(retention.apply(&keep("prod", 365), &Consent::Anything, NOW).await), None);
    assert_eq!(set_erasure(&retention, "prod", "off").await, None);
    assert_eq!(lacking(retention.cold_tier("prod".parse().unwrap(), None).await), None);
}

#[tokio::test]
async fn an_engine_that_does_not_answer_is_tried() {
    let setup = Setup::new().await;
    setup.dataset("a", 0..100).await;
    let (retention, prod) = (answering(&setup, Support::Unknown).await, "prod".parse::<Target>().unwrap());
    assert_eq!(set_erasure(&retention, "prod", "30").await, None);
    assert_eq!(retention.add_hold(&prod, "case 1").await.unwrap().tables, 1);
    assert_eq!(lacking(retention.cold_tier("prod".parse().unwrap(), Some("cold")).await), Some(Capability::ColdTier));
}

#[tokio::test]
async fn an_engine_of_the_first_release_still_sweeps() {
    let (setup, engine) = (Setup::new().await, FirstReleaseEngine::default());
    let table = engine.create(&Location::new("db"), "a").await.unwrap();
    for id in [0, 1, 100, 200] {
        engine.append(&table, &[Row { id, time: Some(NOW - TimeDelta::days(id)) }]).await.unwrap();
    }
    let (retention, mut settings) = (worker(&setup.home, Arc::new(engine.clone())).await, DatasetSettings::default());
    settings.time_column = Some(time_column());
    let register = retention.registration("prod/a".parse().unwrap(), table.as_str(), settings).await.unwrap();
    retention.apply(&register, &Consent::Anything, NOW).await.unwrap();

    let mut options = SweepOptions::new(NOW);
    options.grace = Some(std::time::Duration::ZERO);
    let swept = retention.sweep(options, |_, _| ()).await.unwrap().datasets.remove(0);
    assert_eq!((swept.error, swept.work.rows_expired, swept.work.versions_removed > 0), (None, 2, true));
    assert_eq!(engine.ids(&table).await.unwrap(), [0, 1]);
    assert!(retention.release_hold(&"prod".parse().unwrap()).await.unwrap().errors.is_empty());

    let rule = retention.rule("prod/a".parse().unwrap(), "r", "id = 1", 500).await;
    assert_eq!(lacking(rule), Some(Capability::Rules), "it would expire the rows that the rule keeps");
}
