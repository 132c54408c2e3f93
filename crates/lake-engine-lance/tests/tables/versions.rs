//! Which versions and files a cleanup keeps.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lake_engine::testing::{Fixture, Row};
use lake_engine::{FactsOptions, Location, MaintainOptions, TableEngine, wall_clock};
use lake_engine_lance::{LanceEngine, LanceFixture, LanceMaintenancePolicy, MaintenancePolicyError};
use lance::dataset::index::DatasetIndexRemapperOptions;
use lance::dataset::optimize::{CompactionOptions, commit_compaction, plan_compaction};

use crate::scratch::{Scratch, append, ids, retaining, stock, versions};

const HOUR: Duration = Duration::from_secs(3600);

fn with_grace(grace: Duration) -> MaintainOptions {
    let mut options = MaintainOptions::default();
    options.grace = grace;
    options
}

fn set_age(path: &Path, age: Duration) {
    File::options().write(true).open(path).unwrap().set_modified(SystemTime::from(wall_clock()) - age).unwrap();
}

#[test]
fn maintenance_policy_rejects_unbounded_retention() {
    assert_eq!(LanceMaintenancePolicy::default().retained_versions(), 10);
    for count in [1, 10_000] {
        assert_eq!(LanceMaintenancePolicy::try_new(count).unwrap().retained_versions(), count);
    }
    for requested in [0, 10_001] {
        let error = LanceMaintenancePolicy::try_new(requested).unwrap_err();
        assert_eq!(error, MaintenancePolicyError::RetainedVersionsOutOfRange { requested });
    }
}

#[tokio::test]
async fn maintenance_uses_configured_version_retention() {
    for (engine, window) in [(retaining(1), 1), (retaining(3), 3), (LanceEngine::local(), 10)] {
        let scratch = Scratch::new();
        let table = scratch.table(0..14).await;
        let report = engine.maintain(&table, &MaintainOptions::default()).await.unwrap();
        assert_eq!(versions(&table).await, Vec::from_iter(17 - window..=16));
        assert_eq!(report.work.versions_removed, 16 - window);
        assert_eq!(ids(&table).await, Vec::from_iter(0..14));
    }
}

#[tokio::test]
async fn tagged_versions_and_branches_survive_on_top_of_the_count() {
    let scratch = Scratch::new();
    let table = scratch.table(0..2).await;
    LanceFixture.tag(&table, "audit").await.unwrap();
    append(&table, 2..8).await;
    stock(&table).await.create_branch("experiment", 5, None).await.unwrap();

    retaining(2).maintain(&table, &MaintainOptions::default()).await.unwrap();
    assert_eq!(versions(&table).await, [3, 5, 9, 10]);
    let dataset = stock(&table).await;
    for (old, rows) in [(dataset.checkout_version("audit").await, 2), (dataset.checkout_branch("experiment").await, 4)]
    {
        assert_eq!(old.unwrap().scan().try_into_batch().await.unwrap().num_rows(), rows);
    }
}

/// A compaction reads the table and stalls. Meanwhile a row is deleted, more is appended and the table is cleaned up.
/// Returns the ids once the compaction has tried to commit.
async fn ids_after_a_stalled_compaction(grace: Duration) -> Vec<i64> {
    let scratch = Scratch::new();
    let table = LanceFixture.create(&scratch.root, "t").await.unwrap();
    for pair in [[0, 1], [2, 3]] {
        LanceFixture.append(&table, &pair.map(|id| Row { id, time: None })).await.unwrap();
    }
    let (mut stalled, options) = (stock(&table).await, CompactionOptions::default());
    let task = plan_compaction(&stalled, &options).await.unwrap().compaction_tasks().next().unwrap();
    let rewritten = task.execute(&stalled).await.unwrap();

    LanceFixture.delete(&table, &[1]).await.unwrap();
    append(&table, 4..7).await;
    retaining(2).open(&table, None).await.unwrap().clean_up(grace).await.unwrap();
    // Without its hint, Lance finds the later versions by listing, as it does on S3.
    fs::remove_file(Path::new(table.as_str()).join("_versions/latest_version_hint.json")).unwrap();

    let remapper = Arc::new(DatasetIndexRemapperOptions::default());
    let committed = commit_compaction(&mut stalled, vec![rewritten], remapper, &options).await;
    assert_eq!(committed.is_ok(), grace.is_zero(), "{committed:?}");
    ids(&table).await
}

#[tokio::test]
async fn a_handle_stalled_within_the_grace_period_cannot_bring_deleted_rows_back() {
    assert_eq!(ids_after_a_stalled_compaction(HOUR).await, [0, 2, 3, 4, 5, 6]);
}

/// Shows the flaw in Lance that the grace period guards against. If this test fails, Lance has fixed it.
#[tokio::test]
async fn with_no_grace_period_a_stalled_handle_brings_a_deleted_row_back() {
    assert_eq!(ids_after_a_stalled_compaction(Duration::ZERO).await, [0, 1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn grace_counts_from_when_a_version_was_superseded() {
    let scratch = Scratch::new();
    let table = scratch.table(0..1).await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    append(&table, 1..2).await;
    let work = retaining(1).open(&table, None).await.unwrap().clean_up(Duration::from_millis(3900)).await.unwrap();
    assert_eq!((work.versions_removed, work.versions_kept_by_grace), (1, 1));
    assert_eq!(versions(&table).await, [2, 3], "version 2 is older than the grace period, but was current until now");
}

#[tokio::test]
async fn file_times_that_were_set_back_do_not_shorten_the_grace_period() {
    let scratch = Scratch::new();
    let table = scratch.table(0..4).await;
    for manifest in fs::read_dir(Path::new(table.as_str()).join("_versions")).unwrap() {
        set_age(&manifest.unwrap().path(), HOUR * 100);
    }
    let work = retaining(1).maintain(&table, &with_grace(HOUR)).await.unwrap().work;
    assert_eq!((work.versions_removed, work.versions_kept_by_grace), (0, 5));
}

#[tokio::test]
async fn a_file_that_no_version_names_waits_seven_days() {
    let scratch = Scratch::new();
    let table: Location = scratch.table(0..1).await;
    let [young, old] = [("young", 6), ("old", 8)].map(|(name, days)| {
        let path = Path::new(table.as_str()).join(format!("data/{name}.lance"));
        fs::write(&path, [0; 100]).unwrap();
        set_age(&path, HOUR * 24 * days);
        path
    });
    let mut opened = LanceEngine::local().open(&table, None).await.unwrap();
    assert!(opened.facts(&FactsOptions::default()).await.unwrap().leftovers_due.unwrap() < wall_clock());

    assert_eq!(opened.clean_up(Duration::ZERO).await.unwrap().bytes_freed, 100);
    assert!(young.exists() && !old.exists());
    let due = opened.facts(&FactsOptions::default()).await.unwrap().leftovers_due.unwrap();
    assert!(wall_clock() < due && due < wall_clock() + HOUR * 25);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_history_is_cleaned_up_whole() {
    let scratch = Scratch::new();
    let table = scratch.table(0..3).await;
    LanceFixture.tag(&table, "audit").await.unwrap();
    let mut dataset = stock(&table).await;
    for number in 0..300 {
        dataset.update_config([("number", &*number.to_string())]).await.unwrap();
    }
    LanceFixture.delete(&table, &[0]).await.unwrap();
    retaining(1).open(&table, None).await.unwrap().clean_up(Duration::ZERO).await.unwrap();
    let count = |directory| Path::new(table.as_str()).join(directory).read_dir().unwrap().count();
    assert_eq!((versions(&table).await, count("_transactions"), count("data")), (vec![4, 305], 2, 3));
}
