//! Starts and ends a sweep.

pub(crate) mod brake;
pub(crate) mod dataset;
pub(crate) mod gate;
pub(crate) mod isolate;
pub(crate) mod lease_batch;
pub(crate) mod report;
pub(crate) mod worker;

use std::num::NonZeroUsize;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lake_catalog::{LEASE_TIME, Run, Target};
use lake_engine::{Timestamp, wall_clock};
use tokio_util::sync::CancellationToken;

use crate::sweep::worker::Worker;
use crate::{DatasetStatus, Error, Result, Retention, SweepReport};

/// Often enough that a worker with nothing left to claim soon learns that the others are alive.
const HEARTBEAT: Duration = Duration::from_secs(LEASE_TIME.as_secs() / 15);

/// Ends a sweep early. Clones share the request.
#[derive(Clone, Debug, Default)]
pub struct Stop(pub(crate) CancellationToken);

impl Stop {
    /// The sweep takes no more datasets, starts no more commits or deletions, and frees its leases.
    pub fn request(&self) {
        self.0.cancel();
    }
}

/// How a sweep runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepOptions {
    /// The time that rows' ages are counted from. Only a dry run may take one in the future.
    pub now: Timestamp,
    /// Whether an operator gave `now`, which releases the brake. Otherwise it is taken for a reading of the clock.
    pub now_is_confirmed: bool,
    /// The environment or dataset to limit it to.
    pub scope: Option<Target>,
    /// Reports what would be done, and writes to neither the tables nor the catalog.
    pub dry_run: bool,
    /// Overrides every environment's grace period.
    pub grace: Option<Duration>,
    /// How many datasets it works on at once.
    pub jobs: NonZeroUsize,
    /// The most that compaction may rewrite, over all datasets. Expiry is never put off by it.
    pub max_rewrite_bytes: Option<u64>,
    /// How long one dataset may take.
    pub timeout: Duration,
    /// Keep a clone of it to end the sweep early.
    pub stop: Stop,
}

impl SweepOptions {
    /// A real sweep of every dataset as of `now`, four at a time and for at most six hours each.
    pub fn new(now: Timestamp) -> Self {
        let (jobs, timeout) = (NonZeroUsize::MIN.saturating_add(3), Duration::from_secs(6 * 60 * 60));
        Self {
            now,
            now_is_confirmed: false,
            scope: None,
            dry_run: false,
            grace: None,
            jobs,
            max_rewrite_bytes: None,
            timeout,
            stop: Stop::default(),
        }
    }

    /// Refuses a real sweep as of a time in the future.
    pub fn check(&self) -> Result<()> {
        if !self.dry_run && self.now > wall_clock() { Err(Error::FutureSweep { now: self.now }) } else { Ok(()) }
    }
}

/// A sweep that is on record and has not yet taken any dataset. Dropping it is the same as killing it.
pub struct Sweep(Arc<Worker>);

impl Retention {
    /// Sweeps the datasets in scope. `progress` hears how many are finished, and of how many.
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
        let run = match options.dry_run {
            true => None,
            false => Some(self.catalog.start_run(&self.actor, scope, options.now, wall_clock()).await?),
        };
        Ok(self.sweep_for(options, run))
    }

    /// Starts a real sweep of all datasets, unless the pass that was due at `due` is over.
    ///
    /// It joins another run that is at work on that pass only with `help`.
    pub async fn start_daily_sweep(&self, options: SweepOptions, due: Timestamp, help: bool) -> Result<Option<Sweep>> {
        let options = SweepOptions { scope: None, dry_run: false, ..options };
        options.check()?;
        let run = self.catalog.start_daily_run(&self.actor, due, help, options.now).await?;
        Ok(run.map(|run| self.sweep_for(options, Some(run))))
    }

    fn sweep_for(&self, options: SweepOptions, run: Option<Run>) -> Sweep {
        let rewrite_budget = Mutex::new(options.max_rewrite_bytes);
        Sweep(Arc::new(Worker { retention: self.clone(), options, run, rewrite_budget, is_cut_short: false.into() }))
    }
}

impl Sweep {
    /// The run's number. A dry run has none.
    pub fn run_id(&self) -> Option<u64> {
        self.0.run.as_ref().map(Run::id)
    }

    /// Does the work. `progress` hears how many datasets are finished, and of how many.
    pub async fn run(self, progress: impl Fn(usize, usize) + Sync) -> Result<SweepReport> {
        let worker = self.0;
        let reports = tokio::select! {
            reports = worker.visit_all(progress) => reports?,
            never = heartbeats(worker.run.as_ref()) => match never {},
        };

        let report = SweepReport::new(worker.run.as_ref(), worker.options.now, worker.is_stopping(), reports);
        if let Some(run) = &worker.run {
            let idle = report
                .datasets
                .iter()
                .filter(|dataset| matches!(dataset.status, DatasetStatus::Idle | DatasetStatus::Held))
                .count();
            let stopped = report.stopped || worker.is_cut_short.load(Ordering::Relaxed);
            // The tables have changed by now, and their report matters more than the record of the run.
            if let Err(error) = run.finish(idle as u64, report.skipped, stopped, wall_clock()).await {
                tracing::warn!(%error, "could not record the end of the run");
            }
        }
        Ok(report)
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
