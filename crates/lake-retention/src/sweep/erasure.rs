//! Tracks an erasure through the catalog, and checks the table to see whether it is complete. `purge` and `verify` use
//! the same check.

use std::time::Duration;

use lake_catalog::{Dataset, Run};
use lake_engine::{Facts, Fate, Snapshot, Table, wall_clock};
use serde_json::json;

use super::dataset::DatasetSweep;
use crate::notices::{Notice, messages};
use crate::plan::erasure::{first_expired, snapshots_when_erasing};
use crate::plan::rules::Rules;
use crate::{Result, Retention};

/// What keeps scrubbed rows on disk.
#[derive(Debug, Default)]
pub(crate) struct Blockers {
    /// One that ends by itself, such as the grace period.
    pub(crate) transient: Option<Notice>,
    /// Those that the operator has to resolve.
    pub(crate) lasting: Vec<Notice>,
}

impl Blockers {
    /// What keeps those of `snapshots` that have remains. They come from [`snapshots_when_erasing`].
    pub(crate) fn in_snapshots(snapshots: &[Snapshot], grace: Duration) -> Self {
        let (mut lasting, mut grace_ends) = (Vec::new(), Vec::new());
        let fates = snapshots.iter().zip(Fate::of(snapshots, grace, wall_clock()));
        for (snapshot, fate) in fates.filter(|(snapshot, _)| snapshot.has_remains) {
            match fate {
                Fate::Grace(until) => grace_ends.push(until),
                Fate::Pinned(pins) => lasting.extend(pins.iter().map(|pin| Notice::pinned(&snapshot.id, pin))),
                _ => {}
            }
        }
        let transient = grace_ends.last().map(|until| Notice::grace_period(grace_ends.len() as u64, *until));
        Self { transient, lasting }
    }

    /// Reads a table after an erasing cleanup.
    pub(crate) async fn of(table: &mut dyn Table, rules: &Rules) -> Result<Self> {
        let facts = table.facts(&rules.facts_options()).await?;
        let mut blockers = Self::in_snapshots(&snapshots_when_erasing(&facts, false), rules.grace);
        let left = facts.snapshots.iter().filter(|snapshot| snapshot.has_remains).count() as u64;
        if left > 0 && blockers.is_empty() {
            blockers.transient = Some(Notice::versions_not_removed(left));
        }
        // An expiry may have left rows, and those were never scrubbed.
        match (facts.total(|part| part.due_rows), facts.expiry_blocker) {
            (0, _) => {}
            (_, Some(blocker)) => blockers.lasting.push(blocker.into()),
            (rows, None) => _ = blockers.transient.get_or_insert(Notice::expiry_postponed(rows)),
        }
        blockers.lasting.extend(table.remains().await?.into_iter().map(Notice::remains));
        Ok(blockers)
    }

    fn is_empty(&self) -> bool {
        self.transient.is_none() && self.lasting.is_empty()
    }

    pub(crate) fn into_notices(self) -> Vec<Notice> {
        self.transient.into_iter().chain(self.lasting).collect()
    }
}

impl Retention {
    /// Records that the due rows will need a scrub, unless older rows already do. Call it before they are deleted, so
    /// that a kill in between cannot lose the record.
    pub(crate) async fn note_expiry(&self, dataset: &Dataset, facts: &Facts, rules: &Rules) -> Result<()> {
        match first_expired(facts, rules) {
            Some(since) if dataset.sweep_state.unerased_since.is_none_or(|known| known > since) => {
                Ok(self.catalog.note_expiry(&dataset.id, since).await?)
            }
            _ => Ok(()),
        }
    }
}

impl DatasetSweep {
    /// Ends a sweep that erases. A transient blocker is a reason to wait, and any other fails the dataset.
    pub(super) async fn confirm_erasure(&self, run: &Run, table: &mut dyn Table, rules: &Rules) -> Result<()> {
        let blockers = Blockers::of(table, rules).await?;
        let (work, has_failed) = {
            let mut report = self.report();
            if !blockers.lasting.is_empty() {
                report.fail(format!("erasure is blocked: {}", messages(&blockers.lasting).join("; ")));
            }
            blockers.transient.iter().for_each(|blocker| report.add_notice(Notice::erasure_continues(blocker)));
            (report.work, report.error.is_some())
        };
        let erased = blockers.is_empty() && !has_failed;
        if erased || work.versions_removed > 0 {
            let result = json!({
                "run_id": run.id(),
                "erased": erased,
                "versions_removed": work.versions_removed,
                "bytes_freed": work.bytes_freed,
                "blockers": messages(&blockers.into_notices()),
            });
            self.worker.retention.audit("dataset.erased", &self.dataset.id, result).await?;
        }
        if erased {
            run.note_erasure(&self.dataset.id, true).await?;
        }
        Ok(())
    }
}
