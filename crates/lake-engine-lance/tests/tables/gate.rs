//! Closed gates, and changes that other writers make between an operation's last read and its write.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use lake_engine::testing::{Fixture, Row};
use lake_engine::{Error, FactsOptions, Gate, Group, Location, Provenance, Table, TableEngine, async_trait};
use lake_engine_lance::LanceFixture;

use crate::scratch::{Scratch, append, before_day, ids, open, retaining, stock, versions};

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
    let mut opened = retaining(1).open(table, None).await.unwrap();
    opened.set_gate(Arc::new(Meanwhile(Mutex::new(Some(work(table.clone()).boxed())))));
    opened
}

#[tokio::test]
async fn a_shut_gate_stops_every_commit_and_deletion() {
    let scratch = Scratch::new();
    let location = scratch.table(0..12).await;
    LanceFixture.index(&location).await.unwrap();
    append(&location, 12..14).await;
    let (before, why) = (versions(&location).await, Provenance::default());
    let mut table = open(&location).await;
    let parts = table.facts(&FactsOptions::default()).await.unwrap().parts;
    table.set_gate(Arc::new(Shut));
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
