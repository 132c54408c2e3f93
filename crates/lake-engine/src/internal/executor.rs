//! Runs the steps of a plan on one table. `sweep`, `maintain`, `purge` and `forget` all use it, so the rules about order,
//! failure and stopping are here and nowhere else.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{
    Batch, Capability, Error, Expiry, Facts, FactsOptions, Gate, Group, Location, PartId, Provenance, Result, RowRules,
    Selector, Share, Table, Work,
};

/// What to do to a table. The steps run in the order of these fields.
#[derive(Default)]
pub struct Steps<'a> {
    /// The rows to delete by their values, and the rules whose holds keep some of them.
    pub forget: Option<(&'a [Selector], &'a RowRules)>,
    /// The rows to delete by their time.
    pub expire: Option<&'a Selection>,
    /// The parts to merge, one commit for each batch.
    pub compact: &'a [Batch],
    /// Whether to [scrub](crate::Erasure::scrub).
    pub scrub: bool,
    /// Whether to add new rows to the indices.
    pub refresh_indices: bool,
    /// The parts to move to a cold tier.
    pub moves: Option<Moves<'a>>,
    /// The grace period with which to remove old snapshots. [Reconciliation](Table::reconcile) follows every cleanup.
    pub clean_up: Option<Duration>,
}

/// The rows that are due. The cutoff and the rules travel together, so that no caller can expire by one without the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    /// The cutoff.
    pub expiry: Expiry,
    /// What gives some rows another due time, or none.
    pub rules: Option<Arc<RowRules>>,
}

/// The parts that move to a cold tier, as one list for each commit.
pub struct Moves<'a> {
    /// Where the parts go.
    pub tier: &'a Location,
    /// The parts, by the ids that they had when the plan was made.
    pub planned: &'a [Vec<PartId>],
    /// The facts that `replan` needs.
    pub facts_options: FactsOptions,
    /// Chooses the parts again after a compaction or a scrub, since a rewritten part has a new id.
    pub replan: &'a (dyn Fn(&Facts) -> Vec<Vec<PartId>> + Sync),
}

/// One step of [`Steps`].
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// [`Forget::forget`](crate::Forget::forget)
    Forget(&'a [Selector], &'a RowRules),
    /// [`Table::expire`], or [`Rules::expire_by_rules`](crate::Rules::expire_by_rules)
    Expire(&'a Selection),
    /// [`Table::compact`]
    Compact(&'a [Group]),
    /// [`Erasure::scrub`](crate::Erasure::scrub)
    Scrub,
    /// [`Table::refresh_indices`]
    RefreshIndices,
    /// [`ColdTier::move_to_tier`](crate::ColdTier::move_to_tier), once for each list of parts.
    Move(&'a Moves<'a>),
    /// [`Table::clean_up`]
    CleanUp(Duration),
    /// [`Table::reconcile`]
    Reconcile,
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Forget(..) => "deletion",
            Self::Expire(_) => "expiry",
            Self::Compact(_) => "compaction",
            Self::Scrub => "erasure",
            Self::RefreshIndices => "index refresh",
            Self::Move(_) => "move",
            Self::CleanUp(_) => "cleanup",
            Self::Reconcile => "reconciliation",
        })
    }
}

/// What follows a step that fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// No further step runs.
    #[default]
    Stop,
    /// The later steps run if they safely can. A failed step leaves the table as it was, and cleanup may be what frees a
    /// full disk.
    Continue,
}

/// Hears of each step as it ends, so that a caller that times out or is dropped still knows what was done.
#[async_trait]
pub trait Observer: Sync {
    /// `total` is the work of all steps so far, including what a failed step had already committed.
    async fn step_ended(&self, step: Step<'_>, failure: Option<&Error>, total: Work);
}

/// How to run [`Steps`].
#[derive(Default)]
pub struct Executor<'a> {
    /// Recorded with each commit.
    pub provenance: Provenance,
    /// What follows a step that fails.
    pub on_failure: OnFailure,
    /// Checked before each step. The table should have been opened with it too.
    pub gate: Option<Arc<dyn Gate>>,
    /// Told of each step that succeeds or fails.
    pub observer: Option<&'a dyn Observer>,
}

/// What came of running [`Steps`].
#[derive(Debug, Default)]
pub struct Outcome {
    /// The work that was committed.
    pub work: Work,
    /// How many rows each of [`Steps::forget`] chose.
    pub rows_forgotten: Vec<u64>,
    /// With row rules: the expired rows by their keepers.
    pub expired: Vec<Share>,
    /// Whether a scrub has succeeded.
    pub is_scrubbed: bool,
    /// Why the engine refused the scrub, with [`OnFailure::Continue`]. That blocks an erasure, and is no failure of a step.
    pub scrub_refusal: Option<Error>,
    /// The first failure. Any later one most likely follows from it.
    pub failure: Option<Error>,
    /// Why the gate, or a hold on the table, ended the run before its last step.
    pub stopped: Option<String>,
}

impl Outcome {
    /// The work, if every step succeeded.
    pub fn into_result(self) -> Result<Work> {
        self.failure.or(self.stopped.map(|reason| Error::Stopped { reason })).map_or(Ok(self.work), Err)
    }
}

impl Steps<'_> {
    fn in_order(&self) -> Vec<Step<'_>> {
        let mut steps = Vec::from_iter(self.forget.map(|(selectors, rules)| Step::Forget(selectors, rules)));
        steps.extend(self.expire.map(Step::Expire));
        steps.extend(self.compact.iter().map(|batch| Step::Compact(&batch.groups)));
        steps.extend(self.scrub.then_some(Step::Scrub));
        steps.extend(self.refresh_indices.then_some(Step::RefreshIndices));
        steps.extend(self.moves.as_ref().map(Step::Move));
        steps.extend(self.clean_up.into_iter().flat_map(|grace| [Step::CleanUp(grace), Step::Reconcile]));
        steps
    }
}

impl Executor<'_> {
    /// Runs the steps, until they are done or one of them ends the run.
    pub async fn run(&self, table: &mut dyn Table, steps: &Steps<'_>) -> Outcome {
        let mut outcome = Outcome::default();
        for step in steps.in_order() {
            let expiry_failed = steps.expire.is_some() && outcome.work.rows_expired == 0 && outcome.failure.is_some();
            // Expiry failed, so there is nothing to erase yet.
            if matches!(step, Step::Scrub) && expiry_failed {
                continue;
            }
            let failure = match self.run_step(table, step, steps, &mut outcome).await {
                Err(Error::Stopped { reason }) => {
                    outcome.stopped = Some(reason);
                    break;
                }
                Err(refusal @ Error::Refused { .. })
                    if matches!(step, Step::Scrub) && self.on_failure == OnFailure::Continue =>
                {
                    outcome.scrub_refusal = Some(refusal);
                    None
                }
                result => result.err(),
            };
            if let Some(observer) = self.observer {
                observer.step_ended(step, failure.as_ref(), outcome.work).await;
            }
            let ends_the_run = failure.as_ref().is_some_and(|error| self.ends_the_run(step, error));
            outcome.failure = outcome.failure.or(failure);
            if ends_the_run {
                break;
            }
        }
        outcome
    }

    /// A damaged table's old snapshots may be its only good ones, so no cleanup may follow. Reconciliation removes what
    /// belonged to removed snapshots, so it may not follow a cleanup that failed.
    fn ends_the_run(&self, step: Step<'_>, error: &Error) -> bool {
        self.on_failure == OnFailure::Stop || matches!(error, Error::Damaged { .. }) || matches!(step, Step::CleanUp(_))
    }

    /// Adds to `done` after each commit, so that a later failure within the step loses none of the count.
    async fn run_step(
        &self,
        table: &mut dyn Table,
        step: Step<'_>,
        steps: &Steps<'_>,
        done: &mut Outcome,
    ) -> Result<()> {
        if let Some(gate) = &self.gate {
            gate.check().await.map_err(|reason| Error::Stopped { reason })?;
        }
        let (provenance, total) = (&self.provenance, &mut done.work);
        match step {
            Step::Forget(selectors, rules) => {
                let table = table.forgetting().ok_or(Capability::Forget)?;
                done.rows_forgotten = table.forget(selectors, rules, provenance).await?;
            }
            Step::Expire(Selection { expiry, rules: None }) => *total += table.expire(expiry, provenance).await?,
            Step::Expire(Selection { expiry, rules: Some(rules) }) => {
                let table = table.rules().ok_or(Capability::Rules)?;
                let (work, expired) = table.expire_by_rules(expiry, rules, provenance).await?;
                *total += work;
                done.expired = expired;
            }
            Step::Compact(groups) => *total += table.compact(groups, provenance).await?,
            Step::Scrub => {
                *total += table.erasure().ok_or(Capability::Erasure)?.scrub(provenance).await?;
                done.is_scrubbed = true;
            }
            Step::RefreshIndices => *total += table.refresh_indices(provenance).await?,
            Step::Move(moves) => {
                let commits = match steps.scrub || !steps.compact.is_empty() {
                    true => (moves.replan)(&table.facts(&moves.facts_options).await?),
                    false => moves.planned.to_vec(),
                };
                for parts in commits {
                    let table = table.cold_tier().ok_or(Capability::ColdTier)?;
                    *total += table.move_to_tier(&parts, moves.tier, provenance).await?;
                }
            }
            Step::CleanUp(grace) => *total += table.clean_up(grace).await?,
            Step::Reconcile => *total += table.reconcile().await?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
