//! Runs the datasets of a sweep side by side, each under a lease and out of the others' way.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, LEASE_TIME, Run, Target};
use lake_engine::{Cache, Timestamp, wall_clock};
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::apply::{Pass, Visit};
use crate::{DatasetReport, DatasetStatus, Error, Result, Retention, SweepReport};

/// How a sweep runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepOptions {
    /// The time that rows' ages are counted from. Only a dry run may take one in the future.
    pub now: Timestamp,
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
}

impl SweepOptions {
    /// A real sweep of every dataset as of `now`, four at a time and for at most six hours each.
    pub fn new(now: Timestamp) -> Self {
        let (jobs, timeout) = (NonZeroUsize::MIN.saturating_add(3), Duration::from_secs(6 * 60 * 60));
        Self { now, scope: None, dry_run: false, grace: None, jobs, max_rewrite_bytes: None, timeout }
    }

    /// Refuses a real sweep as of a time in the future.
    pub fn check(&self) -> Result<()> {
        if !self.dry_run && self.now > wall_clock() { Err(Error::FutureSweep { now: self.now }) } else { Ok(()) }
    }
}

impl Retention {
    /// Sweeps the datasets in scope. `progress` hears how many are finished, and of how many.
    pub async fn sweep(&self, options: SweepOptions, progress: impl Fn(usize, usize) + Sync) -> Result<SweepReport> {
        options.check()?;
        let scope = options.scope.as_ref();
        if let Some(scope) = scope {
            self.policy(scope).await?;
        }
        let run = match options.dry_run {
            true => None,
            false => Some(self.catalog.start_run(&self.actor, scope, options.now, wall_clock()).await?),
        };
        let rewrite_budget = Mutex::new(options.max_rewrite_bytes);
        let pass = Arc::new(Pass { retention: self.clone(), options, run, rewrite_budget });
        let reports = tokio::select! {
            reports = pass.visit_all(progress) => reports?,
            never = heartbeats(pass.run.as_ref()) => match never {},
        };

        let report = SweepReport::new(pass.run.as_ref().map(Run::id), pass.options.now, reports);
        if let Some(run) = &pass.run {
            let idle = report.datasets.iter().filter(|dataset| dataset.status == DatasetStatus::Idle).count();
            // The tables have changed by now, and their report matters more than the record of the run.
            if let Err(error) = run.finish(idle as u64, report.skipped, wall_clock()).await {
                tracing::warn!(%error, "could not record the end of the run");
            }
        }
        Ok(report)
    }
}

impl Pass {
    async fn visit_all(self: &Arc<Self>, progress: impl Fn(usize, usize) + Sync) -> Result<Vec<DatasetReport>> {
        let SweepOptions { scope, dry_run, timeout, jobs, .. } = &self.options;
        let (newcomers, mut reports) = self.retention.follow_roots(scope.as_ref(), *dry_run, *timeout).await?;
        let mut datasets = self.retention.catalog.view().await?.datasets(scope.as_ref()).await?;
        match &self.run {
            None => datasets.extend(newcomers.iter().cloned()),
            Some(run) => {
                for outcome in reports.iter().filter_map(DatasetReport::outcome).collect::<Vec<_>>() {
                    run.record(&outcome).await?;
                }
            }
        }

        let newcomers: std::collections::HashSet<_> = newcomers.into_iter().map(|dataset| dataset.id).collect();
        let (finished, total) = (AtomicUsize::new(0), datasets.len());
        progress(0, total);
        let visits = stream::iter(datasets).map(|dataset| async {
            let (name, discovered) = (dataset.id.to_string(), newcomers.contains(&dataset.id));
            let report =
                self.visit(dataset).await.unwrap_or_else(|error| DatasetReport::failed(name, error.to_string()));
            progress(finished.fetch_add(1, Ordering::Relaxed) + 1, total);
            DatasetReport { discovered, ..report }
        });
        reports.extend(visits.buffer_unordered(jobs.get()).collect::<Vec<_>>().await);
        Ok(reports)
    }

    async fn visit(self: &Arc<Self>, listed: Dataset) -> Result<DatasetReport> {
        let report = DatasetReport { dataset: listed.id.to_string(), ..DatasetReport::default() };
        let (cache, dataset) = match &self.run {
            None => (self.retention.catalog.view().await?.cache(&listed.id).await?, listed),
            Some(run) => match run.claim(&listed.id, wall_clock()).await? {
                Some(claim) => (claim.cache, claim.dataset),
                None => return Ok(DatasetReport { status: DatasetStatus::Skipped, ..report }),
            },
        };

        let span = tracing::info_span!("dataset", name = ?report.dataset);
        let visit = Arc::new(Visit { pass: self.clone(), dataset, report: Mutex::new(report) });
        let (task, old_cache) = (visit.clone(), cache.clone().map(Cache::new));
        let result = isolated(self.options.timeout, async move { task.run(old_cache).await }.instrument(span)).await;
        let mut report = visit.report().clone();
        let new_cache = result.unwrap_or_else(|error| {
            report.fail(error);
            None
        });

        if let Some(run) = &self.run {
            let changed = new_cache.as_ref().map(Cache::as_bytes).filter(|new| Some(*new) != cache.as_deref());
            if let Err(error) = run.release(&visit.dataset.id, report.outcome().as_ref(), changed, wall_clock()).await {
                report.fail(error);
            }
        }
        Ok(report)
    }
}

/// Runs `work` as a task of its own, so that its failure, panic or hang comes back as a message.
pub(crate) async fn isolated<T: Send + 'static>(
    timeout: Duration,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T, String> {
    // Dropping the set stops the task.
    let mut task = JoinSet::new();
    task.spawn(work);
    match tokio::time::timeout(timeout, task.join_next()).await {
        Ok(Some(Ok(result))) => result.map_err(|error| error.to_string()),
        Ok(Some(Err(panic))) => Err(format!("lake has a bug: {panic}")),
        Ok(None) | Err(_) => Err(format!("timed out after {timeout:?}")),
    }
}

async fn heartbeats(run: Option<&Run>) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(LEASE_TIME / 4).await;
        if let Some(run) = run
            && let Err(error) = run.heartbeat(wall_clock()).await
        {
            tracing::warn!(%error, "could not renew the run's leases");
        }
    }
}
