//! One sweep's share of a pass: it claims datasets until none is left, and runs them out of each other's way.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{StreamExt, future, stream};
use lake_catalog::{Claim, Dataset, Release, Run};
use lake_engine::{Cache, wall_clock};
use tracing::Instrument;

use crate::sweep::dataset::{Learned, Visit};
use crate::sweep::gate::TOLD_TO_STOP;
use crate::sweep::isolate::isolated;
use crate::sweep::lease_batch::Hand;
use crate::{DatasetReport, DatasetStatus, Result, Retention, SweepOptions};

/// How long a step has to reach its gate after a stop. One that is still rewriting is then dropped, which is as safe.
const WIND_DOWN: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// What the datasets of one sweep share.
pub(crate) struct Worker {
    pub(crate) retention: Retention,
    pub(crate) options: SweepOptions,
    /// None in a dry run.
    pub(crate) run: Option<Run>,
    /// What is left of the cap on compaction.
    pub(crate) rewrite_budget: Mutex<Option<u64>>,
    /// Whether the catalog has failed, so that some of the pass is left for another run.
    pub(crate) is_cut_short: AtomicBool,
}

impl Worker {
    pub(crate) fn is_stopping(&self) -> bool {
        self.options.stop.0.is_cancelled()
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.options.stop.0.run_until_cancelled(work).await
    }

    /// Returns a report for each dataset in scope, whoever swept it, and for each root that could not be read.
    pub(crate) async fn visit_all(
        self: &Arc<Self>,
        progress: impl Fn(usize, usize) + Sync,
    ) -> Result<Vec<DatasetReport>> {
        let SweepOptions { scope, dry_run, timeout, .. } = &self.options;
        let followed = self.unless_stopped(self.retention.follow_roots(scope.as_ref(), *dry_run, *timeout)).await;
        let (newcomers, mut reports) = followed.transpose()?.unwrap_or_default();
        let mut datasets = self.retention.catalog.view().await?.datasets(scope.as_ref()).await?;
        if *dry_run {
            datasets.extend(newcomers.iter().cloned());
        }

        let visited = Mutex::new(BTreeMap::new());
        progress(0, datasets.len());
        let keep = |report: DatasetReport| {
            let mut visited = visited.lock().unwrap_or_else(PoisonError::into_inner);
            visited.insert(report.dataset.clone(), report);
            progress(visited.len().min(datasets.len()), datasets.len());
        };
        let ended = match &self.run {
            None => {
                self.forecast(datasets.clone(), keep).await;
                Ok(())
            }
            Some(run) => {
                for outcome in reports.iter().filter_map(DatasetReport::outcome).collect::<Vec<_>>() {
                    run.record(&outcome).await?;
                }
                let hand = Hand::new(run);
                tokio::select! {
                    ended = self.share(run, &hand, keep) => ended,
                    never = hand.keep_emptying() => match never {},
                }
            }
        };

        self.is_cut_short.fetch_or(ended.is_err(), Ordering::Relaxed);
        let mut visited = visited.into_inner().unwrap_or_else(PoisonError::into_inner);
        for name in datasets.iter().map(|dataset| dataset.id.to_string()) {
            visited.entry(name.clone()).or_insert_with(|| match &ended {
                Ok(()) => DatasetReport { dataset: name, status: DatasetStatus::Skipped, ..DatasetReport::default() },
                Err(error) => DatasetReport::failed(name, error.to_string()),
            });
        }
        let newcomers: HashSet<_> = newcomers.iter().map(|dataset| dataset.id.to_string()).collect();
        let marked = |(name, report)| DatasetReport { discovered: newcomers.contains(&name), ..report };
        reports.extend(visited.into_iter().map(marked));
        Ok(reports)
    }

    async fn forecast(self: &Arc<Self>, datasets: Vec<Dataset>, keep: impl Fn(DatasetReport) + Sync) {
        let datasets = stream::iter(datasets).take_while(|_| future::ready(!self.is_stopping()));
        let forecast = |dataset: Dataset| async {
            let cache = async { self.retention.catalog.view().await?.cache(&dataset.id).await }.await;
            keep(match cache {
                Ok(cache) => self.visit(dataset, cache).await.0,
                Err(error) => DatasetReport::failed(dataset.id.to_string(), error.to_string()),
            });
        };
        datasets.for_each_concurrent(self.options.jobs.get(), forecast).await;
    }

    /// Sweeps what this run can claim, and then what other workers have left behind.
    async fn share(
        self: &Arc<Self>,
        run: &Run,
        hand: &Hand<'_>,
        keep: impl Fn(DatasetReport) + Sync,
    ) -> lake_catalog::Result<()> {
        let keep = &keep;
        let job = |mut first: Option<Claim>| async move {
            while let Some(claim) = match first.take() {
                None if !self.is_stopping() => hand.next().await?,
                first => first,
            } {
                keep(self.sweep(hand, claim).await);
            }
            Ok(())
        };
        let (mut jobs, mut taken_over, mut failure) = (FuturesUnordered::new(), None, None);
        loop {
            while jobs.len() < self.options.jobs.get() && failure.is_none() {
                jobs.push(job(taken_over.take()));
            }
            // Jobs that found nothing start again now and then, so that one slow dataset delays no takeover.
            while let Ok(Some(ended)) = tokio::time::timeout(LOOK_AGAIN, jobs.next()).await {
                failure = failure.or(Result::<(), lake_catalog::Error>::err(ended));
            }
            if jobs.is_empty() {
                hand.empty().await?;
                failure.take().map_or(Ok(()), Err)?;
                taken_over = self.unless_stopped(run.take_over()).await.transpose()?.flatten();
                if taken_over.is_none() {
                    return Ok(());
                }
            }
        }
    }

    async fn sweep(self: &Arc<Self>, hand: &Hand<'_>, claim: Claim) -> DatasetReport {
        let id = claim.dataset.id.clone();
        let (mut report, Learned { cache, measure, baseline }) = self.visit(claim.dataset, claim.cache.clone()).await;
        let mut release = Release::default();
        release.finished_at = (!report.warnings.iter().any(|warning| warning == TOLD_TO_STOP)).then(wall_clock);
        release.baseline = baseline;
        release.outcome = report.outcome();
        release.cache = cache.map(|cache| cache.as_bytes().to_vec()).filter(|new| Some(new) != claim.cache.as_ref());
        // A table that leaves its cache as it was has not changed.
        release.measure = measure.filter(|_| release.cache.is_some() || claim.cache.is_none() || !claim.is_measured);
        if let Err(error) = hand.release(id, release).await {
            self.is_cut_short.store(true, Ordering::Relaxed);
            report.fail(error);
        }
        report
    }

    async fn visit(self: &Arc<Self>, dataset: Dataset, cache: Option<Vec<u8>>) -> (DatasetReport, Learned) {
        let report = DatasetReport { dataset: dataset.id.to_string(), ..DatasetReport::default() };
        let span = tracing::info_span!("dataset", name = ?report.dataset);
        let visit = Arc::new(Visit { worker: self.clone(), dataset, report: Mutex::new(report) });
        let task = visit.clone();
        let work = async move { task.run(cache.map(Cache::new)).await }.instrument(span);
        let wound_down = async {
            self.options.stop.0.cancelled().await;
            tokio::time::sleep(WIND_DOWN).await;
        };
        let mut learned = Learned::default();
        tokio::select! {
            result = isolated(self.options.timeout, work) => match result {
                Ok(new) => learned = new,
                Err(error) => visit.report().fail(error),
            },
            () = wound_down => visit.leave(TOLD_TO_STOP.to_owned()),
        }
        (visit.report().clone(), learned)
    }
}
