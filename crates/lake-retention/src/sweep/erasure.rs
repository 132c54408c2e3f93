//! Reports and audits what a sweep has done for the table's erasure requests.

use lake_catalog::{ErasureKind, Run};
use lake_engine::Table;
use lake_engine::internal::executor::Outcome;
use serde_json::json;

use super::dataset::DatasetSweep;
use crate::assess::Assessment;
use crate::erasure::driver::Caller;
use crate::erasure::ledger::Erasures;
use crate::notices::{Notice, messages};

impl DatasetSweep {
    /// A failure blocks the requests and fails the dataset, but does not end its sweep.
    pub(super) async fn advance_erasures(
        &self,
        run: &Run,
        table: &mut dyn Table,
        assessment: &Assessment,
        outcome: &Outcome,
        erasures: &mut Erasures<'_>,
    ) {
        if outcome.work.indices_untrained > 0 {
            self.report().notices.push(Notice::vector_index_untrained(outcome.work.indices_untrained));
        }
        let advance = async {
            let was_cleaning_up = outcome.stopped.is_none() && (outcome.is_scrubbed || erasures.requested().cleanup);
            let done =
                erasures.after_steps(table, &assessment.facts, &assessment.policy, outcome, Caller::Sweep(run)).await?;
            if !was_cleaning_up || done.is_empty() && outcome.work.versions_removed == 0 {
                return Ok(());
            }
            erasures.save_findings().await?;
            let mut blockers: Vec<_> = erasures.active().flat_map(|one| one.blockers.clone().into_notices()).collect();
            blockers.dedup();
            let result = json!({
                "run_id": run.id(),
                "erased": blockers.is_empty() && !done.is_empty(),
                "erasures": done,
                "versions_removed": outcome.work.versions_removed,
                "bytes_freed": outcome.work.bytes_freed,
                "blockers": messages(&blockers),
            });
            self.worker.retention.audit("dataset.erased", &self.dataset.id, result).await
        };
        if let Err(error) = advance.await {
            erasures.block(&[Notice::step_failed(&error)]);
            self.report().fail(format!("erasure: {error}"));
        }
    }

    /// A blocked request of the policy fails the dataset. A purge or a forget has told its operator already, and `verify`
    /// fails once it is late, so it only gives a notice.
    pub(super) fn report_erasures(&self, erasures: &mut Erasures<'_>) {
        erasures.block_by_row_holds();
        let (mut of_policy, mut of_others) = (Vec::new(), Vec::<(Notice, Vec<u64>)>::new());
        for request in erasures.active() {
            for blocker in &request.blockers.lasting {
                match (request.ledger.kind, of_others.iter_mut().find(|(known, _)| known == blocker)) {
                    (ErasureKind::Policy, _) => {
                        of_policy.extend((!of_policy.contains(blocker)).then(|| blocker.clone()))
                    }
                    (_, Some((_, ids))) => ids.push(request.ledger.erasure),
                    (_, None) => of_others.push((blocker.clone(), vec![request.ledger.erasure])),
                }
            }
        }
        let mut report = self.report();
        let newest = erasures.active().filter_map(|request| request.blockers.transient.as_ref()).last();
        newest.into_iter().for_each(|blocker| report.notices.push(Notice::erasure_continues(blocker)));
        of_others.iter().for_each(|(blocker, ids)| report.notices.push(Notice::erasure_blocked(ids, blocker)));
        if !of_policy.is_empty() {
            report.fail(format!("erasure is blocked: {}", messages(&of_policy).join("; ")));
        }
    }
}
