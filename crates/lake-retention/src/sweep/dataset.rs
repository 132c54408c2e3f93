//! Sweeps one dataset: reads its facts, makes its plan, and has the executor run the steps.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lake_catalog::{Baseline, Dataset, Measure, Run};
use lake_engine::executor::{Cleanup, Executor, Moves, Observer, OnFailure, Step, Steps};
use lake_engine::{Cache, Facts, Provenance, Table, Work, async_trait, wall_clock};

use super::report::{DatasetReport, DatasetStatus};
use super::worker::Worker;
use super::{brake, table_size};
use crate::Result;
use crate::datasets::clones::protect_sources;
use crate::notices::Notice;
use crate::plan::rules::Rules;
use crate::plan::{Plan, holds, plan};

/// The sweep of one dataset.
pub(super) struct DatasetSweep {
    pub(super) worker: Arc<Worker>,
    pub(super) dataset: Dataset,
    /// Updated after each step, so that it still says what was done after a panic or a timeout.
    report: Mutex<DatasetReport>,
    /// Why the gate refused a step. The engine hands back only the message.
    pub(super) refusal: Mutex<Option<Notice>>,
}

/// What the catalog keeps for the dataset's next sweep.
#[derive(Default)]
pub(super) struct SweepState {
    pub(super) cache: Option<Cache>,
    pub(super) measure: Option<Measure>,
    pub(super) baseline: Option<Baseline>,
}

impl DatasetSweep {
    pub(super) fn new(worker: Arc<Worker>, dataset: Dataset) -> Self {
        let report = DatasetReport { dataset: dataset.id.to_string(), ..DatasetReport::default() };
        Self { worker, dataset, report: Mutex::new(report), refusal: Mutex::default() }
    }

    pub(super) fn report(&self) -> MutexGuard<'_, DatasetReport> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn run(self: &Arc<Self>, cache: Option<Cache>) -> Result<SweepState> {
        let Worker { retention, options, run, .. } = &*self.worker;
        let rules = Rules::for_dataset(&self.dataset, options.now, options.grace)?;
        let mut table = retention.open_with_cache(&self.dataset, cache).await?;
        let mut wanted = rules.facts_options();
        wanted.usage = run.is_none();
        let facts = table.facts(&wanted).await?;
        if !options.now_is_confirmed
            && let Some(braked) = brake::check(table.as_mut(), &self.dataset, &facts, &rules).await?
        {
            let mut report = self.report();
            report.braked = true;
            report.fail(braked);
            return Ok(SweepState::default());
        }
        let plan = self.plan(&facts, rules.clone());
        if run.is_some() {
            for name in holds::missing_tags(&self.dataset, &facts) {
                table.hold(name).await?;
            }
            protect_sources(table.as_mut()).await?.into_iter().for_each(|notice| self.report().add_notice(notice));
        }

        let (is_held, unread_parts) = (rules.is_held(&facts), facts.unread_parts.clone());
        let facts_after = match run {
            Some(run) if !plan.is_empty() => {
                if plan.expire.is_some() {
                    retention.note_expiry(&self.dataset, &facts, &rules).await?;
                }
                self.execute(run, table.as_mut(), &plan, &rules).await;
                let facts_after = self.describe_again(table.as_mut(), &rules).await;
                let mut report = self.report();
                let has_fallen_short = (1..plan.forecast.rows_expired).contains(&report.work.rows_expired);
                let left = facts_after.as_ref().map_or(0, |facts| facts.total(|part| part.due_rows));
                if has_fallen_short && left > 0 {
                    report.add_notice(Notice::expiry_postponed(left));
                }
                facts_after
            }
            Some(_) => {
                self.report().work.versions_kept_by_grace = plan.forecast.versions_kept_by_grace;
                Some(facts)
            }
            None => {
                self.report().forecast(&plan);
                Some(facts)
            }
        };

        let mut report = self.report();
        unread_parts.iter().for_each(|reason| report.fail(reason));
        if report.status == DatasetStatus::Idle && is_held {
            report.status = DatasetStatus::Held;
        }
        let clock = if options.now_is_confirmed { wall_clock() } else { options.now };
        Ok(SweepState {
            cache: table.cache(),
            measure: facts_after.as_ref().map(table_size::measure),
            baseline: facts_after.as_ref().map(|facts| brake::baseline(&self.dataset, facts, &rules, clock)),
        })
    }

    /// Makes the plan, and takes its compaction out of the budget that all datasets share.
    fn plan(&self, facts: &Facts, mut rules: Rules) -> Plan {
        let mut budget = self.worker.rewrite_budget.lock().unwrap_or_else(PoisonError::into_inner);
        rules.max_rewrite_bytes = *budget;
        let plan = plan(facts, &rules, wall_clock());
        *budget = budget.map(|bytes| bytes - plan.forecast.bytes_written);

        let mut report = self.report();
        report.cutoff = rules.cutoff();
        report.bytes_deferred = plan.deferred_bytes;
        report.null_times = facts.total(|part| part.null_times);
        report.unreadable_times = facts.total(|part| part.unreadable_times);
        rules.notices(&self.dataset, facts).into_iter().for_each(|notice| report.add_notice(notice));
        plan
    }

    async fn execute(self: &Arc<Self>, run: &Run, table: &mut dyn Table, plan: &Plan, rules: &Rules) {
        let replan = |facts: &Facts| plan.moves_after_compaction(facts, rules);
        // A scrub writes the cold fragments that it rewrites to the table's own storage, so they have to move again.
        let tiering = rules.tiering.as_ref().filter(|_| plan.scrub || !plan.moves.is_empty());
        let steps = Steps {
            expire: plan.expire.as_ref(),
            compact: &plan.compact,
            scrub: plan.scrub,
            refresh_indices: plan.refresh_indices,
            moves: tiering.map(|tiering| Moves {
                tier: &tiering.tier,
                planned: &plan.moves,
                facts_options: rules.facts_options(),
                replan: &replan,
            }),
            clean_up: plan.clean_up.then_some(Cleanup { grace: rules.grace, erase: plan.erase }),
        };
        let executor = Executor {
            provenance: Provenance::new(run.id().to_string(), rules.cutoff()),
            on_failure: OnFailure::Continue,
            gate: Some(self.clone()),
            observer: Some(&**self),
        };
        let outcome = executor.run(table, &steps).await;
        if let Some(reason) = outcome.stopped {
            let refusal = self.refusal.lock().unwrap_or_else(PoisonError::into_inner).take();
            return self.report().skip_rest(refusal.unwrap_or_else(|| Notice::stopped(reason)));
        }

        if plan.erase
            && let Err(error) = self.confirm_erasure(run, table, rules).await
        {
            self.report().fail(format!("erasure: {error}"));
        }
        let mut report = self.report();
        // The forecast does not count a scrub's work, so it cannot be compared with a sweep that had one.
        if report.error.is_none() && !plan.scrub {
            if outcome.work.parts_compacted < plan.forecast.parts_compacted {
                report.add_notice(Notice::compaction_postponed());
            }
            if outcome.work.rows_indexed == 0 && plan.forecast.rows_indexed > 0 {
                report.add_notice(Notice::index_untrained());
            }
        }
    }

    /// Reading the table again fills the engine's cache, so that the next sweep is quick if nothing changes.
    async fn describe_again(&self, table: &mut dyn Table, rules: &Rules) -> Option<Facts> {
        if self.worker.is_stopping() {
            return None;
        }
        let facts = table.facts(&rules.facts_options()).await;
        facts.inspect_err(|error| tracing::debug!(%error, "could not describe the table after sweeping it")).ok()
    }
}

#[async_trait]
impl Observer for DatasetSweep {
    async fn step_ended(&self, step: Step<'_>, failure: Option<&lake_engine::Error>, total: Work) {
        self.report().set_work(total, DatasetStatus::Swept);
        if let Some(error) = failure {
            return self.report().fail(format!("{step}: {error}"));
        }
        tracing::info!(step = step.to_string(), ?total, "done");
        if let (Step::Scrub, Some(run)) = (step, &self.worker.run)
            && let Err(error) = run.note_erasure(&self.dataset.id, false).await
        {
            self.report().fail(error);
        }
    }
}
