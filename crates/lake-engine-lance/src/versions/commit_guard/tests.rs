//! Tests of a worker that stalls between reading a table and writing to it.

use std::sync::Arc;

use lake_engine::testing::{Fixture, Row};
use lake_engine::{Location, Provenance};
use lance::Dataset;
use lance::dataset::cleanup::CleanupPolicy;
use lance::dataset::transaction::Operation;
use tempfile::TempDir;

use crate::failure::Failure;
use crate::storage::bucket::SmallFiles;
use crate::storage::table_store::{TableStore, same_e_tag};
use crate::versions::loaded::LoadedVersion;
use crate::{LanceEngine, LanceFixture};

async fn table(directory: &TempDir, parts: &[[i64; 2]]) -> Location {
    let table = LanceFixture.create(&Location::new(directory.path().to_str().unwrap()), "t").await.unwrap();
    for ids in parts {
        LanceFixture.append(&table, &ids.map(|id| Row { id, time: None })).await.unwrap();
    }
    table
}

async fn stall(table: &Location) -> LoadedVersion {
    let store = TableStore::open(&LanceEngine::local().0, table).await.unwrap();
    LoadedVersion::load(&store, &store.history().await.unwrap()).await.unwrap()
}

/// Tries to drop the first fragment, and returns whether that ended in a conflict.
async fn drop_conflicts(latest: &LoadedVersion) -> bool {
    let operation =
        Operation::Delete { updated_fragments: Vec::new(), deleted_fragment_ids: vec![0], predicate: String::new() };
    let sources = latest.dataset.fragments()[..1].to_vec();
    latest
        .commit(operation, sources, &Provenance::default())
        .await
        .is_err_and(|error| Failure::from(error).is_conflict())
}

#[tokio::test]
async fn a_stalled_commit_goes_through_after_other_writers_appended() {
    let directory = TempDir::new().unwrap();
    let table = table(&directory, &[[0, 1]]).await;
    let latest = stall(&table).await;
    LanceFixture.append(&table, &[Row { id: 2, time: None }]).await.unwrap();
    assert!(!drop_conflicts(&latest).await);
    assert_eq!(LanceFixture.ids(&table).await.unwrap(), [2]);
}

#[tokio::test]
async fn a_stalled_commit_is_refused_once_versions_since_are_gone() {
    let directory = TempDir::new().unwrap();
    let table = table(&directory, &[[0, 1]]).await;
    LanceFixture.tag(&table, "keeps-the-base").await.unwrap();
    let latest = stall(&table).await;
    for id in 2..4 {
        LanceFixture.append(&table, &[Row { id, time: None }]).await.unwrap();
    }
    let policy = CleanupPolicy { error_if_tagged_old_versions: false, ..CleanupPolicy::default() };
    Dataset::open(table.as_str()).await.unwrap().cleanup_with_policy(policy).await.unwrap();
    assert!(drop_conflicts(&latest).await);
    assert_eq!(LanceFixture.ids(&table).await.unwrap(), [0, 1, 2, 3]);
}

#[tokio::test]
async fn a_stalled_commit_is_refused_in_a_recreated_table_of_the_same_version() {
    let directory = TempDir::new().unwrap();
    let latest = stall(&table(&directory, &[[0, 1]]).await).await;
    let recreated = table(&directory, &[[8, 9]]).await;
    assert!(drop_conflicts(&latest).await);
    assert_eq!(LanceFixture.ids(&recreated).await.unwrap(), [8, 9]);
}

#[tokio::test]
async fn a_commit_that_names_a_missing_file_is_refused() {
    let directory = TempDir::new().unwrap();
    let table = table(&directory, &[[0, 1]]).await;
    let latest = stall(&table).await;
    let mut fragments = latest.dataset.fragments().to_vec();
    fragments[0].files[0].path = "missing.lance".to_owned();
    let error = latest.commit(Operation::Append { fragments }, Vec::new(), &Provenance::default()).await.unwrap_err();
    assert!(error.to_string().contains("missing.lance"), "{error}");
    assert_eq!(LanceFixture.ids(&table).await.unwrap(), [0, 1]);
}

#[tokio::test]
async fn what_a_closed_table_has_read_is_freed_when_the_next_is_loaded() {
    let (directory, engine) = (TempDir::new().unwrap(), LanceEngine::local().0);
    let (table, mut wrappers) = (table(&directory, &[[0, 1]]).await, Vec::new());
    for _ in 0..2 {
        let mut store = TableStore::open(&engine, &table).await.unwrap();
        wrappers.push(Arc::downgrade(store.small_reads.insert(Arc::new(SmallFiles::default()))));
        LoadedVersion::load(&store, &store.history().await.unwrap()).await.unwrap();
    }
    assert!(wrappers[0].upgrade().is_none());
}

#[test]
fn an_e_tag_is_the_same_with_or_without_quotes() {
    let file = |e_tag: &str| object_store::ObjectMeta {
        location: "1.manifest".into(),
        last_modified: lake_engine::Timestamp::UNIX_EPOCH,
        size: 1,
        e_tag: Some(e_tag.to_owned()),
        version: None,
    };
    assert!(same_e_tag(&file("0x8DC"), &file("\"0x8DC\"")));
    assert!(!same_e_tag(&file("0x8DC"), &file("\"0x8DD\"")));
}
