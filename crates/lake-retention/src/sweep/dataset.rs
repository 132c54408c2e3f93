//! Sweeps one dataset: reads its facts, makes its plan, and has the executor run the steps.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lake_catalog::{Baseline, Dataset, Measure, Run};
use lake_engine::executor::{Cleanup, Executor, Moves, Observer, OnFailure, Outcome, Step, Steps};
use lake_engine::{Cache, Facts, Provenance, Table, Work, async_trait, wall_clock};

use super::report::{DatasetReport, DatasetStatus};
use super::table_size;
use super::worker::Worker;
use crate::Result;
use crate::config::brake;
use crate::config::cap::apply_cap;
use crate::datasets::clones::protect_sources;
use crate::datasets::row_rules::note_columns;
use crate::erasure::entries::Erasures;
use crate::erasure::watch::DeleteWatch;
use crate::notices::Notice;
use crate::plan::compaction::sweep_groups;
use crate::plan::keepers::expired_rows;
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
    pub(super) lineage: Option<Vec<u64>>,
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
        let Worker { retention, run, .. } = &*self.worker;
        let mut erasures = match run.is_some() && self.dataset.sweep_state.has_active_erasures {
            true => Erasures::load(retention, &self.dataset).await?,
            false => Erasures::new(retention, &self.dataset, Vec::new()),
        };
        let swept = self.sweep(cache, &mut erasures).await;
        if let Err(error) = &swept {
            erasures.block(&[Notice::step_failed(error)]);
        }
        // A sweep that was cut short has not found all that blocks the requests.
        let is_cut_short = self.refusal.lock().unwrap_or_else(PoisonError::into_inner).is_some();
        let saved = if is_cut_short { erasures.save().await } else { erasures.save_findings().await };
        swept.and_then(|state| saved.map(|()| state))
    }

    async fn sweep(self: &Arc<Self>, cache: Option<Cache>, erasures: &mut Erasures<'_>) -> Result<SweepState> {
        let Worker { retention, options, run, .. } = &*self.worker;
        let mut rules = Rules::for_dataset(&self.dataset, options.now, options.grace)?;
        let mut table = retention.open_with_cache(&self.dataset, cache.clone()).await?;
        let mut wanted = rules.facts_options();
        wanted.usage = run.is_none();
        let mut facts = table.facts(&wanted).await?;
        if !options.now_is_confirmed
            && let Some(braked) = brake::check(table.as_mut(), &self.dataset, &facts, &rules).await?
        {
            erasures.block(std::slice::from_ref(&braked));
            let mut report = self.report();
            report.braked = true;
            report.fail(braked);
            return Ok(SweepState::default());
        }
        let mut watch = DeleteWatch::of(&self.dataset);
        if let Some(run) = run {
            for name in holds::missing_tags(&self.dataset, &facts) {
                table.hold(name).await?;
            }
            self.note_new_columns(&facts, &rules).await?;
            self.mark_as_swept(table.as_mut(), &facts).await;
            protect_sources(table.as_mut()).await?.into_iter().for_each(|notice| self.report().add_notice(notice));
            self.prepare_erasures(run, (erasures, &mut watch), table.as_mut(), &mut facts, &mut rules).await?;
        } else {
            apply_cap(table.as_mut(), &mut facts, &mut rules, &wanted).await?;
            watch.look(table.as_mut(), &facts, &mut rules).await?;
        }
        let plan = self.plan(&facts, rules.clone());

        let (is_held, unread_parts) = (rules.is_held(&facts), facts.unread_parts.clone());
        let facts_after = match run {
            Some(run) if !plan.is_empty() => {
                if plan.expire.is_some() {
                    retention.note_expiry(&self.dataset, &facts, &rules).await?;
                }
                let outcome = self.execute(run, table.as_mut(), &plan, &rules).await;
                if rules.row_rules.is_some() {
                    self.report().rows_expired_by = expired_rows(&self.dataset, &table.expired_shares()?);
                }
                erasures.note_expired(outcome.work.rows_expired);
                if plan.erase && outcome.stopped.is_none() {
                    let steps = (&facts, &outcome);
                    let advanced =
                        self.advance_erasures(run, (erasures, &mut watch), table.as_mut(), steps, &mut rules).await;
                    if let Err(error) = advanced {
                        erasures.block(&[Notice::step_failed(&error)]);
                        self.report().fail(format!("erasure: {error}"));
                    }
                }
                let facts_after = self.describe_again(table.as_mut(), &rules).await;
                if let Some(facts) = facts_after.as_ref().filter(|_| !is_held) {
                    erasures.repeat_blocked_searches(table.as_mut(), facts).await;
                    watch.advance(retention, &self.dataset, table.as_mut(), facts, &mut rules).await?;
                }
                if let Some(after) = facts_after.as_ref().filter(|after| !facts.is_swept || after.parts != facts.parts)
                {
                    self.record_groups(table.as_mut(), after, &rules).await;
                }
                self.report().explain_shortfall(&plan, &outcome, facts_after.as_ref());
                facts_after
            }
            Some(_) => {
                self.report().work.versions_kept_by_grace = plan.forecast.versions_kept_by_grace;
                if !facts.is_swept {
                    self.record_groups(table.as_mut(), &facts, &rules).await;
                }
                Some(facts)
            }
            None => {
                self.report().forecast(&plan);
                self.report().rows_expired_by = expired_rows(&self.dataset, &plan.shares);
                Some(facts)
            }
        };
        if !is_held {
            self.report_erasures(erasures);
        }
        let has_changed = run.is_some() && (cache.is_none() || table.cache() != cache);
        let lineage = if has_changed { table.lineage().await.ok() } else { None };

        let mut report = self.report();
        unread_parts.iter().for_each(|reason| report.fail(reason));
        if report.status == DatasetStatus::Idle && is_held {
            report.status = DatasetStatus::Held;
        }
        let clock = if options.now_is_confirmed { wall_clock() } else { options.now };
        Ok(SweepState {
            cache: table.cache(),
            measure: facts_after.as_ref().map(|facts| table_size::measure(facts, &rules)),
            baseline: facts_after.as_ref().map(|facts| brake::baseline(&self.dataset, facts, &rules, clock)),
            lineage,
        })
    }

    /// From now on the table must keep the columns that it has of its environment's filters.
    async fn note_new_columns(&self, facts: &Facts, rules: &Rules) -> Result<()> {
        let Some(row_rules) = rules.row_rules.as_ref().filter(|_| rules.expiry().is_some()) else { return Ok(()) };
        let present = &row_rules.optional_columns - &facts.absent_columns;
        if !present.is_empty() {
            let mut change = self.worker.retention.change().await?;
            note_columns(&mut change, &self.dataset.id, &present).await?;
            change.commit().await?;
        }
        Ok(())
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
        if plan.is_empty() || self.worker.run.is_none() {
            report.note_awaiting_room(plan.forecast.bytes_awaiting_room);
        }
        plan
    }

    pub(super) fn executor(self: &Arc<Self>, run: &Run, rules: &Rules) -> Executor<'static> {
        Executor {
            provenance: Provenance::new(run.id().to_string(), rules.cutoff()),
            on_failure: OnFailure::Continue,
            gate: Some(self.clone()),
            observer: None,
        }
    }

    async fn execute(self: &Arc<Self>, run: &Run, table: &mut dyn Table, plan: &Plan, rules: &Rules) -> Outcome {
        let replan = |facts: &Facts| plan.moves_after_compaction(facts, rules);
        // A scrub writes the cold fragments that it rewrites to the table's own storage, so they have to move again.
        let tiering = rules.tiering.as_ref().filter(|_| plan.scrub || !plan.moves.is_empty());
        let steps = Steps {
            forget: &[],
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
        let outcome = Executor { observer: Some(&**self), ..self.executor(run, rules) }.run(table, &steps).await;
        if let Some(reason) = &outcome.stopped {
            let mut refusal = self.refusal.lock().unwrap_or_else(PoisonError::into_inner);
            let refusal = refusal.get_or_insert_with(|| Notice::stopped(reason.clone())).clone();
            self.report().skip_rest(refusal);
        }
        outcome
    }

    /// Tells maintenance to leave the table's cleanup to sweeps. It comes before the steps, so that even a sweep that is
    /// killed can be undone.
    async fn mark_as_swept(&self, table: &mut dyn Table, facts: &Facts) {
        if !facts.is_swept
            && facts.change_blocker.is_none()
            && let Err(error) = table.mark_as_swept().await
        {
            tracing::warn!(%error, "could not mark the table as swept, so a watcher may remove its old versions");
        }
    }

    async fn record_groups(&self, table: &mut dyn Table, facts: &Facts, rules: &Rules) {
        if let Some(groups) = sweep_groups(facts, rules).filter(|_| facts.change_blocker.is_none())
            && let Err(error) = table.record_sweep_groups(&groups).await
        {
            tracing::info!(%error, "could not record the sweep's groups, so a watcher may merge across them");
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
    }
}
