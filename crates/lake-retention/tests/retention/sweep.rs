use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::RunStatus;
use lake_engine::testing::{Fixture, MemoryEngine, Row};
use lake_engine::{Cache, Discovered, Error, Location, Result, Table, TableEngine, async_trait, wall_clock};
use lake_retention::{DatasetSettings, DatasetStatus, Stop, SweepOptions, SweepReport};
use tokio::sync::Notify;

use crate::setup::{NOW, Setup, keep, worker};

/// Misbehaves on opening the tables whose names say so.
#[derive(Default)]
struct Troubled {
    memory: MemoryEngine,
    arrived: Notify,
    resume: Notify,
}

#[async_trait]
impl TableEngine for Troubled {
    async fn locate(&self, uri: &str) -> Result<Location> {
        self.memory.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.memory.discover(root).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        match location.as_str() {
            "db/fails" => return Err(Error::NotFound { location: location.to_string() }),
            "db/panics" => panic!("on purpose"),
            "db/stalls" => {
                self.arrived.notify_one();
                self.resume.notified().await;
            }
            _ => {}
        }
        self.memory.open(location, cache).await
    }
}

fn statuses(report: &SweepReport) -> Vec<DatasetStatus> {
    report.datasets.iter().map(|dataset| dataset.status).collect()
}

/// Sweeps one dataset at a time, and runs `meanwhile` while the sweep is stalled on `prod/stalls`.
async fn stalled_sweep(setup: &Setup, meanwhile: impl Future<Output = ()>) -> SweepReport {
    stoppable_sweep(setup, Stop::default(), meanwhile).await
}

async fn stoppable_sweep(setup: &Setup, stop: Stop, meanwhile: impl Future<Output = ()>) -> SweepReport {
    let engine = Arc::new(Troubled { memory: setup.memory.clone(), ..Troubled::default() });
    let retention = worker(&setup.home, engine.clone()).await;
    let mut options = SweepOptions::new(NOW);
    (options.jobs, options.stop) = (1.try_into().unwrap(), stop);
    let interfere = async {
        engine.arrived.notified().await;
        meanwhile.await;
        engine.resume.notify_one();
    };
    tokio::join!(retention.sweep(options, |_, _| ()), interfere).0.unwrap()
}

#[tokio::test]
async fn a_dataset_that_fails_panics_or_hangs_does_not_stop_the_others() {
    let setup = Setup::new().await;
    for name in ["fails", "panics", "stalls", "works"] {
        setup.dataset(name, 0..100).await;
    }
    let retention =
        worker(&setup.home, Arc::new(Troubled { memory: setup.memory.clone(), ..Troubled::default() })).await;
    let mut options = SweepOptions::new(NOW);
    (options.jobs, options.timeout) = (1.try_into().unwrap(), Duration::from_secs(3));
    let report = retention.sweep(options, |_, _| ()).await.unwrap();

    assert_eq!((report.swept, report.errors, report.datasets[3].work.rows_expired), (1, 3, 9));
    for (dataset, cause) in report.datasets.iter().zip(["nothing exists", "on purpose", "timed out"]) {
        assert!(dataset.error.as_ref().unwrap().contains(cause), "{dataset:?}");
    }
    let run = retention.catalog().runs(1).await.unwrap().remove(0);
    assert_eq!((run.status, run.swept, run.errors), (RunStatus::Failed, 1, 3));
    assert_eq!(setup.sweep(false).await.swept, 4, "no lease is left behind");
}

#[tokio::test]
async fn two_sweeps_at_once_share_the_datasets() {
    use DatasetStatus::{Skipped, Swept};
    let setup = Setup::new().await;
    for name in ["stalls", "z"] {
        setup.dataset(name, 0..100).await;
    }
    let first =
        stalled_sweep(&setup, async { assert_eq!(statuses(&setup.sweep(false).await), [Skipped, Swept]) }).await;
    assert_eq!(statuses(&first), [Swept, Skipped]);
}

#[tokio::test]
async fn a_policy_lengthened_during_a_sweep_saves_the_rows() {
    let setup = Setup::new().await;
    let tables = [setup.dataset("stalls", 0..100).await, setup.dataset("z", 0..100).await];
    let report = stalled_sweep(&setup, async { drop(setup.force(&keep("prod", 365)).await) }).await;
    assert_eq!(statuses(&report), [DatasetStatus::Skipped, DatasetStatus::Idle]);
    assert_eq!([setup.rows(&tables[0]).await, setup.rows(&tables[1]).await], [100, 100]);
}

#[tokio::test]
async fn only_a_dry_run_takes_a_time_in_the_future() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..10).await;
    let mut options = SweepOptions::new(wall_clock() + TimeDelta::minutes(5));
    let refused = setup.retention.sweep(options.clone(), |_, _| ()).await;
    assert!(matches!(refused, Err(lake_retention::Error::FutureSweep { .. })));
    options.dry_run = true;
    assert_eq!(setup.retention.sweep(options, |_, _| ()).await.unwrap().datasets[0].work.rows_expired, 10);
    assert_eq!(setup.rows(&table).await, 10);
}

#[tokio::test]
async fn a_dataset_can_opt_out_of_expiry_and_of_index_refresh() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..100).await;
    setup.memory.index(&table).await.unwrap();
    setup.memory.append(&table, &[Row { id: -1, time: Some(NOW) }]).await.unwrap();
    let mut settings = DatasetSettings::default();
    (settings.time_column, settings.refresh_indices) = (Some(None), Some(false));
    setup.force(&setup.retention.update("prod/a".parse().unwrap(), settings).await.unwrap()).await;
    assert_eq!(statuses(&setup.sweep(false).await), [DatasetStatus::Idle]);
}

#[tokio::test]
async fn the_rewrite_cap_is_shared_puts_off_no_expiry_and_the_next_sweep_continues() {
    let setup = Setup::new().await;
    for name in ["a", "b"] {
        let table = setup.dataset(name, 100..105).await;
        for id in 0..6 {
            setup.memory.append(&table, &[Row { id, time: Some(NOW) }]).await.unwrap();
        }
    }
    let mut options = SweepOptions::new(NOW);
    options.max_rewrite_bytes = Some(700);
    let mut totals = Vec::new();
    for _ in 0..3 {
        let datasets = setup.retention.sweep(options.clone(), |_, _| ()).await.unwrap().datasets;
        let [a, b] = [0, 1]
            .map(|at| [datasets[at].work.rows_expired, datasets[at].work.bytes_written, datasets[at].bytes_deferred]);
        totals.push([a[0] + b[0], a[1] + b[1], a[2] + b[2]]);
    }
    assert_eq!(totals, [[10, 600, 600], [0, 600, 0], [0, 0, 0]]);
}

#[tokio::test]
async fn a_sweep_that_is_told_to_stop_changes_no_more_and_leaves_the_rest_to_the_next() {
    let setup = Setup::new().await;
    let tables = [setup.dataset("stalls", 0..100).await, setup.dataset("z", 0..100).await];
    let stop = Stop::default();
    let report = stoppable_sweep(&setup, stop.clone(), async { stop.request() }).await;
    assert_eq!((report.stopped, report.skipped, setup.rows(&tables[0]).await), (true, 2, 100));
    assert_eq!(setup.retention.catalog().runs(1).await.unwrap()[0].status, RunStatus::Stopped);
    assert_eq!(statuses(&setup.sweep(false).await), [DatasetStatus::Swept; 2]);
}

#[tokio::test]
async fn a_hold_waits_for_the_running_sweep_which_then_deletes_nothing() {
    let setup = Setup::new().await;
    let (table, target) = (setup.dataset("stalls", 0..100).await, "prod/stalls".parse().unwrap());
    let mut adding = Box::pin(setup.retention.add_hold(&target, "a case"));
    let is_recorded = async || {
        !worker(&setup.home, Arc::new(setup.memory.clone()))
            .await
            .catalog()
            .view()
            .await
            .unwrap()
            .holds(None)
            .await
            .unwrap()
            .is_empty()
    };
    let waits = async {
        while !is_recorded().await {
            assert!(tokio::time::timeout(Duration::from_millis(50), &mut adding).await.is_err());
        }
        assert!(tokio::time::timeout(Duration::from_millis(300), &mut adding).await.is_err());
    };
    assert_eq!(statuses(&stalled_sweep(&setup, waits).await), [DatasetStatus::Skipped]);
    assert_eq!(adding.await.unwrap().tables, 1);
    assert_eq!((statuses(&setup.sweep(false).await), setup.rows(&table).await), (vec![DatasetStatus::Held], 100));
}
