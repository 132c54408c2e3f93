//! A sweep's part in erasure: it takes the table's requests through their stages, and reports how they stand.

use std::sync::Arc;

use lake_catalog::{ErasureKind, Run};
use lake_engine::executor::Outcome;
use lake_engine::{Facts, Table};
use serde_json::json;

use super::dataset::DatasetSweep;
use super::report::DatasetStatus;
use crate::Result;
use crate::config::cap::apply_cap;
use crate::erasure::entries::Erasures;
use crate::erasure::watch::DeleteWatch;
use crate::notices::{Notice, messages};
use crate::plan::erasure::first_expired;
use crate::plan::holds;
use crate::plan::rules::Rules;

impl DatasetSweep {
    /// Brings the requests up to date with the table, and adds what they need to `rules`. It applies the cap once the
    /// forgotten rows are gone, and reads `facts` again if either changes them.
    pub(super) async fn prepare_erasures(
        self: &Arc<Self>,
        run: &Run,
        (erasures, watch): (&mut Erasures<'_>, &mut DeleteWatch),
        table: &mut dyn Table,
        facts: &mut Facts,
        rules: &mut Rules,
    ) -> Result<()> {
        if rules.is_held(facts) {
            erasures.search_old_versions(table, facts).await;
            erasures.block(&holds::notices(&self.dataset, facts));
            return Ok(());
        }
        let retention = &self.worker.retention;
        erasures.review_scrubs(table, facts).await?;
        let rows = erasures.delete_forgotten(table, facts, &self.executor(run, rules)).await?;
        if rows > 0 {
            *facts = table.facts(&rules.facts_options()).await?;
            let mut report = self.report();
            (report.rows_forgotten, report.status) = (rows, DatasetStatus::Swept);
        }
        erasures.search_old_versions(table, facts).await;
        let options = rules.facts_options();
        apply_cap(table, facts, rules, &options).await?;

        // Rows that arrive late were due before the last purge, which therefore no longer covers all such rows.
        if let Some(since) = first_expired(facts, rules).filter(|_| watch.purge_until.is_some()) {
            let purge = retention.catalog.view().await?.last_purge(&self.dataset.registration.uri).await?;
            watch.purge_until.take_if(|_| purge.and_then(|purge| purge.progress.until) > Some(since));
        }
        watch.advance(retention, &self.dataset, table, facts, rules).await?;
        erasures.note_policy(facts, rules).await?;
        erasures.save().await?;
        rules.requested = erasures.requested();
        Ok(())
    }

    /// Records what the steps did for the requests, and checks the table for those that may now be done.
    pub(super) async fn advance_erasures(
        &self,
        run: &Run,
        (erasures, watch): (&mut Erasures<'_>, &mut DeleteWatch),
        table: &mut dyn Table,
        (before, outcome): (&Facts, &Outcome),
        rules: &mut Rules,
    ) -> Result<()> {
        if !outcome.is_scrubbed {
            outcome.scrub_refusal.iter().chain(&outcome.failure).for_each(|error| erasures.note_failed_scrub(error));
        } else if erasures.note_scrub(table, before, rules).await? {
            run.note_scrub(&self.dataset.id).await?;
            rules.erasure.iter_mut().for_each(|policy| policy.unerased_since = None);
            watch.restart();
        }
        if outcome.work.indices_untrained > 0 {
            self.report().add_notice(Notice::vector_index_untrained(outcome.work.indices_untrained));
        }
        if !erasures.requested().cleanup {
            return Ok(());
        }
        let done = erasures.confirm(table, rules).await?;
        erasures.save_findings().await?;
        if !done.is_empty() || outcome.work.versions_removed > 0 {
            let mut blockers: Vec<_> =
                erasures.active().flat_map(|entry| entry.blockers.clone().into_notices()).collect();
            blockers.dedup();
            let result = json!({
                "run_id": run.id(),
                "erased": blockers.is_empty() && !done.is_empty(),
                "erasures": done,
                "versions_removed": outcome.work.versions_removed,
                "bytes_freed": outcome.work.bytes_freed,
                "blockers": messages(&blockers),
            });
            self.worker.retention.audit("dataset.erased", &self.dataset.id, result).await?;
        }
        Ok(())
    }

    /// A blocked request of the policy fails the dataset. A purge or a forget has told its operator already, and `verify`
    /// fails once it is late, so it only gives a notice.
    pub(super) fn report_erasures(&self, erasures: &mut Erasures<'_>) {
        erasures.block_by_row_holds();
        let (mut of_policy, mut of_others) = (Vec::new(), Vec::<(Notice, Vec<u64>)>::new());
        for entry in erasures.active() {
            for blocker in &entry.blockers.lasting {
                match (entry.ledger.kind, of_others.iter_mut().find(|(known, _)| known == blocker)) {
                    (ErasureKind::Policy, _) => {
                        of_policy.extend((!of_policy.contains(blocker)).then(|| blocker.clone()))
                    }
                    (_, Some((_, ids))) => ids.push(entry.ledger.erasure),
                    (_, None) => of_others.push((blocker.clone(), vec![entry.ledger.erasure])),
                }
            }
        }
        let mut report = self.report();
        let newest = erasures.active().filter_map(|entry| entry.blockers.transient.as_ref()).last();
        newest.into_iter().for_each(|blocker| report.add_notice(Notice::erasure_continues(blocker)));
        of_others.iter().for_each(|(blocker, ids)| report.add_notice(Notice::erasure_blocked(ids, blocker)));
        if !of_policy.is_empty() {
            report.fail(format!("erasure is blocked: {}", messages(&of_policy).join("; ")));
        }
    }
}
