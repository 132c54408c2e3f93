//! Erases a dataset's expired and deleted rows now.

use std::sync::Arc;
use std::time::Duration;

use lake_catalog::{Dataset, DatasetId};
use lake_engine::{Facts, Fate, Gate, Provenance, Timestamp, Work, async_trait, wall_clock};
use serde::Serialize;

use crate::operations::hold;
use crate::plan::erasure::{self, Blockers};
use crate::sweep::brake;
use crate::{Result, Retention, Rules, WorkReport};

/// What a purge would cost. It comes from [`Retention::plan_purge`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Purge {
    /// The dataset.
    pub dataset: DatasetId,
    /// Live rows that are past the cutoff, and that it deletes first.
    pub rows_due: u64,
    /// Rows that are deleted and still stored in the current version's fragments.
    pub rows_deleted: u64,
    /// The bytes that it rewrites to be rid of them.
    pub bytes_to_rewrite: u64,
    /// The indices that it builds anew.
    pub indices: Vec<String>,
    /// The present versions that it removes. Neither they nor the rows that only they have can be had again.
    pub versions_to_remove: u64,
    /// What is already known to stand in its way.
    pub blockers: Vec<String>,
    /// Whether a hold or the brake keeps it from doing anything.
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
    /// Whether nothing is left of the rows that were expired or deleted when it began.
    pub erased: bool,
    /// The work of the steps that succeeded.
    #[serde(flatten)]
    pub work: WorkReport,
    /// What may still hold such rows, or why a step failed.
    pub blockers: Vec<String>,
}

/// Stops a purge once its dataset is not as it was planned for, such as after a new hold.
struct Unchanged(Retention, Dataset);

#[async_trait]
impl Gate for Unchanged {
    async fn check(&self) -> Result<(), String> {
        let now = async { self.0.catalog.view().await?.dataset(&self.1.id).await }
            .await
            .map_err(|error| error.to_string())?;
        if now.has_the_settings_of(&self.1) { Ok(()) } else { Err("its settings or its holds have changed".to_owned()) }
    }
}

impl Retention {
    /// Says what a purge at `now` would do, and changes nothing. `grace` overrides the environment's.
    pub async fn plan_purge(&self, id: &DatasetId, now: Timestamp, grace: Option<Duration>) -> Result<Purge> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let (rules, mut table) = (Rules::for_dataset(&dataset, now, grace)?, self.open(&dataset).await?);
        let mut facts = table.facts(&rules.facts_options()).await?;
        let mut refusals = hold::reasons(&dataset, &facts);
        refusals.extend(brake::check(table.as_mut(), &dataset, &facts, &rules).await?);

        if let Some(current) = facts.snapshots.last_mut() {
            current.superseded_at = Some(wall_clock());
        }
        let removed = erasure::fates(&facts.snapshots, rules.grace).into_iter().filter(|fate| *fate == Fate::Removed);
        let has_deleted = facts.parts.iter().filter(|part| part.deleted_rows + part.due_rows > 0);
        Ok(Purge {
            dataset: id.clone(),
            rows_due: facts.total(|part| part.due_rows),
            rows_deleted: facts.total(|part| part.deleted_rows),
            bytes_to_rewrite: has_deleted.map(|part| part.bytes_of(part.rows - part.due_rows)).sum(),
            versions_to_remove: removed.count() as u64,
            is_refused: !refusals.is_empty(),
            blockers: if refusals.is_empty() {
                Blockers::in_snapshots(&facts, rules.grace, |_| true).into_list()
            } else {
                refusals
            },
            indices: facts.indices,
            planned_for: dataset,
            rules,
        })
    }

    /// Makes the purge, and audits the result. It is safe to kill and to repeat.
    pub async fn purge(&self, purge: Purge) -> Result<PurgeReport> {
        let (mut work, mut blockers) = (Work::default(), purge.blockers.clone());
        if !purge.is_refused {
            blockers = self.erase_now(&purge, &mut work).await.unwrap_or_else(|error| vec![error.to_string()]);
        }
        let report = PurgeReport { dataset: purge.dataset, erased: blockers.is_empty(), work: work.into(), blockers };
        if report.erased {
            self.catalog.note_purge(&report.dataset, purge.rules.now).await?;
        }
        self.record("dataset.purged", &report.dataset, &report).await?;
        Ok(report)
    }

    async fn erase_now(
        &self,
        Purge { planned_for: dataset, rules, rows_due, .. }: &Purge,
        work: &mut Work,
    ) -> Result<Vec<String>> {
        let mut table = self.open(dataset).await?;
        table.set_gate(Arc::new(Unchanged(self.clone(), dataset.clone())));
        let run_id = format!("purge-{}", wall_clock().format("%Y%m%dT%H%M%S%.3fZ"));
        let provenance = Provenance::new(run_id, rules.expiry().map(|expiry| expiry.cutoff));
        let facts = table.facts(&rules.facts_options()).await?;
        if let Some(expiry) = rules.expiry().filter(|_| *rows_due > 0) {
            self.note_expiry(dataset, &facts, rules).await?;
            *work += table.expire(&expiry, &provenance).await?;
        }
        *work += table.scrub(&provenance).await?;
        *work += table.erase(rules.grace).await?;
        *work += table.reconcile().await?;
        let mut blockers = Blockers::of(table.as_mut(), &rules.facts_options(), rules.grace).await?.into_list();
        blockers.extend(facts.unread_parts);
        Ok(blockers)
    }

    /// Notes that the due rows will need a scrub, unless older ones are already known to.
    pub(crate) async fn note_expiry(&self, dataset: &Dataset, facts: &Facts, rules: &Rules) -> Result<()> {
        match erasure::first_expired(facts, rules) {
            Some(since) if dataset.past.unerased_since.is_none_or(|known| known > since) => {
                Ok(self.catalog.note_expiry(&dataset.id, since).await?)
            }
            _ => Ok(()),
        }
    }
}
