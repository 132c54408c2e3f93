//! Erases a dataset's expired and deleted rows now, and leaves to sweeps what has to wait for the grace period.

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{
    CoveredRows, Dataset, DatasetId, ErasureDetails, ErasureKind, ErasureStep, LedgerEntry, NewErasure, Target,
};
use lake_engine::internal::executor::{Executor, Steps};
use lake_engine::{Capability, Facts, Fate, Provenance, Table, Timestamp, Work, wall_clock};
use serde::{Serialize, Serializer};

use crate::assess::history::HistoryScan;
use crate::assess::{Assessment, Options, assess};
use crate::erasure::blockers::Blockers;
use crate::erasure::covered::{covered_by, facts_of_covered};
use crate::erasure::driver::{Caller, still_stands};
use crate::erasure::ledger::Erasures;
use crate::erasure::machine::{Observation, Request};
use crate::notices::{Notice, NoticeKind, messages};
use crate::plan::erasure::{finished_by, snapshots_after_a_scrub};
use crate::plan::holds;
use crate::plan::table_policy::TablePolicy;
use crate::sweep::report::WorkReport;
use crate::{Result, Retention};

/// For how long after its grace period a purge that has not reported success is continued by the next one.
const CONTINUED_FOR: TimeDelta = TimeDelta::days(60);
/// For how long a success is reported again. After that, a purge starts anew with the rows that have come due since.
const REPEATED_FOR: TimeDelta = TimeDelta::days(1);

/// What a purge would cost. It comes from [`Retention::plan_purge`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Purge {
    /// The dataset.
    pub dataset: DatasetId,
    /// Live rows that are past the cutoff, and that the purge deletes first.
    pub rows_due: u64,
    /// Rows that are deleted and still stored in the current version's fragments.
    pub rows_deleted: u64,
    /// The bytes that the purge rewrites to drop both kinds of row.
    pub bytes_to_rewrite: u64,
    /// The indices that the purge rebuilds.
    pub indices: Vec<String>,
    /// How many of the present versions the purge removes. Neither they nor the rows that only they have can be restored.
    pub versions_to_remove: u64,
    /// What is already known to keep the purge from finishing.
    #[serde(flatten, serialize_with = "crate::notices::as_blockers")]
    pub notices: Vec<Notice>,
    /// Whether a hold or the brake keeps the purge from doing anything.
    pub is_refused: bool,
    /// The earlier request that the purge continues. It then deletes and rewrites nothing.
    pub continues: Option<u64>,
    #[serde(skip)]
    reference: Option<String>,
    #[serde(skip)]
    planned_for: Dataset,
    #[serde(skip)]
    policy: TablePolicy,
}

impl Purge {
    /// Gives its request the operator's own name for it, such as a ticket's number. A request that it continues keeps its own.
    pub fn with_reference(self, reference: Option<String>) -> Result<Self> {
        super::forget::check_reference(reference.as_deref())?;
        Ok(Self { reference, ..self })
    }
}

/// What [`Retention::purge`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PurgeReport {
    /// The dataset.
    pub dataset: DatasetId,
    /// The id of its request in the ledger. A purge that was refused has none.
    pub erasure: Option<u64>,
    /// Whether nothing is left of the rows that were expired or deleted when that request was made.
    pub erased: bool,
    /// If so, the time by which they had expired or been deleted.
    pub erased_until: Option<Timestamp>,
    /// If only the grace period is in the way: when it ends. The first sweep after that finishes the erasure.
    pub done_by: Option<Timestamp>,
    /// The work of the steps that succeeded.
    #[serde(flatten)]
    pub work: WorkReport,
    /// What may still hold such rows or why a step failed, and then what else the operator should know.
    #[serde(flatten, serialize_with = "as_blockers_and_warnings")]
    pub notices: Vec<Notice>,
}

impl PurgeReport {
    /// Whether one of its notices kept it from finishing.
    pub fn is_blocker(notice: &Notice) -> bool {
        notice.kind != NoticeKind::IndexUntrained
    }
}

fn as_blockers_and_warnings<S: Serializer>(notices: &[Notice], serializer: S) -> Result<S::Ok, S::Error> {
    let (blockers, warnings): (Vec<_>, Vec<_>) = notices.iter().cloned().partition(PurgeReport::is_blocker);
    serde_json::json!({ "blockers": messages(&blockers), "warnings": messages(&warnings), "notices": notices })
        .serialize(serializer)
}

/// How far a purge has come. It is kept apart from the result, so that a failure loses none of it.
#[derive(Default)]
struct Purged {
    erasure: Option<u64>,
    work: Work,
    blockers: Blockers,
    erased_until: Option<Timestamp>,
}

impl Retention {
    /// Says what a purge at `now` would do, and changes nothing. `grace` overrides the environment's.
    pub async fn plan_purge(&self, id: &DatasetId, now: Timestamp, grace: Option<Duration>) -> Result<Purge> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let mut table = self.open(&dataset).await?;
        table.erasure().ok_or(Capability::Erasure)?;
        let policy = TablePolicy::for_dataset(&dataset, now, grace)?.without_cap();
        let Assessment { facts, policy, brake, .. } =
            assess(table.as_mut(), Some(&dataset), policy, Options::default()).await?;
        let mut row_holds = Vec::new();
        if let Some(rules) = policy.row_rules.as_ref().filter(|rules| !rules.holds.is_empty()) {
            let held = table.rules().ok_or(Capability::Rules)?.held_rows(rules).await?;
            row_holds = Notice::expired_rows_held(&dataset, &held.expired);
        }
        let is_refused = policy.is_held(&facts) || brake.is_some() || !row_holds.is_empty();
        let continued =
            if is_refused { None } else { self.purge_to_continue(&dataset, table.as_mut(), &facts, &policy).await? };

        let mut snapshots = if continued.is_some() { facts.snapshots.clone() } else { snapshots_after_a_scrub(&facts) };
        if let Some(current) = snapshots.last_mut().filter(|_| continued.is_none()) {
            current.superseded_at = Some(wall_clock());
        }
        let removed =
            Fate::of(&snapshots, policy.grace, wall_clock()).into_iter().filter(|fate| *fate == Fate::Removed);
        let notices = match is_refused {
            true => holds::notices(&dataset, &facts).into_iter().chain(brake).chain(row_holds).collect(),
            false => Blockers::in_snapshots(&snapshots, policy.grace).into_notices(),
        };
        let to_scrub = if continued.is_some() { Facts::default() } else { facts };
        let has_deleted = to_scrub.parts.iter().filter(|part| part.deleted_rows + part.due_rows > 0);
        Ok(Purge {
            dataset: id.clone(),
            rows_due: to_scrub.total(|part| part.due_rows),
            rows_deleted: to_scrub.total(|part| part.deleted_rows),
            bytes_to_rewrite: has_deleted.map(|part| part.bytes_of(part.rows - part.due_rows)).sum(),
            versions_to_remove: removed.count() as u64,
            is_refused,
            continues: continued.map(|entry| entry.erasure),
            notices,
            indices: to_scrub.indices,
            reference: None,
            planned_for: dataset,
            policy,
        })
    }

    /// The last purge, if the table shows that all it leaves out is rows that have come due since.
    ///
    /// Ignore newly due rows, or each rerun restarts the grace period.
    async fn purge_to_continue(
        &self,
        dataset: &Dataset,
        table: &mut dyn Table,
        facts: &Facts,
        policy: &TablePolicy,
    ) -> Result<Option<LedgerEntry>> {
        let history = HistoryScan::of(dataset);
        let last = self.catalog.view().await?.last_purge(&dataset.registration.uri).await?;
        let Some(last) = last.filter(|last| history.purge_until.is_some() && last.step == ErasureStep::CleanUp) else {
            return Ok(None);
        };
        let (progress, scrub) = (&last.progress, last.progress.scrub);
        let has_same_rules = progress
            .until
            .is_some_and(|now| covered_by(dataset, &TablePolicy { now, ..policy.clone() }) == progress.covers);
        // With no grace period to wait for, the newer rows can go at once too.
        let has_more_to_do =
            policy.grace.is_zero() && (facts.total(|part| part.due_rows) > 0 || facts.serial() != scrub);
        let is_done_in_name_only = !last.is_active()
            && (progress.waived.is_some() || !Blockers::before_scrub(scrub, facts, policy.grace).is_empty());
        if !has_same_rules || has_more_to_do || is_done_in_name_only || !still_stands(scrub, facts) {
            return Ok(None);
        }
        let is_intact = matches!(history.first_removal(table, facts).await, Ok(None))
            && has_no_live_rows(table, progress.covers.as_ref()).await?;
        Ok(is_intact.then_some(last))
    }

    /// Makes the purge, and audits the result. It is safe to kill and to repeat.
    pub async fn purge(&self, purge: Purge) -> Result<PurgeReport> {
        let mut purged = Purged::default();
        if purge.is_refused {
            purged.blockers.lasting.clone_from(&purge.notices);
        } else if let Err(error) = self.erase_now(&purge, &mut purged).await {
            purged.blockers.lasting.push(Notice::step_failed(error));
        }
        let Purged { erasure, work, blockers, erased_until } = purged;
        let done_by = blockers.grace_ends.filter(|_| blockers.lasting.is_empty());
        let blockers = blockers.into_notices();
        let warnings = Vec::from_iter(
            (work.indices_untrained > 0).then(|| Notice::vector_index_untrained(work.indices_untrained)),
        );
        let erased_until = erased_until.filter(|_| blockers.is_empty());
        let report = PurgeReport {
            dataset: purge.dataset,
            erasure,
            erased: erased_until.is_some(),
            erased_until,
            done_by,
            work: work.into(),
            notices: [blockers, warnings].concat(),
        };
        self.audit("dataset.purged", &report.dataset, &report).await?;
        self.add_to_totals(&report.dataset, report.work).await;
        self.measure_again(&report.dataset).await;
        Ok(report)
    }

    async fn erase_now(&self, purge: &Purge, purged: &mut Purged) -> Result<()> {
        let dataset = &purge.planned_for;
        let run = format!("purge-{}", wall_clock().format("%Y%m%dT%H%M%S%.3fZ"));
        let (mut table, executor) = self.open_for_steps(dataset, Provenance::new(run, purge.policy.cutoff())).await?;
        let mut erasures = Erasures::load(self, dataset).await?;
        let id = match purge.continues {
            Some(id) => id,
            None => request(&mut erasures, purge, &self.actor).await?,
        };
        purged.erasure = Some(id);
        let continued_until = finished_by(wall_clock(), purge.policy.grace) + CONTINUED_FOR;
        let caller = Caller::Purge { id, continued_until: purge.continues.is_none().then_some(continued_until) };
        // A second round follows if the first finds that a scrub must be repeated, or loses the request to a sweep.
        for round in 1..=2 {
            let result = purge_once(purge, caller, &mut erasures, table.as_mut(), &executor, &mut purged.work).await;
            if let Err(error) = &result {
                erasures.block(&[Notice::step_failed(error)]);
            }
            erasures.save_findings().await?;
            result?;
            let own = erasures.requests.iter().find(|entry| entry.ledger.erasure == id);
            purged.blockers = own.map(|entry| entry.blockers.clone()).unwrap_or_default();
            let is_settled =
                |entry: &Request| entry.ledger.step != ErasureStep::Scrub || !entry.blockers.lasting.is_empty();
            if round == 2 || own.is_some_and(is_settled) {
                break;
            }
            let history = erasures.history;
            erasures = Erasures::load(self, dataset).await?;
            erasures.history = history;
            if !erasures.requests.iter().any(|entry| entry.ledger.erasure == id) {
                break;
            }
        }

        let Some(last) = self.catalog.view().await?.last_purge(&dataset.registration.uri).await? else { return Ok(()) };
        purged.erased_until = last.progress.done_at.and(last.progress.until).filter(|_| last.erasure >= id);
        if purged.erased_until.is_none() && purged.blockers.is_empty() {
            purged.blockers.transient = Some(Notice::request_changed());
        }
        if purged.erased_until.is_some() {
            let purge_until = erasures.history.purge_until.min(Some(wall_clock() + REPEATED_FOR));
            erasures.save_history(HistoryScan { purge_until, ..erasures.history }).await?;
        }
        Ok(())
    }
}

/// Takes all of the table's requests through their stages, since one scrub serves them all.
async fn purge_once(
    purge: &Purge,
    caller: Caller<'_>,
    erasures: &mut Erasures<'_>,
    table: &mut dyn Table,
    executor: &Executor<'_>,
    work: &mut Work,
) -> Result<()> {
    let policy = &purge.policy;
    let facts = table.facts(&policy.facts_options()).await?;
    erasures.before_steps(table, &facts, policy, executor).await?;
    let selection = policy.selection().filter(|_| purge.rows_due > 0);
    if selection.is_some() {
        erasures.record_expiry(&facts, policy).await?;
    }
    let (expire, scrub) = (selection.as_ref(), erasures.requested().scrub);
    let outcome = executor.run(table, &Steps { expire, scrub, clean_up: Some(policy.grace), ..Steps::default() }).await;
    *work += outcome.work;
    erasures.after_steps(table, &facts, policy, &outcome, caller).await?;
    match outcome.into_result() {
        Err(stopped @ lake_engine::Error::Stopped { .. }) => erasures.block(&[Notice::stopped(stopped.to_string())]),
        result => drop(result?),
    }
    Ok(())
}

async fn has_no_live_rows(table: &mut dyn Table, covers: Option<&CoveredRows>) -> Result<bool> {
    let Some(covers) = covers else { return Ok(true) };
    Ok(facts_of_covered(table, covers).await?.total(|part| part.due_rows) == 0)
}

/// Opens the purge's request, or widens that of an earlier purge which has not had its scrub. Returns its id.
async fn request(erasures: &mut Erasures<'_>, purge: &Purge, actor: &str) -> Result<u64> {
    let (dataset, policy) = (&purge.planned_for, &purge.policy);
    erasures.active().for_each(|request| request.observe(Observation::Superseded(actor)));
    let newest = erasures.requests.iter().rposition(|entry| entry.ledger.kind == ErasureKind::Purge);
    let is_unscrubbed =
        |entry: &Request| entry.is_ready_for(ErasureStep::Scrub) && entry.ledger.progress.scrub.is_none();
    let entry = match newest.filter(|at| is_unscrubbed(&erasures.requests[*at])) {
        Some(at) => &mut erasures.requests[at],
        None => {
            let new = NewErasure {
                kind: ErasureKind::Purge,
                scope: Target::Dataset(dataset.id.clone()),
                requested_at: wall_clock(),
                deadline: finished_by(wall_clock(), policy.grace.max(Duration::from_secs(dataset.grace_seconds))),
                details: ErasureDetails { reference: purge.reference.clone(), ..ErasureDetails::default() },
                selector: None,
            };
            erasures.open(&new, ErasureStep::Scrub).await?
        }
    };
    (entry.ledger.progress.until, entry.ledger.progress.covers) = (Some(policy.now), covered_by(dataset, policy));
    let id = entry.ledger.erasure;
    erasures.save().await?;
    Ok(id)
}
