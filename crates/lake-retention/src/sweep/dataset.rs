//! Plans one dataset and carries the plan out.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lake_catalog::{Baseline, Dataset, Measure, Run};
use lake_engine::{Cache, Facts, Gate, Location, Provenance, Table, Work, wall_clock};

use crate::operations::ages;
use crate::operations::hold;
use crate::sweep::brake;
use crate::sweep::report;
use crate::sweep::worker::Worker;
use crate::{DatasetReport, DatasetStatus, Plan, Result, Rules, plan};

/// One dataset's turn. Its report is kept up to date step by step, so that it outlives a panic or a timeout.
pub(crate) struct Visit {
    pub(crate) worker: Arc<Worker>,
    pub(crate) dataset: Dataset,
    pub(crate) report: Mutex<DatasetReport>,
}

/// What a visit has learned, for the catalog to keep.
#[derive(Default)]
pub(crate) struct Learned {
    pub(crate) cache: Option<Cache>,
    pub(crate) measure: Option<Measure>,
    pub(crate) baseline: Option<Baseline>,
}

impl Visit {
    pub(crate) fn report(&self) -> MutexGuard<'_, DatasetReport> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn run(self: &Arc<Self>, cache: Option<Cache>) -> Result<Learned> {
        let Worker { retention, options, run, .. } = &*self.worker;
        let rules = Rules::for_dataset(&self.dataset, options.now, options.grace)?;
        let mut table = retention.engine.open(&Location::new(&self.dataset.registration.uri), cache).await?;
        let mut wanted = rules.facts_options();
        wanted.usage = run.is_none();
        let facts = table.facts(&wanted).await?;
        if !options.now_is_confirmed
            && let Some(reason) = brake::check(table.as_mut(), &self.dataset, &facts, &rules).await?
        {
            let mut report = self.report();
            report.braked = true;
            report.fail(reason);
            return Ok(Learned::default());
        }
        let plan = self.plan(&facts, rules.clone());
        for name in hold::missing_pins(&self.dataset, &facts).into_iter().filter(|_| run.is_some()) {
            table.hold(name).await?;
        }

        let mut left = Some(Cow::Borrowed(&facts));
        match run {
            Some(run) if !plan.is_empty() => {
                table.set_gate(self.clone());
                if plan.expire.is_some() {
                    retention.note_expiry(&self.dataset, &facts, &rules).await?;
                }
                self.apply(run, table.as_mut(), &plan, &rules).await;
                // Learning the table as it is now lets the next sweep pass over it, if nothing changes.
                left = None;
                if !self.worker.is_stopping() {
                    match table.facts(&wanted).await {
                        Ok(facts) => left = Some(Cow::Owned(facts)),
                        Err(error) => tracing::debug!(%error, "could not describe the table after sweeping it"),
                    }
                }
            }
            Some(_) => self.report().work.versions_kept_by_grace = plan.forecast.versions_kept_by_grace,
            None => {
                self.record(plan.forecast, DatasetStatus::Planned);
                if plan.scrub {
                    let mut report = self.report();
                    report.status = DatasetStatus::Planned;
                    report
                        .warnings
                        .push("erasure is due, which rewrites more than this and builds the indices anew".into());
                }
            }
        }

        let mut report = self.report();
        facts.unread_parts.iter().for_each(|problem| report.fail(problem));
        if report.status == DatasetStatus::Idle && rules.holds(&facts) {
            report.status = DatasetStatus::Held;
        }
        let clock = if options.now_is_confirmed { wall_clock() } else { options.now };
        let baseline = left.as_ref().map(|left| brake::baseline(&self.dataset, left, &rules, clock));
        Ok(Learned { cache: table.cache(), measure: left.map(|left| ages::measure(&left)), baseline })
    }

    fn plan(&self, facts: &Facts, mut rules: Rules) -> Plan {
        let mut budget = self.worker.rewrite_budget.lock().unwrap_or_else(PoisonError::into_inner);
        rules.max_rewrite_bytes = *budget;
        let plan = plan(facts, &rules, wall_clock());
        *budget = budget.map(|bytes| bytes - plan.forecast.bytes_written);

        let mut report = self.report();
        report.cutoff = rules.expiry().map(|expiry| expiry.cutoff);
        report.bytes_deferred = plan.deferred_bytes;
        report.null_times = facts.total(|part| part.null_times);
        report.unreadable_times = facts.total(|part| part.unreadable_times);
        report.warnings = report::warnings(&self.dataset, facts, &rules);
        plan
    }

    async fn apply(&self, run: &Run, table: &mut dyn Table, plan: &Plan, rules: &Rules) {
        let provenance = Provenance::new(run.id().to_string(), rules.expiry().map(|expiry| expiry.cutoff));
        let expire = plan.expire.iter().map(Step::Expire);
        let compact = plan.compact.iter().map(|batch| Step::Compact(&batch.groups));
        let refresh = plan.refresh_indices.then_some(Step::RefreshIndices);
        // A scrub brings home the cold fragments that it rewrites.
        let (scrub, tier) =
            (plan.scrub.then_some(Step::Scrub), (plan.scrub || !plan.moves.is_empty()).then_some(Step::Move));
        let clean_up = [Step::CleanUp, Step::Reconcile].into_iter().filter(|_| plan.clean_up);

        let mut total = Work::default();
        for step in expire.chain(compact).chain(scrub).chain(refresh).chain(tier).chain(clean_up).collect::<Vec<_>>() {
            if let Err(reason) = self.check().await {
                return self.leave(reason);
            }
            let result = match step {
                Step::Expire(expiry) => table.expire(expiry, &provenance).await,
                Step::Compact(groups) => table.compact(groups, &provenance).await,
                // The rows that it was to be for are still there.
                Step::Scrub if plan.expire.is_some() && total.rows_expired == 0 && self.report().error.is_some() => {
                    continue;
                }
                Step::Scrub => table.scrub(&provenance).await,
                Step::RefreshIndices => table.refresh_indices(&provenance).await,
                Step::Move => move_due(table, plan, rules, &provenance, &mut total).await.map(|()| Work::default()),
                Step::CleanUp if plan.erase => table.erase(rules.grace).await,
                Step::CleanUp => table.clean_up(rules.grace).await,
                Step::Reconcile => table.reconcile().await,
            };
            match result {
                Ok(work) => {
                    tracing::info!(step = step.name(), ?work, "done");
                    total += work;
                    self.record(total, DatasetStatus::Swept);
                    if matches!(step, Step::Scrub)
                        && let Err(error) = run.note_erasure(&self.dataset.id, false).await
                    {
                        self.report().fail(error);
                    }
                }
                Err(lake_engine::Error::Stopped { reason }) => return self.leave(reason),
                Err(error) => {
                    self.record(total, DatasetStatus::Swept);
                    self.report().fail(format!("{}: {error}", step.name()));
                    // A step that fails leaves the table as it was, and cleanup may be what frees a full disk.
                    if matches!(error, lake_engine::Error::Damaged { .. }) || matches!(step, Step::CleanUp) {
                        break;
                    }
                }
            }
        }

        if plan.erase
            && let Err(error) = self.confirm_erasure(run, table, rules).await
        {
            self.report().fail(format!("erasure: {error}"));
        }
        let mut report = self.report();
        if report.error.is_none() && !plan.scrub {
            let shortfalls = [
                (
                    total.parts_compacted < plan.forecast.parts_compacted,
                    "some fragments were left for the next sweep to compact",
                ),
                (
                    total.rows_indexed == 0 && plan.forecast.rows_indexed > 0,
                    "an index has too few rows to be trained on yet",
                ),
            ];
            report.warnings.extend(shortfalls.into_iter().filter(|(short, _)| *short).map(|(_, why)| why.to_owned()));
        }
    }

    /// Notes why the rest of the plan is left undone.
    pub(crate) fn leave(&self, reason: String) {
        let mut report = self.report();
        report.warnings.push(reason);
        if report.status == DatasetStatus::Idle {
            report.status = DatasetStatus::Skipped;
        }
    }

    fn record(&self, work: Work, status: DatasetStatus) {
        let mut report = self.report();
        report.work = work.into();
        if report.status == DatasetStatus::Idle && !report.work.is_idle() {
            report.status = status;
        }
    }
}

/// Adds each commit's work to `total` as it goes, so that a later one's failure loses none of it.
async fn move_due(
    table: &mut dyn Table,
    first: &Plan,
    rules: &Rules,
    provenance: &Provenance,
    total: &mut Work,
) -> lake_engine::Result<()> {
    let Some(tiering) = &rules.tiering else { return Ok(()) };
    let mut moves = first.moves.clone();
    if first.scrub || !first.compact.is_empty() {
        moves = first.moves_after_compaction(&table.facts(&rules.facts_options()).await?, rules);
    }
    for parts in moves {
        *total += table.move_to_tier(&parts, &tiering.tier, provenance).await?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Expire(&'a lake_engine::Expiry),
    Compact(&'a [lake_engine::Group]),
    Scrub,
    RefreshIndices,
    Move,
    CleanUp,
    Reconcile,
}

impl Step<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::Expire(_) => "expiry",
            Self::Compact(_) => "compaction",
            Self::Scrub => "erasure",
            Self::RefreshIndices => "index refresh",
            Self::Move => "move",
            Self::CleanUp => "cleanup",
            Self::Reconcile => "reconciliation",
        }
    }
}
