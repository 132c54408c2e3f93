//! lake's commits carry its transaction properties, and do not trigger Lance's automatic cleanup.

use lake_engine::testing::Fixture;
use lake_engine::{FactsOptions, Group, Location, Provenance, TableEngine};
use lake_engine_lance::{LanceEngine, LanceFixture};

use crate::scratch::{Scratch, append, before_day, day, ids, open, stock, versions};

/// Expires, compacts with an index remap, and refreshes the index: four commits.
async fn run_every_step(location: &Location) {
    let provenance = Provenance::new("17", Some(day(1)));
    let mut table = open(location).await;
    table.expire(&before_day(1), &provenance).await.unwrap();
    let parts = table.facts(&FactsOptions::default()).await.unwrap().parts;
    table.compact(&[Group::of(&parts[..3])], &provenance).await.unwrap();
    table.refresh_indices(&provenance).await.unwrap();
    assert_eq!(ids(location).await, [1, 2, 3, 4]);
}

async fn indexed_table(scratch: &Scratch) -> Location {
    let table = scratch.table(0..4).await;
    LanceFixture.index(&table).await.unwrap();
    append(&table, 4..5).await;
    table
}

#[tokio::test]
async fn every_commit_carries_the_run_and_the_cutoff() {
    let scratch = Scratch::new();
    let table = indexed_table(&scratch).await;
    run_every_step(&table).await;
    let dataset = stock(&table).await;
    assert_eq!(dataset.version_id(), 11);
    for version in 8..=11 {
        let transaction = dataset.read_transaction_by_version(version).await.unwrap().unwrap();
        let properties = transaction.transaction_properties.unwrap();
        assert_eq!((&*properties["lake.run_id"], &*properties["lake.cutoff"]), ("17", "2024-10-05T00:00:00+00:00"));
    }
}

#[tokio::test]
async fn the_tables_auto_cleanup_does_not_run_in_lakes_commits() {
    let scratch = Scratch::new();
    let table = indexed_table(&scratch).await;
    let config = [("lance.auto_cleanup.interval", "1"), ("lance.auto_cleanup.retain_versions", "3")];
    stock(&table).await.update_config(config).await.unwrap();
    let before = versions(&table).await;

    run_every_step(&table).await;
    assert_eq!(versions(&table).await, Vec::from_iter(before[0]..=12));
    let warnings = open(&table).await.facts(&FactsOptions::default()).await.unwrap().notices;
    assert!(warnings[0].message.contains("lance.auto_cleanup"));

    append(&table, 5..6).await;
    assert!(versions(&table).await.len() <= 4, "the setting is intact, and other writers still set it off");
}

#[tokio::test]
async fn a_warning_keeps_its_kind_when_the_facts_come_from_the_cache() {
    let scratch = Scratch::new();
    let table = scratch.table(0..1).await;
    stock(&table).await.update_config([("lance.auto_cleanup.interval", "100")]).await.unwrap();
    let mut first = open(&table).await;
    let read = first.facts(&FactsOptions::default()).await.unwrap().notices;
    assert_eq!(read.iter().map(|notice| notice.kind).collect::<Vec<_>>(), ["auto_cleanup"]);

    let mut second = LanceEngine::local().open(&table, first.cache()).await.unwrap();
    assert_eq!(second.facts(&FactsOptions::default()).await.unwrap().notices, read);
    assert_eq!(second.cache(), first.cache(), "the table was not read again");
}
