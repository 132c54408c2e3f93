//! Erases a dataset's expired and deleted rows now.

use std::sync::Arc;
use std::time::Duration;

use lake_catalog::{Dataset, DatasetId};
use lake_engine::executor::{Cleanup, Executor, Steps};
use lake_engine::{Capability, Fate, Gate, Provenance, Timestamp, Work, async_trait, wall_clock};
use serde::Serialize;

use crate::notices::{Notice, messages};
use crate::plan::erasure::snapshots_when_erasing;
use crate::plan::holds;
use crate::plan::rules::Rules;
use crate::sweep::brake;
use crate::sweep::erasure::Blockers;
use crate::sweep::report::WorkReport;
use crate::{Result, Retention};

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
    pub blockers: Vec<String>,
    /// The same blockers, each with its kind.
    pub notices: Vec<Notice>,
    /// Whether a hold or the brake keeps the purge from doing anything.
    pub is_refused: bool,
    #[serde(skip)]
    planned_for: Dataset,
    #[serde(skip)]
    rules: Rules,
}

/// What [`Retention::purge`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PurgeReport {
    /// The dataset.
    pub dataset: DatasetId,
    /// Whether nothing is left of the rows that were expired or deleted when the purge began.
    pub erased: bool,
    /// The work of the steps that succeeded.
    #[serde(flatten)]
    pub work: WorkReport,
    /// What may still hold such rows, or why a step failed.
    pub blockers: Vec<String>,
    /// The same blockers, each with its kind.
    pub notices: Vec<Notice>,
}

/// Stops a purge once its dataset's settings are not those that it was planned for, such as after a new hold.
struct SettingsGate {
    retention: Retention,
    planned_for: Dataset,
}

#[async_trait]
impl Gate for SettingsGate {
    async fn check(&self) -> Result<(), String> {
        let current = async { self.retention.catalog.view().await?.dataset(&self.planned_for.id).await };
        match current.await.map_err(|error| error.to_string())?.has_the_settings_of(&self.planned_for) {
            true => Ok(()),
            false => Err(Notice::settings_changed().message),
        }
    }
}

impl Retention {
    /// Says what a purge at `now` would do, and changes nothing. `grace` overrides the environment's.
    pub async fn plan_purge(&self, id: &DatasetId, now: Timestamp, grace: Option<Duration>) -> Result<Purge> {
        self.require(Capability::Erasure)?;
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let (rules, mut table) = (Rules::for_dataset(&dataset, now, grace)?, self.open(&dataset).await?);
        let facts = table.facts(&rules.facts_options()).await?;
        let braked = brake::check(table.as_mut(), &dataset, &facts, &rules).await?;
        let is_refused = rules.is_held(&facts) || braked.is_some();

        let mut snapshots = snapshots_when_erasing(&facts, true);
        if let Some(current) = snapshots.last_mut() {
            current.superseded_at = Some(wall_clock());
        }
        let removed = Fate::of(&snapshots, rules.grace, wall_clock()).into_iter().filter(|fate| *fate == Fate::Removed);
        let notices = match is_refused {
            true => holds::notices(&dataset, &facts).into_iter().chain(braked).collect(),
            false => Blockers::in_snapshots(&snapshots, rules.grace).into_notices(),
        };
        let has_deleted = facts.parts.iter().filter(|part| part.deleted_rows + part.due_rows > 0);
        Ok(Purge {
            dataset: id.clone(),
            rows_due: facts.total(|part| part.due_rows),
            rows_deleted: facts.total(|part| part.deleted_rows),
            bytes_to_rewrite: has_deleted.map(|part| part.bytes_of(part.rows - part.due_rows)).sum(),
            versions_to_remove: removed.count() as u64,
            is_refused,
            blockers: messages(&notices),
            notices,
            indices: facts.indices,
            planned_for: dataset,
            rules,
        })
    }

    /// Makes the purge, and audits the result. It is safe to kill and to repeat.
    pub async fn purge(&self, purge: Purge) -> Result<PurgeReport> {
        let mut work = Work::default();
        let notices = match purge.is_refused {
            true => purge.notices,
            false => self.erase_now(&purge, &mut work).await.unwrap_or_else(|error| vec![Notice::step_failed(error)]),
        };
        let (dataset, erased) = (purge.dataset, notices.is_empty());
        let report = PurgeReport { dataset, erased, work: work.into(), blockers: messages(&notices), notices };
        if report.erased {
            self.catalog.note_purge(&report.dataset, purge.rules.now).await?;
        }
        self.audit("dataset.purged", &report.dataset, &report).await?;
        Ok(report)
    }

    /// Returns what still blocks the erasure. It sets `work` even if it fails.
    async fn erase_now(&self, purge: &Purge, work: &mut Work) -> Result<Vec<Notice>> {
        let Purge { planned_for: dataset, rules, rows_due, .. } = purge;
        let mut table = self.open(dataset).await?;
        let facts = table.facts(&rules.facts_options()).await?;
        let expiry = rules.expiry().filter(|_| *rows_due > 0);
        if expiry.is_some() {
            self.note_expiry(dataset, &facts, rules).await?;
        }

        let clean_up = Some(Cleanup { grace: rules.grace, erase: true });
        let steps = Steps { expire: expiry.as_ref(), scrub: true, clean_up, ..Steps::default() };
        let executor = Executor {
            provenance: Provenance::new(format!("purge-{}", wall_clock().format("%Y%m%dT%H%M%S%.3fZ")), rules.cutoff()),
            gate: Some(Arc::new(SettingsGate { retention: self.clone(), planned_for: dataset.clone() })),
            ..Executor::default()
        };
        let outcome = executor.run(table.as_mut(), &steps).await;
        *work = outcome.work;
        match outcome.into_result() {
            Err(stopped @ lake_engine::Error::Stopped { .. }) => return Ok(vec![Notice::stopped(stopped.to_string())]),
            result => result?,
        };

        let mut blockers = Blockers::of(table.as_mut(), rules).await?.into_notices();
        blockers.extend(facts.unread_parts.as_deref().map(Notice::cold_tier_unreadable));
        Ok(blockers)
    }
}
