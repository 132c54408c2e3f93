//! Runs a sweep: takes the datasets' leases, plans each dataset, runs its steps, and reports.
//!
//! This file starts and ends a run. [`worker`] shares out the datasets, and [`dataset`] sweeps one of them.

pub(crate) mod alerts;
mod dataset;
mod dropped;
mod erasure;
mod idle;
mod lease_batch;
pub(crate) mod options;
pub(crate) mod report;
pub(crate) mod table_size;
pub(crate) mod worker;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lake_catalog::{LEASE_TIME, Run, Target};
use lake_engine::{Timestamp, wall_clock};

use self::options::SweepOptions;
use self::report::{DatasetStatus, SweepReport};
use self::worker::Worker;
use crate::{Result, Retention};

/// Often enough that a worker with nothing left to claim soon learns that the others are alive.
const HEARTBEAT: Duration = Duration::from_secs(LEASE_TIME.as_secs() / 15);

const PROGRESS_EVERY: Duration = Duration::from_millis(500);

/// A sweep that is on record and has not yet taken any dataset. Dropping it is the same as killing it.
pub struct Sweep(Arc<Worker>);

impl Retention {
    /// Sweeps the datasets in scope. `progress` is called with the number that are finished, and the total.
    pub async fn sweep(&self, options: SweepOptions, progress: impl Fn(usize, usize) + Sync) -> Result<SweepReport> {
        self.start_sweep(options).await?.run(progress).await
    }

    /// The first half of [`Retention::sweep`], for a caller that needs the run's number before its end.
    pub async fn start_sweep(&self, options: SweepOptions) -> Result<Sweep> {
        options.check()?;
        let scope = options.scope.as_ref();
        if let Some(scope) = scope {
            self.policy(scope).await?;
        }
        let run = match &options.pass_name {
            _ if options.dry_run => None,
            Some(name) => {
                Some(self.catalog.start_named_run(name, &self.actor, scope, [options.now, wall_clock()]).await?)
            }
            None => Some(self.catalog.start_run(&self.actor, scope, options.now, wall_clock()).await?),
        };
        Ok(self.sweep_for(options, run))
    }

    /// Starts a real sweep of all datasets, unless the pass that was due at `due` is over.
    ///
    /// If another run is already working on that pass, this one joins it only if `help` is true.
    pub async fn start_daily_sweep(&self, options: SweepOptions, due: Timestamp, help: bool) -> Result<Option<Sweep>> {
        let options = SweepOptions { scope: None, dry_run: false, ..options };
        options.check()?;
        let run = self.catalog.start_daily_run(&self.actor, due, help, options.now).await?;
        Ok(run.map(|run| self.sweep_for(options, Some(run))))
    }

    fn sweep_for(&self, options: SweepOptions, run: Option<Run>) -> Sweep {
        let rewrite_budget = Mutex::new(options.max_rewrite_bytes);
        Sweep(Arc::new(Worker {
            retention: self.clone(),
            options,
            run: run.map(Arc::new),
            rewrite_budget,
            is_cut_short: false.into(),
            mounted: Default::default(),
            too_many_idle: Default::default(),
        }))
    }
}

impl Sweep {
    /// The run's number. A dry run has none.
    pub fn run_id(&self) -> Option<u64> {
        self.0.run.as_deref().map(Run::id)
    }

    /// Does the work. `progress` is called with the number of datasets that are finished, and the total.
    pub async fn run(self, progress: impl Fn(usize, usize) + Sync) -> Result<SweepReport> {
        let (worker, counts) = (self.0, [AtomicU64::new(0), AtomicU64::new(0)]);
        let progress = |done: usize, total: usize| {
            counts.iter().zip([done, total]).for_each(|(count, now)| count.store(now as u64, Ordering::Relaxed));
            progress(done, total);
        };
        let reports = tokio::select! {
            reports = worker.sweep_all(progress) => reports?,
            never = heartbeats(worker.run.as_deref()) => match never {},
            never = note_progress(worker.run.as_deref(), &counts) => match never {},
        };

        let report = SweepReport::new(worker.run.as_deref(), worker.options.now, worker.is_stopping(), reports);
        if let Some(run) = &worker.run {
            let idle = report
                .datasets
                .iter()
                .filter(|dataset| matches!(dataset.status, DatasetStatus::Idle | DatasetStatus::Held))
                .count();
            let stopped = report.stopped || worker.is_cut_short.load(Ordering::Relaxed);
            // The tables have changed by now, and their report matters more than the record of the run.
            let noted = run.note_omissions(&report.omissions()).await;
            if let Err(error) = run.finish(idle as u64, report.skipped, stopped, wall_clock()).await.and(noted) {
                tracing::warn!(%error, "could not record the end of the run");
            }
            let only = worker.options.scope.as_ref().map(Target::environment);
            worker
                .options
                .alerts
                .send(&worker.retention.catalog, only, Some(&**run).filter(|_| report.errors == 0))
                .await;
        }
        Ok(report)
    }
}

/// Lets a page show how far the run is. A failure only leaves that out of date.
async fn note_progress(run: Option<&Run>, counts: &[AtomicU64; 2]) -> std::convert::Infallible {
    let mut noted = [0, 0];
    loop {
        tokio::time::sleep(PROGRESS_EVERY).await;
        let now = counts.each_ref().map(|count| count.load(Ordering::Relaxed));
        if let Some(run) = run.filter(|_| now != noted)
            && run.note_progress(now[0], now[1]).await.is_ok()
        {
            noted = now;
        }
    }
}

async fn heartbeats(run: Option<&Run>) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        if let Some(run) = run
            && let Err(error) = run.heartbeat().await
        {
            tracing::warn!(%error, "could not renew the run's leases");
        }
    }
}
