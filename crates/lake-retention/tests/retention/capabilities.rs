use std::sync::Arc;

use chrono::TimeDelta;
use lake_engine::testing::{Fixture, Row};
use lake_engine::{Capability, Location};
use lake_retention::{Consent, DatasetSettings, Error, Result, Retention, SetPolicy, SweepOptions};

use crate::minimal_engine::MinimalEngine;
use crate::setup::{NOW, Setup, keep, release, time_column, worker};

/// The same catalog, with an engine that has no capability and an empty table `db/a`.
async fn minimal(setup: &Setup) -> Retention {
    let engine = MinimalEngine::default();
    engine.create(&Location::new("db"), "a").await.unwrap();
    worker(&setup.home, Arc::new(engine)).await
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
    let (retention, id) = (minimal(&setup).await, "prod/a".parse().unwrap());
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
    setup.dataset("a", 0..1).await;
    assert_eq!(set_erasure(&setup.retention, "prod", "30").await, None);
    let retention = minimal(&setup).await;
    assert_eq!(lacking(retention.apply(&keep("prod", 365), &Consent::Anything, NOW).await), None);
    assert_eq!(set_erasure(&retention, "prod", "off").await, None);
    assert_eq!(lacking(retention.cold_tier("prod".parse().unwrap(), None).await), None);
}

#[tokio::test]
async fn an_engine_with_no_capability_sweeps() {
    let (setup, engine) = (Setup::new().await, MinimalEngine::default());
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
    assert!(release(&retention, &"prod".parse().unwrap()).await.errors.is_empty());

    let rule = retention.rule("prod/a".parse().unwrap(), "r", "id = 1", 500).await;
    assert_eq!(lacking(rule), Some(Capability::Rules), "it would expire the rows that the rule keeps");
}
