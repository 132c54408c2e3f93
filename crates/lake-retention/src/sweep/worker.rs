//! One sweep's share of a pass. It claims datasets until none is left, and keeps one dataset's failure from the others.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{StreamExt, future, stream};
use lake_catalog::{Claim, Dataset, EnvName, Release, Run};
use lake_engine::{Cache, wall_clock};
use tracing::Instrument;

use super::dataset::{DatasetSweep, SweepState};
use super::lease_batch::LeaseBatch;
use super::options::SweepOptions;
use super::report::{DatasetReport, DatasetStatus};
use crate::datasets::follow::{Followed, add_new};
use crate::datasets::new_tables::DIRECTORY;
use crate::isolate::isolated;
use crate::notices::{Notice, NoticeKind};
use crate::{Result, Retention};

/// How long a step has to reach its gate after a stop. A step that is still rewriting is then dropped, which
/// is just as safe.
pub(crate) const WIND_DOWN: Duration = Duration::from_secs(10);
/// How often jobs that found no dataset to claim try again.
const CLAIM_RETRY: Duration = Duration::from_secs(2);

/// What the datasets of one sweep share.
pub(super) struct Worker {
    pub(super) retention: Retention,
    pub(super) options: SweepOptions,
    /// None in a dry run.
    pub(super) run: Option<Arc<Run>>,
    /// What is left of the cap on compaction.
    pub(super) rewrite_budget: Mutex<Option<u64>>,
    /// Whether the catalog has failed, so that some of the pass is left for another run.
    pub(super) is_cut_short: AtomicBool,
    /// For each followed directory that was listed: the directories in it that have a table.
    pub(super) mounted: tokio::sync::Mutex<HashMap<String, HashSet<String>>>,
    /// For each environment that was counted: how many tables would go as idle, if that is too many.
    pub(super) too_many_idle: tokio::sync::Mutex<HashMap<EnvName, Option<usize>>>,
}

impl Worker {
    pub(super) fn is_stopping(&self) -> bool {
        self.options.stop.0.is_cancelled()
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.options.stop.0.run_until_cancelled(work).await
    }

    /// Returns a report for each dataset in scope, whoever swept it, and for each root that could not be read.
    pub(super) async fn sweep_all(
        self: &Arc<Self>,
        progress: impl Fn(usize, usize) + Sync,
    ) -> Result<Vec<DatasetReport>> {
        let SweepOptions { scope, dry_run, timeout, .. } = &self.options;
        let followed = self.unless_stopped(self.retention.follow_roots(scope.as_ref(), *dry_run, *timeout)).await;
        let Followed { new: new_datasets, unreadable } = followed.transpose()?.unwrap_or_default();
        let failure = |(Dataset { id, .. }, error): (Dataset, String)| match id.name() {
            DIRECTORY => DatasetReport::failed(format!("{}/", id.environment()), error),
            _ => DatasetReport::failed(id.to_string(), error),
        };
        let mut reports: Vec<_> = unreadable.into_iter().map(failure).collect();
        let mut datasets = self.retention.catalog.view().await?.datasets(scope.as_ref()).await?;
        if *dry_run {
            add_new(&mut datasets, &new_datasets);
        }

        let finished = Mutex::new(BTreeMap::new());
        progress(0, datasets.len());
        let collect = |report: DatasetReport| {
            let mut finished = finished.lock().unwrap_or_else(PoisonError::into_inner);
            finished.insert(report.dataset.clone(), report);
            progress(finished.len().min(datasets.len()), datasets.len());
        };
        let ended = match &self.run {
            None => {
                self.forecast(datasets.clone(), collect).await;
                Ok(())
            }
            Some(run) => {
                for outcome in reports.iter().filter_map(DatasetReport::outcome).collect::<Vec<_>>() {
                    run.record(&outcome).await?;
                }
                let leases = LeaseBatch::new(run);
                // Even a job that finds no dataset costs a query.
                let max_jobs = self.options.jobs.get().min(datasets.len().max(1));
                tokio::select! {
                    ended = self.sweep_claimable(run, &leases, max_jobs, collect) => ended,
                    never = leases.release_when_stalled() => match never {},
                }
            }
        };

        self.is_cut_short.fetch_or(ended.is_err(), Ordering::Relaxed);
        let mut finished = finished.into_inner().unwrap_or_else(PoisonError::into_inner);
        for name in datasets.iter().map(|dataset| dataset.id.to_string()) {
            finished.entry(name.clone()).or_insert_with(|| match &ended {
                Ok(()) => DatasetReport { dataset: name, status: DatasetStatus::Skipped, ..DatasetReport::default() },
                Err(error) => DatasetReport::failed(name, error.to_string()),
            });
        }
        let new_datasets: HashSet<_> = new_datasets.iter().map(|dataset| dataset.id.to_string()).collect();
        let marked = |(name, report)| DatasetReport { discovered: new_datasets.contains(&name), ..report };
        reports.extend(finished.into_iter().map(marked));
        Ok(reports)
    }

    async fn forecast(self: &Arc<Self>, datasets: Vec<Dataset>, collect: impl Fn(DatasetReport) + Sync) {
        let datasets = stream::iter(datasets).take_while(|_| future::ready(!self.is_stopping()));
        let forecast = |dataset: Dataset| async {
            let cache = async { self.retention.catalog.view().await?.cache(&dataset.id).await }.await;
            collect(match cache {
                Ok(cache) => self.sweep_isolated(dataset, cache).await.0,
                Err(error) => DatasetReport::failed(dataset.id.to_string(), error.to_string()),
            });
        };
        datasets.for_each_concurrent(self.options.jobs.get(), forecast).await;
    }

    /// Sweeps what this run can claim, and then what other workers have left behind.
    async fn sweep_claimable(
        self: &Arc<Self>,
        run: &Run,
        leases: &LeaseBatch<'_>,
        max_jobs: usize,
        collect: impl Fn(DatasetReport) + Sync,
    ) -> lake_catalog::Result<()> {
        let collect = &collect;
        let job = |mut first: Option<Claim>| async move {
            while let Some(claim) = match first.take() {
                None if !self.is_stopping() => leases.next().await?,
                first => first,
            } {
                collect(self.sweep_and_release(leases, claim).await);
            }
            Ok(())
        };
        let (mut jobs, mut taken_over, mut failure) = (FuturesUnordered::new(), None, None);
        loop {
            while jobs.len() < max_jobs && failure.is_none() {
                jobs.push(job(taken_over.take()));
            }
            // Jobs that found nothing start again now and then, so that one slow dataset delays no takeover.
            while let Ok(Some(ended)) = tokio::time::timeout(CLAIM_RETRY, jobs.next()).await {
                failure = failure.or(Result::<(), lake_catalog::Error>::err(ended));
            }
            if jobs.is_empty() {
                leases.release_all().await?;
                failure.take().map_or(Ok(()), Err)?;
                taken_over = self.unless_stopped(run.take_over()).await.transpose()?.flatten();
                if taken_over.is_none() {
                    return Ok(());
                }
            }
        }
    }

    async fn sweep_and_release(self: &Arc<Self>, leases: &LeaseBatch<'_>, claim: Claim) -> DatasetReport {
        let id = claim.dataset.id.clone();
        let (mut report, SweepState { cache, measure, baseline }) =
            self.sweep_isolated(claim.dataset, claim.cache.clone()).await;
        let mut release = Release::default();
        let was_stopped = report.notices.iter().any(|notice| notice.kind == NoticeKind::StopRequested);
        release.finished_at = (!was_stopped).then(wall_clock);
        release.braked = report.braked;
        release.baseline = baseline;
        release.outcome = report.outcome();
        release.cache = cache.map(|cache| cache.as_bytes().to_vec()).filter(|new| Some(new) != claim.cache.as_ref());
        // A table that leaves its cache as it was has not changed, but its rows still come due.
        let has_changed = release.cache.is_some() || claim.cache.is_none() || !claim.is_measured;
        release.measure = measure.filter(|measure| has_changed || measure.rows_due != claim.rows_due);
        if let Err(error) = leases.release(id, release).await {
            self.is_cut_short.store(true, Ordering::Relaxed);
            report.fail(error);
        }
        report
    }

    async fn sweep_isolated(self: &Arc<Self>, dataset: Dataset, cache: Option<Vec<u8>>) -> (DatasetReport, SweepState) {
        let span = tracing::info_span!("dataset", name = ?dataset.id.to_string());
        let sweep = Arc::new(DatasetSweep::new(self.clone(), dataset));
        let task = sweep.clone();
        let work = async move { task.run(cache.map(Cache::new)).await }.instrument(span);
        let wound_down = async {
            self.options.stop.0.cancelled().await;
            tokio::time::sleep(WIND_DOWN).await;
        };
        let mut state = SweepState::default();
        tokio::select! {
            result = isolated(self.options.timeout, work) => match result {
                Ok(new) => state = new,
                Err(error) => sweep.report().fail(error),
            },
            () = wound_down => sweep.report().skip_rest(Notice::stop_requested()),
        }
        (sweep.report().clone(), state)
    }
}
