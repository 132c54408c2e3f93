//! Plans one dataset and carries the plan out.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lake_catalog::{Dataset, Measure, Run};
use lake_engine::{Cache, Facts, Gate, Location, Provenance, Table, Work, wall_clock};

use crate::worker::Worker;
use crate::{DatasetReport, DatasetStatus, Plan, Result, Rules, ages, plan};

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
        let plan = self.plan(&facts, rules.clone());

        let mut measure = Some(ages::measure(&facts));
        match run {
            Some(run) if plan.clean_up => {
                table.set_gate(self.clone());
                self.apply(run, table.as_mut(), &plan, &rules).await;
                // Learning the table as it is now lets the next sweep pass over it, if nothing changes.
                measure = None;
                if !self.worker.is_stopping() {
                    match table.facts(&wanted).await {
                        Ok(facts) => measure = Some(ages::measure(&facts)),
                        Err(error) => tracing::debug!(%error, "could not describe the table after sweeping it"),
                    }
                }
            }
            Some(_) => self.report().work.versions_kept_by_grace = plan.forecast.versions_kept_by_grace,
            None => self.record(plan.forecast, DatasetStatus::Planned),
        }
        if let Some(problem) = facts.unread_parts {
            self.report().fail(problem);
        }
        Ok(Learned { cache: table.cache(), measure })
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
        report.warnings = self.dataset.registration.flag.iter().chain(&facts.warnings).cloned().collect();
        plan
    }

    async fn apply(&self, run: &Run, table: &mut dyn Table, plan: &Plan, rules: &Rules) {
        let provenance = Provenance::new(run.id().to_string(), rules.expiry().map(|expiry| expiry.cutoff));
        let expire = plan.expire.iter().map(Step::Expire);
        let compact = plan.compact.iter().map(|batch| Step::Compact(&batch.groups));
        let refresh = plan.refresh_indices.then_some(Step::RefreshIndices);

        let tier = (!plan.moves.is_empty()).then_some(Step::Move);

        let mut total = Work::default();
        for step in
            expire.chain(compact).chain(refresh).chain(tier).chain([Step::CleanUp, Step::Reconcile]).collect::<Vec<_>>()
        {
            if let Err(reason) = self.check().await {
                return self.leave(reason);
            }
            let result = match step {
                Step::Expire(expiry) => table.expire(expiry, &provenance).await,
                Step::Compact(groups) => table.compact(groups, &provenance).await,
                Step::RefreshIndices => table.refresh_indices(&provenance).await,
                Step::Move => move_due(table, plan, rules, &provenance, &mut total).await.map(|()| Work::default()),
                Step::CleanUp => table.clean_up(rules.grace).await,
                Step::Reconcile => table.reconcile().await,
            };
            match result {
                Ok(work) => {
                    tracing::info!(step = step.name(), ?work, "done");
                    total += work;
                    self.record(total, DatasetStatus::Swept);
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

        let mut report = self.report();
        if report.error.is_none() {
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
    if !first.compact.is_empty() {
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
            Self::RefreshIndices => "index refresh",
            Self::Move => "move",
            Self::CleanUp => "cleanup",
            Self::Reconcile => "reconciliation",
        }
    }
}
