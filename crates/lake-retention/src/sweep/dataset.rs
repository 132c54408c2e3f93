//! Sweeps one dataset: the assessment, the brake, the executor and the report.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lake_catalog::{Baseline, Dataset, Measure, Run};
use lake_engine::Error::{NotATable, NotFound};
use lake_engine::internal::executor::{Executor, Moves, Observer, OnFailure, Outcome, Step, Steps};
use lake_engine::{Cache, Capability, Facts, Location, Provenance, Table, Work, async_trait, wall_clock};

use super::report::{DatasetReport, DatasetStatus};
use super::table_size;
use super::worker::Worker;
use crate::assess::{Assessment, Options, assess, brake};
use crate::datasets::clones::protect_sources;
use crate::datasets::identity::record_write_times;
use crate::datasets::row_rules::note_columns;
use crate::erasure::ledger::Erasures;
use crate::gate::{Lease, StepGate};
use crate::notices::Notice;
use crate::plan::compaction::sweep_groups;
use crate::plan::erasure::Requested;
use crate::plan::reasons::expired_rows;
use crate::plan::table_policy::TablePolicy;
use crate::plan::{Plan, holds, plan};
use crate::{Error, Result};

/// The sweep of one dataset.
pub(super) struct DatasetSweep {
    pub(super) worker: Arc<Worker>,
    pub(super) dataset: Dataset,
    gate: Arc<StepGate>,
    /// Updated after each step, so that it still says what was done after a panic or a timeout.
    report: Mutex<DatasetReport>,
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
        let lease = worker.run.clone().map_or(Lease::None, Lease::Sweep);
        let planned_for = Some((worker.retention.catalog.clone(), dataset.clone(), lease));
        Self {
            gate: StepGate::new(worker.options.stop.0.clone(), planned_for),
            worker,
            dataset,
            report: Mutex::new(report),
        }
    }

    pub(super) fn report(&self) -> MutexGuard<'_, DatasetReport> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn run(&self, cache: Option<Cache>) -> Result<SweepState> {
        let Worker { retention, run, .. } = &*self.worker;
        let mut erasures = match run.is_some() && self.dataset.sweep_state.has_active_erasures {
            true => Erasures::load(retention, &self.dataset).await?,
            false => Erasures::new(retention, &self.dataset, Vec::new()),
        };
        let swept = self.sweep(cache, &mut erasures).await;
        if let Err(Error::Engine { source: gone @ (NotFound { .. } | NotATable { .. }) }) = &swept {
            if run.is_some() && self.dataset.sweep_state.is_being_removed {
                return self.finish_removal().await.map(|()| SweepState::default());
            }
            if matches!(gone, NotFound { .. }) && self.worker.retire(&self.dataset).await? {
                self.report().notices.push(Notice::dropped(&self.dataset));
                return Ok(SweepState::default());
            }
        }
        if let Err(error) = &swept {
            erasures.block(&[Notice::step_failed(error)]);
        }
        let refusal = self.gate.last_refusal();
        refusal.iter().flat_map(|refusal| &refusal.error).for_each(|error| self.report().fail(error));
        // A sweep that was cut short has not found all that blocks the requests.
        let is_cut_short = refusal.is_some() || self.report().was_stopped();
        let saved = if is_cut_short { erasures.save().await } else { erasures.save_findings().await };
        swept.and_then(|state| saved.map(|()| state))
    }

    async fn sweep(&self, cache: Option<Cache>, erasures: &mut Erasures<'_>) -> Result<SweepState> {
        self.worker.retention.reload_stores_for(&self.dataset).await?;
        let mut table = self.worker.retention.open_with(&self.dataset, cache, Some(self.gate.clone())).await?;
        let table = table.as_mut();
        let releases_brake = self.worker.options.now_is_confirmed;
        let mut assessment = self.assess(table, releases_brake, self.dataset.table_id.clone()).await?;
        if let Some(swap) = self.identify(table, &assessment.facts).await? {
            erasures.block(std::slice::from_ref(&swap));
            self.report().notices.push(swap);
            self.report().status = DatasetStatus::Held;
            return Ok(SweepState::default());
        }
        if assessment.policy.has_other_table(&assessment.facts) {
            assessment = self.assess(table, releases_brake, None).await?;
        }
        let Some(run) = &self.worker.run else {
            if !self.is_braked(&assessment, erasures) {
                let plan = self.plan(&assessment, assessment.policy.requested);
                self.report().forecast(&self.dataset, &plan);
                if assessment.removes_the_table() {
                    self.report().forecast_removal(&assessment.facts);
                }
                self.conclude(&assessment, erasures);
            }
            return Ok(SweepState::default());
        };

        self.protect(table, &assessment).await?;
        if assessment.removes_the_table() && self.remove(table, &mut assessment).await? {
            return Ok(SweepState::default());
        }
        // A forget is the one cause that the brake lets pass.
        let executor = self.executor(run, &assessment.policy);
        let rows = erasures.before_steps(table, &assessment.facts, &assessment.policy, &executor).await?;
        if rows > 0 {
            self.report().note_forgotten(rows);
        }
        if rows > 0 && assessment.brake.is_none() {
            // The cap must not take other rows for the room that these took.
            assessment = self.assess(table, true, None).await?;
        }
        if self.is_braked(&assessment, erasures) {
            if assessment.policy.needs_write_times() && assessment.facts.change_blocker.is_none() {
                record_write_times(table).await;
            }
            return Ok(SweepState::default());
        }
        if !assessment.is_held() {
            erasures.record_owed(&assessment).await?;
        }
        let plan = self.plan(&assessment, erasures.requested());
        let after = match plan.is_empty() {
            true => Some(assessment.facts.clone()),
            false => self.execute(run, table, &assessment, &plan, erasures).await?,
        };
        self.conclude(&assessment, erasures);
        Ok(self.state_after(table, &assessment, after).await)
    }

    /// Says so if another dataset's table has taken the place of this one's.
    async fn identify(&self, table: &mut dyn Table, facts: &Facts) -> Result<Option<Notice>> {
        let (Worker { retention, run, .. }, found) = (&*self.worker, facts.table_id.as_deref());
        if run.is_some() && facts.change_blocker.is_none() {
            return Ok(retention.identify(table, &self.dataset, found).await?.as_ref().and_then(Notice::copy_waits));
        }
        let other = retention.other_owner(&self.dataset, found).await?;
        Ok(other.filter(|_| self.dataset.table_id.is_some()).map(|_| Notice::other_table()))
    }

    /// A table with another id than `table_id` counts as held.
    async fn assess(
        &self,
        table: &mut dyn Table,
        releases_brake: bool,
        table_id: Option<String>,
    ) -> Result<Assessment> {
        let Worker { options, run, .. } = &*self.worker;
        let policy = TablePolicy { table_id, ..TablePolicy::for_dataset(&self.dataset, options.now, options.grace)? };
        let wanted = Options { usage: run.is_none(), releases_brake, ..Options::default() };
        let mut assessment = assess(table, Some(&self.dataset), policy, wanted).await?;
        if !releases_brake && assessment.empties_unasked(&self.dataset) {
            assessment.brake = self.worker.brake_for_many_idle(&self.dataset).await?;
        }
        Ok(assessment)
    }

    /// Reports the brake, if it is on.
    fn is_braked(&self, assessment: &Assessment, erasures: &mut Erasures<'_>) -> bool {
        let Some(brake) = &assessment.brake else { return false };
        erasures.block(std::slice::from_ref(brake));
        self.report().brake(brake.clone());
        true
    }

    /// Records, before any step, all that must outlast a sweep which is killed.
    async fn protect(&self, table: &mut dyn Table, assessment: &Assessment) -> Result<()> {
        let (Assessment { facts, policy, .. }, id) = (assessment, &self.dataset.id);
        for name in holds::missing_tags(&self.dataset, facts) {
            table.holds().ok_or(Capability::Holds)?.hold(name).await?;
        }
        // From now on the table must keep the columns that it has of its environment's filters.
        let row_rules = policy.row_rules.as_ref();
        let present = row_rules.map(|rules| &rules.optional_columns - &facts.absent_columns).unwrap_or_default();
        let needs_no_confirmation =
            self.dataset.sweep_state.has_unconfirmed_time_forms && !assessment.has_unconfirmed_times;
        if !present.is_empty() || needs_no_confirmation {
            let mut change = self.worker.retention.change().await?;
            note_columns(&mut change, id, &present).await?;
            if needs_no_confirmation {
                change.confirm_time_forms(id).await?;
            }
            change.commit().await?;
        }
        // Without the mark, a watcher could remove the versions that an undo needs.
        if let Some(marks) =
            table.sweep_marks().filter(|_| facts.sweep_mark.is_none() && facts.change_blocker.is_none())
            && let Err(error) = marks.mark_as_swept().await
        {
            tracing::warn!(%error, "could not mark the table as swept, so a watcher may remove its old versions");
        }
        if self.dataset.sweep_state.is_being_removed {
            // The table may have been made again, beside what is left of the old one.
            if let Err(error) =
                self.worker.retention.engine.finish_removal(&Location::new(&self.dataset.registration.uri)).await
            {
                tracing::warn!(%error, "could not delete what is left of a removed table");
            }
            self.note_removal(false).await?;
        }
        let unprotected = protect_sources(table).await?;
        self.report().notices.extend(unprotected);
        Ok(())
    }

    /// Makes the plan, and takes its compaction out of the budget that all datasets share.
    fn plan(&self, assessment: &Assessment, requested: Requested) -> Plan {
        let Assessment { facts, policy, .. } = assessment;
        let mut budget = self.worker.rewrite_budget.lock().unwrap_or_else(PoisonError::into_inner);
        let plan = plan(facts, &TablePolicy { max_rewrite_bytes: *budget, requested, ..policy.clone() }, wall_clock());
        *budget = budget.map(|bytes| bytes - plan.forecast.bytes_written);

        let mut report = self.report();
        report.cutoff = policy.cutoff();
        report.bytes_deferred = plan.deferred_bytes;
        report.null_times = facts.total(|part| part.null_times);
        report.unreadable_times = facts.total(|part| part.unreadable_times);
        report.notices.extend(assessment.notices(&self.dataset));
        if plan.is_empty() || self.worker.run.is_none() {
            report.work.versions_kept_by_grace = plan.forecast.versions_kept_by_grace;
            report.note_awaiting_room(plan.forecast.bytes_awaiting_room);
        }
        plan
    }

    fn executor(&self, run: &Run, policy: &TablePolicy) -> Executor<'static> {
        let provenance = Provenance::new(run.id().to_string(), policy.cutoff());
        Executor { provenance, on_failure: OnFailure::Continue, gate: Some(self.gate.clone()), observer: None }
    }

    /// Runs the plan. Returns the table's facts afterwards, unless it could not be read again.
    async fn execute(
        &self,
        run: &Run,
        table: &mut dyn Table,
        assessment: &Assessment,
        plan: &Plan,
        erasures: &mut Erasures<'_>,
    ) -> Result<Option<Facts>> {
        let Assessment { facts, policy, .. } = assessment;
        if plan.expire.is_some() {
            erasures.record_expiry(facts, policy).await?;
        }
        let outcome = self.run_steps(run, table, plan, policy).await;
        self.advance_erasures(run, table, assessment, &outcome, erasures).await;

        // Reading the table again fills the engine's cache, so that the next sweep is quick if nothing changes.
        let after = if self.worker.is_stopping() { None } else { Some(table.facts(&policy.facts_options()).await) };
        let failed = |error: &_| tracing::debug!(%error, "could not describe the table after sweeping it");
        let after = after.and_then(|facts| facts.inspect_err(failed).ok());
        if let Some(after) = after.as_ref().filter(|_| !assessment.is_held()) {
            erasures.catch_up(table, after).await?;
        }
        self.report().explain_shortfall(plan, &outcome, after.as_ref());
        Ok(after)
    }

    async fn run_steps(&self, run: &Run, table: &mut dyn Table, plan: &Plan, policy: &TablePolicy) -> Outcome {
        let replan = |facts: &Facts| plan.moves_after_compaction(facts, policy);
        // A scrub writes the cold fragments that it rewrites to the table's own storage, so they have to move again.
        let tiering = policy.tiering.as_ref().filter(|_| plan.scrub || !plan.moves.is_empty());
        let steps = Steps {
            forget: None,
            expire: plan.expire.as_ref(),
            compact: &plan.compact,
            scrub: plan.scrub,
            refresh_indices: plan.refresh_indices,
            moves: tiering.map(|tiering| Moves {
                tier: &tiering.tier,
                planned: &plan.moves,
                facts_options: policy.facts_options(),
                replan: &replan,
            }),
            clean_up: plan.clean_up.then_some(policy.grace),
        };
        let outcome = Executor { observer: Some(self), ..self.executor(run, policy) }.run(table, &steps).await;
        let mut report = self.report();
        report.rows_expired_by = expired_rows(&self.dataset, &outcome.expired);
        if let Some(reason) = &outcome.stopped {
            report.skip_rest(
                self.gate.last_refusal().map_or_else(|| Notice::stopped(reason.clone()), |refusal| refusal.notice),
            );
        }
        outcome
    }

    fn conclude(&self, assessment: &Assessment, erasures: &mut Erasures<'_>) {
        if !assessment.is_held() {
            self.report_erasures(erasures);
        }
        let mut report = self.report();
        assessment.facts.unread_parts.iter().for_each(|reason| report.fail(reason));
        if let Some(days) = assessment.policy.idle_since.and(self.dataset.policy.drop_when_idle_days) {
            report.note_idleness(days);
        }
        if report.status == DatasetStatus::Idle && assessment.is_held() {
            report.status = DatasetStatus::Held;
        }
    }

    async fn state_after(&self, table: &mut dyn Table, assessment: &Assessment, after: Option<Facts>) -> SweepState {
        let (Assessment { facts, policy, .. }, options) = (assessment, &self.worker.options);
        let is_first = facts.sweep_mark.is_none() || self.dataset.sweep_state.baseline.is_none();
        let is_regrouped = |after: &&Facts| after.change_blocker.is_none() && (is_first || after.parts != facts.parts);
        if let Some(groups) = after.as_ref().filter(is_regrouped).and_then(|after| sweep_groups(after, policy))
            && let Some(marks) = table.sweep_marks()
            && let Err(error) = marks.record_sweep_groups(&groups).await
        {
            tracing::info!(%error, "could not record the sweep's groups, so a watcher may merge across them");
        }
        if policy.needs_write_times() && facts.change_blocker.is_none() {
            record_write_times(table).await;
        }
        let clock = if options.now_is_confirmed { wall_clock() } else { options.now };
        SweepState {
            cache: table.cache(),
            measure: after.as_ref().map(|facts| table_size::measure(facts, policy)),
            baseline: after.as_ref().map(|facts| brake::baseline(&self.dataset, facts, policy, clock)),
        }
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
