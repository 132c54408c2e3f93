//! Closed gates, and changes that other writers make between an operation's last read and its write.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use lake_engine::testing::{Fixture, Row};
use lake_engine::{
    Error, FactsOptions, Gate, Group, Location, OpenOptions, Provenance, Table, TableEngine, async_trait,
};
use lake_engine_lance::LanceFixture;

use crate::scratch::{Scratch, append, before_day, day, ids, open, retaining, stock, versions};

struct Shut;

#[async_trait]
impl Gate for Shut {
    async fn check(&self) -> Result<(), String> {
        Err("shut".to_owned())
    }
}

/// Lets another program work at the first check, and then allows the write.
struct Meanwhile(Mutex<Option<BoxFuture<'static, ()>>>);

#[async_trait]
impl Gate for Meanwhile {
    async fn check(&self) -> Result<(), String> {
        let work = self.0.lock().unwrap().take();
        futures::future::OptionFuture::from(work).await;
        Ok(())
    }
}

async fn stalling<F: Future<Output = ()> + Send + 'static>(
    table: &Location,
    work: fn(Location) -> F,
) -> Box<dyn Table> {
    let mut options = OpenOptions::default();
    options.gate = Some(Arc::new(Meanwhile(Mutex::new(Some(work(table.clone()).boxed())))));
    retaining(1).open_with(table, options).await.unwrap()
}

async fn behind(gate: Arc<dyn Gate>, table: &Location) -> Box<dyn Table> {
    let mut options = OpenOptions::default();
    options.gate = Some(gate);
    lake_engine_lance::LanceEngine::local().open_with(table, options).await.unwrap()
}

#[tokio::test]
async fn a_shut_gate_stops_every_commit_and_deletion() {
    let scratch = Scratch::new();
    let location = scratch.table(0..12).await;
    LanceFixture.index(&location).await.unwrap();
    append(&location, 12..14).await;
    let (before, why) = (versions(&location).await, Provenance::default());
    let parts = open(&location).await.facts(&FactsOptions::default()).await.unwrap().parts;
    let mut table = behind(Arc::new(Shut), &location).await;
    for result in [
        table.expire(&before_day(1), &why).await,
        table.compact(&[Group::of(&parts[..3])], &why).await,
        table.compact(&[Group::of(&parts[12..])], &why).await,
        table.refresh_indices(&why).await,
        table.clean_up(Duration::ZERO).await,
    ] {
        assert!(matches!(result, Err(Error::Stopped { .. })), "{result:?}");
    }
    assert_eq!(versions(&location).await, before);
    assert_eq!(scratch.path().join("t.lance/data").read_dir().unwrap().count(), 14, "no rewritten file is left");
}

#[tokio::test]
async fn a_stalled_cleanup_leaves_the_rows_of_a_recreated_table() {
    let scratch = Scratch::new();
    let table = scratch.table(0..4).await;
    let recreate = |table: Location| async move {
        LanceFixture.create(&Location::new(table.as_str().trim_end_matches("/t.lance")), "t").await.unwrap();
        LanceFixture.append(&table, &[Row { id: 9, time: None }]).await.unwrap();
    };
    stalling(&table, recreate).await.clean_up(Duration::ZERO).await.unwrap();
    assert_eq!((ids(&table).await, versions(&table).await), (vec![9], vec![2]));
}

#[tokio::test]
async fn a_version_that_is_tagged_during_a_cleanup_stays() {
    let scratch = Scratch::new();
    let table = scratch.table(0..4).await;
    let tag = |table: Location| async move { stock(&table).await.tags().create("late", 2).await.unwrap() };
    stalling(&table, tag).await.clean_up(Duration::ZERO).await.unwrap();
    assert_eq!(versions(&table).await, [2, 5]);
}

#[tokio::test]
async fn a_version_that_is_restored_during_a_cleanup_keeps_its_files() {
    let scratch = Scratch::new();
    let table = scratch.table(0..2).await;
    LanceFixture.delete(&table, &[0]).await.unwrap();
    let restore = |table: Location| async move {
        stock(&table).await.checkout_version(3).await.unwrap().restore().await.unwrap()
    };
    stalling(&table, restore).await.clean_up(Duration::ZERO).await.unwrap();
    assert_eq!((ids(&table).await, versions(&table).await), (vec![0, 1], vec![5]));
}

/// Deletes a row of the last fragment whenever lake is about to commit a deletion file, so that lake always loses.
struct Deleting(Location, AtomicUsize);

#[async_trait]
impl Gate for Deleting {
    async fn check(&self) -> Result<(), String> {
        let deleted = self.1.load(Ordering::Relaxed);
        if Path::new(self.0.as_str()).join("_deletions").read_dir().unwrap().count() > deleted {
            LanceFixture.delete(&self.0, &[100 + deleted as i64]).await.unwrap();
            self.1.store(deleted + 1, Ordering::Relaxed);
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_fragment_that_a_writer_keeps_changing_does_not_keep_the_others_from_expiring() {
    let scratch = Scratch::new();
    let location = scratch.table(0..2).await;
    let straddling: Vec<_> = (2..200).map(|id| Row { id, time: Some(day(id)) }).collect();
    LanceFixture.append(&location, &straddling).await.unwrap();
    let mut table = behind(Arc::new(Deleting(location.clone(), AtomicUsize::new(0))), &location).await;

    assert_eq!(table.expire(&before_day(5), &Provenance::default()).await.unwrap().rows_expired, 2);
    assert_eq!(ids(&location).await[..4], [2, 3, 4, 5]);
    assert_eq!(open(&location).await.expire(&before_day(5), &Provenance::default()).await.unwrap().rows_expired, 3);
}

#[tokio::test]
async fn a_delete_during_an_indexed_compaction_fails_nothing_and_leaves_no_unsent_file() {
    /// Deletes a row of the first group, once the compaction has committed this many versions.
    struct After(Location, usize, Mutex<bool>);

    #[async_trait]
    impl Gate for After {
        async fn check(&self) -> Result<(), String> {
            if versions(&self.0).await.len() == self.1 && !std::mem::replace(&mut self.2.lock().unwrap(), true) {
                LanceFixture.delete(&self.0, &[0]).await.unwrap();
            }
            Ok(())
        }
    }

    // The first commit reserves the new fragments' ids, and the second follows the remap.
    for commits in [0, 1] {
        let scratch = Scratch::new();
        let location = scratch.table(0..0).await;
        for first in [0, 2, 4, 6] {
            LanceFixture.append(&location, &[first, first + 1].map(|id| Row { id, time: None })).await.unwrap();
        }
        LanceFixture.index(&location).await.unwrap();
        let parts = open(&location).await.facts(&FactsOptions::default()).await.unwrap().parts;
        let mut table = behind(Arc::new(After(location.clone(), 6 + commits, Mutex::new(false))), &location).await;

        let groups = [Group::of(&parts[..2]), Group::of(&parts[2..])];
        assert_eq!(table.compact(&groups, &Provenance::default()).await.unwrap().parts_compacted, 4);
        assert_eq!(ids(&location).await, Vec::from_iter(1..8));
        let orphans = table.inspection().unwrap().inspect().await.unwrap().orphans;
        assert!(orphans.iter().all(|orphan| !orphan.may_hold_rows), "{orphans:?}");
    }
}

#[tokio::test]
async fn a_running_cleanup_deletes_nothing_once_a_hold_is_placed() {
    let scratch = Scratch::new();
    let location = scratch.table(0..30).await;
    let transactions = || scratch.path().join("t.lance/_transactions").read_dir().unwrap().count();
    let mut table = retaining(1).with_delete_rate(10.try_into().unwrap()).open(&location, None).await.unwrap();
    let hold = async {
        while transactions() == 31 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        open(&location).await.holds().unwrap().hold("case").await.unwrap();
        transactions()
    };
    let (cleanup, left) = tokio::join!(table.clean_up(Duration::ZERO), hold);
    assert!(matches!(cleanup, Err(Error::Stopped { .. })), "{cleanup:?}");
    assert_eq!(transactions(), left);
}

#[tokio::test]
async fn a_scrub_whose_index_loses_a_race_leaves_no_file_that_blocks_erasure() {
    /// Builds the same index, once lake has built its own.
    struct Indexing(Location, Mutex<bool>);

    #[async_trait]
    impl Gate for Indexing {
        async fn check(&self) -> Result<(), String> {
            let segments = Path::new(self.0.as_str()).join("_indices").read_dir().unwrap().count();
            if segments == 2 && !std::mem::replace(&mut self.1.lock().unwrap(), true) {
                LanceFixture.index(&self.0).await.unwrap();
            }
            Ok(())
        }
    }

    let scratch = Scratch::new();
    let location = scratch.table(0..3).await;
    LanceFixture.index(&location).await.unwrap();
    let gate = Arc::new(Indexing(location.clone(), Mutex::new(false)));
    let mut table = behind(gate.clone(), &location).await;
    table.erasure().unwrap().scrub(&Provenance::default()).await.unwrap();
    assert!(*gate.1.lock().unwrap(), "there was no race");
    assert_eq!(table.erasure().unwrap().remains().await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_group_that_keeps_losing_to_a_writer_is_merged_in_pieces() {
    /// Deletes a row of the first fragment whenever lake has written a merged file.
    struct Upserting(Location, Mutex<HashSet<OsString>>, AtomicUsize);

    #[async_trait]
    impl Gate for Upserting {
        async fn check(&self) -> Result<(), String> {
            let files = Path::new(self.0.as_str()).join("data").read_dir().unwrap();
            let new = files.filter(|file| self.1.lock().unwrap().insert(file.as_ref().unwrap().file_name())).count();
            if new > 0 {
                LanceFixture.delete(&self.0, &[100 + self.2.fetch_add(1, Ordering::Relaxed) as i64]).await.unwrap();
            }
            Ok(())
        }
    }

    let scratch = Scratch::new();
    let location = scratch.table(0..0).await;
    LanceFixture.append(&location, &Vec::from_iter((100..200).map(|id| Row { id, time: None }))).await.unwrap();
    append(&location, 1..24).await;
    let parts = open(&location).await.facts(&FactsOptions::default()).await.unwrap().parts;
    let gate = Arc::new(Upserting(location.clone(), Mutex::default(), AtomicUsize::new(0)));
    let mut table = behind(gate.clone(), &location).await;

    assert_eq!(table.compact(&[Group::of(&parts)], &Provenance::default()).await.unwrap().parts_compacted, 16);
    assert_eq!(ids(&location).await, Vec::from_iter((1..24).chain(100 + gate.2.load(Ordering::Relaxed) as i64..200)));
}

#[tokio::test]
async fn a_refresh_that_loses_more_versions_than_lance_would_retry_is_built_only_once() {
    const LOST_VERSIONS: i64 = 25;

    /// Takes the version that lake is about to commit, and notes the index segments that are on disk then.
    struct Appending(Location, Mutex<HashSet<OsString>>, AtomicUsize);

    #[async_trait]
    impl Gate for Appending {
        async fn check(&self) -> Result<(), String> {
            let segments = Path::new(self.0.as_str()).join("_indices").read_dir().unwrap();
            self.1.lock().unwrap().extend(segments.map(|segment| segment.unwrap().file_name()));
            let turn = self.2.fetch_add(1, Ordering::Relaxed) as i64;
            if turn < LOST_VERSIONS {
                append(&self.0, 5 + turn..6 + turn).await;
            }
            Ok(())
        }
    }

    let scratch = Scratch::new();
    let location = scratch.table(0..3).await;
    LanceFixture.index(&location).await.unwrap();
    append(&location, 3..5).await;
    let gate = Arc::new(Appending(location.clone(), Mutex::default(), AtomicUsize::new(0)));
    let mut table = behind(gate.clone(), &location).await;

    assert!(table.refresh_indices(&Provenance::default()).await.unwrap().rows_indexed >= 2);
    assert_eq!(gate.1.lock().unwrap().len(), 2, "the old segment, and one new one");
    assert_eq!(ids(&location).await, Vec::from_iter(0..5 + LOST_VERSIONS));
}
