//! Whatever other writers do, expiry from cached time ranges agrees with a plain row filter.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, TimestampMicrosecondArray};
use lake_engine::testing::{Fixture, Row};
use lake_engine::{Cache, FactsOptions, Location, Merger, Provenance, TableEngine};
use lake_engine_lance::{LanceEngine, LanceFixture};
use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance::dataset::{
    ColumnAlteration, MergeInsertBuilder, MergeInsertWriteMode, NewColumnTransform, UpdateBuilder, WhenMatched,
    WhenNotMatched,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::scratch::{Scratch, before_day, day, ids, open, stock};

#[derive(Clone, Debug)]
enum Action {
    Append(Vec<Option<i64>>),
    Delete {
        modulus: i64,
    },
    /// Moves the rows to a new fragment.
    Update {
        modulus: i64,
        day: i64,
    },
    /// Gives their fragments a new file for the time column, under the same fragment id.
    UpdateInPlace {
        modulus: i64,
        day: i64,
    },
    ReplaceColumn {
        days: i64,
    },
    Compact,
    Restore {
        back: u64,
    },
    Recreate(Vec<Option<i64>>),
}

/// Other writers act, and then lake expires with a cache from `cache_age` rounds ago.
#[derive(Clone, Debug)]
struct Round {
    actions: Vec<Action>,
    cutoff: i64,
    cache_age: usize,
    compact: bool,
}

fn round() -> impl Strategy<Value = Round> {
    let days = || prop::collection::vec(prop::option::weighted(0.9, 0..10_i64), 1..5);
    let action = prop_oneof![
        4 => days().prop_map(Action::Append),
        1 => (2..4_i64).prop_map(|modulus| Action::Delete { modulus }),
        1 => (1..3_i64, 0..10_i64).prop_map(|(modulus, day)| Action::Update { modulus, day }),
        2 => (1..3_i64, 0..10_i64).prop_map(|(modulus, day)| Action::UpdateInPlace { modulus, day }),
        1 => (-5..5_i64).prop_map(|days| Action::ReplaceColumn { days }),
        1 => Just(Action::Compact),
        1 => (1..4_u64).prop_map(|back| Action::Restore { back }),
        1 => days().prop_map(Action::Recreate),
    ];
    (prop::collection::vec(action, 0..3), 0..8_i64, 0..3_usize, any::<bool>())
        .prop_map(|(actions, cutoff, cache_age, compact)| Round { actions, cutoff, cache_age, compact })
}

struct Writer {
    scratch: Scratch,
    table: Location,
    next_id: i64,
    /// The oldest version that has the time column under its own name, as do all since.
    restorable_from: u64,
}

impl Writer {
    async fn append(&mut self, days: &[Option<i64>]) {
        let rows: Vec<_> = (self.next_id..).zip(days).map(|(id, number)| Row { id, time: number.map(day) }).collect();
        self.next_id += rows.len() as i64;
        LanceFixture.append(&self.table, &rows).await.unwrap();
    }

    async fn act(&mut self, action: &Action) -> lance::Result<()> {
        let mut dataset = stock(&self.table).await;
        match *action {
            Action::Append(ref days) => self.append(days).await,
            Action::Delete { modulus } => drop(dataset.delete(&format!("id % {modulus} = 0")).await?),
            Action::Update { modulus, day: number } => {
                let update = UpdateBuilder::new(Arc::new(dataset)).update_where(&format!("id % {modulus} = 0"))?;
                let time = format!("TIMESTAMP '{}'", day(number).format("%F %T"));
                update.set("ts", &time)?.build()?.execute().await?;
            }
            Action::UpdateInPlace { modulus, day: number } => {
                let ids = Int64Array::from_iter_values((0..self.next_id).filter(|id| id % modulus == 0));
                let times = TimestampMicrosecondArray::from_value(day(number).timestamp_micros(), ids.len());
                let columns =
                    [("id", Arc::new(ids) as ArrayRef, false), ("ts", Arc::new(times.with_timezone("UTC")), true)];
                let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
                let mut merge = MergeInsertBuilder::try_new(Arc::new(dataset), vec!["id".into()])?;
                merge.when_matched(WhenMatched::UpdateAll).when_not_matched(WhenNotMatched::DoNothing);
                merge.write_mode(MergeInsertWriteMode::RewriteColumns);
                merge
                    .try_build()?
                    .execute_reader(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()))
                    .await?;
            }
            Action::ReplaceColumn { days } => {
                let times = dataset.scan().project(&["ts"])?.try_into_batch().await?;
                let times = times.column(0).as_primitive::<TimestampMicrosecondType>();
                let shifted = times.unary::<_, TimestampMicrosecondType>(|time| time + days * 86_400_000_000);
                let columns = [("new", Arc::new(shifted.with_timezone("UTC")) as ArrayRef, true)];
                let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
                let batches = (batch.num_rows() > 0).then(|| Ok(batch.clone()));
                let reader = Box::new(RecordBatchIterator::new(batches, batch.schema()));
                dataset.add_columns(NewColumnTransform::Reader(reader), None, None).await?;
                dataset.drop_columns(&["ts"]).await?;
                dataset.alter_columns(&[ColumnAlteration::new("new".into()).rename("ts".into())]).await?;
                self.restorable_from = dataset.version_id();
            }
            Action::Compact => _ = compact_files(&mut dataset, CompactionOptions::default(), None).await?,
            Action::Restore { back } => {
                let version = dataset.version_id().saturating_sub(back).max(self.restorable_from);
                dataset.checkout_version(version).await?.restore().await?;
            }
            Action::Recreate(ref days) => {
                LanceFixture.create(&self.scratch.root, "t").await.unwrap();
                self.restorable_from = 1;
                self.append(days).await;
            }
        }
        Ok(())
    }

    /// The ids that a filter over every row keeps, and how many it drops.
    async fn filter(&self, cutoff: i64) -> (Vec<i64>, u64) {
        let rows = stock(&self.table).await.scan().project(&["id", "ts"]).unwrap().try_into_batch().await.unwrap();
        let (ids, times) =
            (rows["id"].as_primitive::<Int64Type>(), rows["ts"].as_primitive::<TimestampMicrosecondType>());
        let stays = |time: &Option<i64>| time.is_none_or(|time| time >= day(cutoff).timestamp_micros());
        let mut kept: Vec<_> =
            ids.values().iter().zip(times).filter(|(_, time)| stays(time)).map(|(id, _)| *id).collect();
        kept.sort_unstable();
        let dropped = (ids.len() - kept.len()) as u64;
        (kept, dropped)
    }
}

async fn play(rounds: Vec<Round>) {
    let scratch = Scratch::new();
    let mut writer = Writer { table: scratch.table(0..0).await, scratch, next_id: 0, restorable_from: 1 };
    writer.append(&[Some(8), Some(9)]).await;
    let mut caches: Vec<Option<Cache>> = Vec::new();
    for Round { actions, cutoff, cache_age, compact } in rounds {
        for action in &actions {
            Box::pin(writer.act(action)).await.unwrap();
        }
        let (kept, dropped) = writer.filter(cutoff).await;
        let cache = caches.iter().rev().nth(cache_age).or(caches.last()).cloned().flatten();
        let mut table = LanceEngine::local().open(&writer.table, cache).await.unwrap();
        let mut options = FactsOptions::default();
        options.expiry = Some(before_day(cutoff));

        assert_eq!(table.facts(&options).await.unwrap().total(|part| part.due_rows), dropped);
        assert_eq!(table.expire(&before_day(cutoff), &Provenance::default()).await.unwrap().rows_expired, dropped);
        let mut merger = Merger::new(None);
        merger.merge(table.facts(&options).await.unwrap().parts.iter().filter(|_| compact));
        for batch in merger.into_batches() {
            table.compact(&batch.groups, &Provenance::default()).await.unwrap();
        }
        assert_eq!(table.facts(&options).await.unwrap().total(|part| part.due_rows), 0);
        assert_eq!(ids(&writer.table).await, kept);
        caches.push(table.cache());
    }
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_shrink_iters: 50, ..Config::default() })]

    #[test]
    fn expiry_by_remembered_ranges_agrees_with_a_row_filter(rounds in prop::collection::vec(round(), 4..8)) {
        tokio::runtime::Runtime::new().unwrap().block_on(Box::pin(play(rounds)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conflict_with_a_concurrent_writer_is_retried_and_loses_nothing() {
    let scratch = Scratch::new();
    let table = scratch.table(0..0).await;
    let rows: Vec<_> = (0..40).map(|id| Row { id, time: Some(day(id)) }).collect();
    LanceFixture.append(&table, &rows).await.unwrap();

    // Both writers keep changing the same fragment, one from each end.
    let location = table.clone();
    let writer = tokio::spawn(async move {
        for id in 30..40 {
            LanceFixture.delete(&location, &[id]).await.unwrap();
        }
    });
    let mut opened = open(&table).await;
    for cutoff in 1..=20 {
        assert_eq!(opened.expire(&before_day(cutoff), &Provenance::default()).await.unwrap().rows_expired, 1);
    }
    writer.await.unwrap();
    assert_eq!(ids(&table).await, Vec::from_iter(20..30));
}
