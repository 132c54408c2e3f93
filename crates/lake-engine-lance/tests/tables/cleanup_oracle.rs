//! lake's cleanup works from a cache, and Lance's from every manifest. On any history they must choose the same files.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use lake_engine::testing::{Fixture, Row};
use lake_engine::{Cache, FactsOptions, Location, TableEngine, wall_clock};
use lake_engine_lance::LanceFixture;
use lance::dataset::optimize::{CompactionOptions, compact_files};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use walkdir::WalkDir;

use crate::scratch::{Scratch, day, ids, retaining, stock, versions};

#[derive(Clone, Copy, Debug)]
enum Step {
    Append,
    Delete(usize),
    Index,
    Compact,
    Tag,
    Untag,
    Restore(usize),
    Orphan,
    /// Makes every file a week older, as if that time had passed.
    Age,
    Recreate,
    /// Another program removes one old version, and leaves a gap.
    RemoveVersion(usize),
    /// Keeps this many versions, and starts from the cache of so many cleanups ago.
    CleanUp(u64, usize),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => Just(Step::Append),
        3 => (0..100_usize).prop_map(Step::Delete),
        1 => Just(Step::Index),
        3 => Just(Step::Compact),
        1 => Just(Step::Tag),
        1 => Just(Step::Untag),
        3 => (0..100_usize).prop_map(Step::Restore),
        1 => Just(Step::Orphan),
        1 => Just(Step::Age),
        1 => Just(Step::Recreate),
        1 => (0..100_usize).prop_map(Step::RemoveVersion),
        5 => (1..6_u64, prop_oneof![3 => Just(0), 1 => 1..3_usize]).prop_map(|(keep, age)| Step::CleanUp(keep, age)),
    ]
}

fn age_by_a_week(table: &Location) {
    let files = WalkDir::new(table.as_str()).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    for file in files.map(|entry| File::open(entry.path()).unwrap()) {
        file.set_modified(SystemTime::from(wall_clock()) - Duration::from_secs(8 * 86_400)).unwrap();
    }
}

/// Returns the bytes that the cleanups freed. The engine panics if Lance would have deleted other files.
async fn run(steps: Vec<Step>, compared: &Arc<AtomicU64>) -> u64 {
    let (scratch, mut caches, mut freed) = (Scratch::new(), Vec::<Option<Cache>>::new(), 0);
    let table = scratch.table(0..2).await;
    for (serial, step) in (1..).zip(steps) {
        let (mut dataset, live, numbers) = (stock(&table).await, ids(&table).await, versions(&table).await);
        match step {
            Step::Delete(_) | Step::Index | Step::Orphan if live.is_empty() => {}
            Step::Append => {
                let rows = [0, 1, 2].map(|row| Row { id: serial * 10 + row, time: Some(day(serial)) });
                LanceFixture.append(&table, &rows).await.unwrap();
            }
            Step::Delete(pick) => LanceFixture.delete(&table, &[live[pick % live.len()]]).await.unwrap(),
            Step::Index => LanceFixture.index(&table).await.unwrap(),
            Step::Compact => drop(compact_files(&mut dataset, CompactionOptions::default(), None).await.unwrap()),
            Step::Tag => LanceFixture.tag(&table, &format!("t{serial}")).await.unwrap(),
            Step::Untag => drop(fs::remove_dir_all(Path::new(table.as_str()).join("_refs"))),
            Step::Restore(pick) => {
                dataset.checkout_version(numbers[pick % numbers.len()]).await.unwrap().restore().await.unwrap()
            }
            Step::Orphan => LanceFixture.leave_orphan(&table).await.unwrap(),
            Step::Age => age_by_a_week(&table),
            Step::Recreate => drop(scratch.table(0..3).await),
            Step::RemoveVersion(pick) => {
                let old = dataset.checkout_version(numbers[pick % numbers.len()]).await.unwrap();
                if old.version_id() != dataset.version_id() && dataset.tags().list().await.unwrap().is_empty() {
                    fs::remove_file(Path::new("/").join(old.manifest_location().path.as_ref())).unwrap();
                }
            }
            Step::CleanUp(keep, age) => {
                let cache = caches.iter().rev().nth(age).cloned().flatten();
                let mut opened =
                    retaining(keep).comparing_cleanups_with_lance(compared.clone()).open(&table, cache).await.unwrap();
                let mut with_usage = FactsOptions::default();
                with_usage.usage = true;
                let facts = opened.facts(&with_usage).await.unwrap();
                let uncached = retaining(keep).open(&table, None).await.unwrap().facts(&with_usage).await.unwrap();
                assert_eq!((&facts.snapshots, facts.leftover_bytes), (&uncached.snapshots, uncached.leftover_bytes));

                freed += opened.clean_up(Duration::ZERO).await.unwrap().bytes_freed;
                caches.push(opened.cache());
                assert_eq!(
                    (ids(&table).await, opened.inspection().unwrap().inspect().await.unwrap().faults),
                    (live, Vec::new())
                );
            }
        }
    }
    freed
}

#[test]
fn cleanup_from_any_cache_deletes_exactly_what_lance_would() {
    let config = Config { cases: 24, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Config::default() };
    let (runtime, freed) = (tokio::runtime::Runtime::new().unwrap(), std::cell::Cell::new(0));
    let compared = Arc::default();
    let result = TestRunner::new(Config { max_shrink_iters: 0, ..config }).run(&vec(step(), 20..40), |steps| {
        freed.set(freed.get() + runtime.block_on(Box::pin(run(steps, &compared))));
        Ok(())
    });
    result.unwrap();
    assert!(freed.get() > 0);
    // A cleanup that is left to Lance, or that has nothing to remove, is not compared.
    assert!(compared.load(Ordering::Relaxed) >= 40, "only {compared:?} cleanups were compared");
}
