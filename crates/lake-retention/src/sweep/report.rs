//! What a sweep reports. The field names are the JSON keys that scripts rely on.

use std::ops::AddAssign;

use lake_catalog::{Dataset, DatasetOutcome, Omissions, Run};
use lake_engine::internal::executor::Outcome;
use lake_engine::{Facts, Part, Timestamp, Work};
use serde::Serialize;
use utoipa::ToSchema;

use crate::notices::{Notice, NoticeKind};
use crate::plan::Plan;
use crate::plan::reasons::{ExpiredRows, Reason, expired_rows};

/// What was done to a table, or would be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct WorkReport {
    /// Rows deleted because of their time.
    pub rows_expired: u64,
    /// Rows added to indices.
    pub rows_indexed: u64,
    /// Vector indices that were trained anew. A dry run counts those that it would try to.
    pub indices_retrained: u64,
    /// Fragments that compaction replaced.
    pub fragments_compacted: u64,
    /// Bytes of new files.
    pub bytes_written: u64,
    /// Fragments moved to a cold tier.
    pub fragments_moved: u64,
    /// Bytes moved to a cold tier.
    pub bytes_moved: u64,
    /// Bytes of deleted files.
    pub bytes_freed: u64,
    /// Versions removed.
    pub versions_removed: u64,
    /// Versions that only the grace period kept.
    pub versions_kept_by_grace: u64,
    /// External manifest records of removed versions that were deleted. A dry run does not count them.
    pub records_removed: u64,
}

impl From<Work> for WorkReport {
    fn from(work: Work) -> Self {
        Self {
            rows_expired: work.rows_expired,
            rows_indexed: work.rows_indexed,
            indices_retrained: work.indices_retrained,
            fragments_compacted: work.parts_compacted,
            bytes_written: work.bytes_written,
            fragments_moved: work.parts_moved,
            bytes_moved: work.bytes_moved,
            bytes_freed: work.bytes_freed,
            versions_removed: work.versions_removed,
            versions_kept_by_grace: work.versions_kept_by_grace,
            records_removed: work.records_removed,
        }
    }
}

impl AddAssign for WorkReport {
    fn add_assign(&mut self, other: Self) {
        self.rows_expired += other.rows_expired;
        self.rows_indexed += other.rows_indexed;
        self.indices_retrained += other.indices_retrained;
        self.fragments_compacted += other.fragments_compacted;
        self.bytes_written += other.bytes_written;
        self.fragments_moved += other.fragments_moved;
        self.bytes_moved += other.bytes_moved;
        self.bytes_freed += other.bytes_freed;
        self.versions_removed += other.versions_removed;
        self.versions_kept_by_grace += other.versions_kept_by_grace;
        self.records_removed += other.records_removed;
    }
}

impl WorkReport {
    /// Whether the table stays as it was.
    pub fn is_idle(&self) -> bool {
        Self { versions_kept_by_grace: 0, ..*self } == Self::default()
    }

    pub(crate) fn outcome(&self) -> DatasetOutcome {
        let mut outcome = DatasetOutcome::default();
        outcome.rows_expired = self.rows_expired;
        outcome.bytes_written = self.bytes_written;
        outcome.bytes_moved = self.bytes_moved;
        outcome.bytes_freed = self.bytes_freed;
        outcome.versions_removed = self.versions_removed;
        outcome
    }
}

/// How a sweep ended for one dataset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DatasetStatus {
    /// There was nothing to do.
    #[default]
    Idle,
    /// There was work, and it is done.
    Swept,
    /// There is work to do, and this was a dry run.
    Planned,
    /// There was nothing to do, and a hold keeps anything from being deleted.
    Held,
    /// It was left to another sweep.
    Skipped,
    /// Some step failed.
    Failed,
}

/// What a sweep did to one dataset, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DatasetReport {
    /// `ENV/NAME`, or `ENV/` for a followed root that could not be read.
    pub dataset: String,
    /// How it ended.
    pub status: DatasetStatus,
    /// Whether this sweep found it under a followed root.
    pub discovered: bool,
    /// Whether the brake skipped it. That counts as a failure, and `error` says what to do.
    pub braked: bool,
    /// Whether the sweep removed the table as idle, or would.
    pub removed: bool,
    /// Rows before this time expire, unless a rule says otherwise.
    pub cutoff: Option<Timestamp>,
    /// The work of the steps that succeeded.
    #[serde(flatten)]
    pub work: WorkReport,
    /// `rows_expired` by its reasons, if the dataset has rules, holds with a filter, an expires column or a cap.
    pub rows_expired_by: Vec<ExpiredRows>,
    /// Rows deleted for forget requests, as after a hold's release. A dry run does not count them.
    pub rows_forgotten: u64,
    /// The bytes of compaction that the cap left to a later sweep.
    pub bytes_deferred: u64,
    /// Rows that are kept because their time is null.
    pub null_times: u64,
    /// Rows that are kept because their time is unreadable.
    pub unreadable_times: u64,
    /// What the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
    /// Why it failed.
    pub error: Option<String>,
}

impl DatasetReport {
    pub(crate) fn failed(dataset: String, error: String) -> Self {
        Self { dataset, status: DatasetStatus::Failed, error: Some(error), ..Self::default() }
    }

    /// The first error is the cause; any later one most likely follows from it.
    pub(crate) fn fail(&mut self, error: impl ToString) {
        self.status = DatasetStatus::Failed;
        self.error.get_or_insert_with(|| error.to_string());
    }

    pub(crate) fn brake(&mut self, reason: Notice) {
        self.braked = true;
        self.fail(reason);
    }

    pub(crate) fn note_forgotten(&mut self, rows: u64) {
        (self.rows_forgotten, self.status) = (rows, DatasetStatus::Swept);
    }

    /// Whether the engine has stopped a step, as it does for a hold's tag that appears meanwhile.
    pub(crate) fn was_stopped(&self) -> bool {
        self.notices.iter().any(|notice| notice.kind == NoticeKind::Stopped)
    }

    /// Says why the rest of the plan was not run.
    pub(crate) fn skip_rest(&mut self, reason: Notice) {
        self.notices.push(reason);
        if self.status == DatasetStatus::Idle {
            self.status = DatasetStatus::Skipped;
        }
    }

    /// A dataset that was idle so far gets `status`, unless the work changes nothing.
    pub(crate) fn set_work(&mut self, work: Work, status: DatasetStatus) {
        self.work = work.into();
        if self.status == DatasetStatus::Idle && !self.work.is_idle() {
            self.status = status;
        }
    }

    /// Fills in what a dry run expects of the plan.
    pub(crate) fn forecast(&mut self, dataset: &Dataset, plan: &Plan) {
        self.rows_expired_by = expired_rows(dataset, &plan.shares);
        self.set_work(plan.forecast, DatasetStatus::Planned);
        if plan.scrub {
            self.status = DatasetStatus::Planned;
            self.notices.push(Notice::erasure_due());
        }
    }

    pub(crate) fn forecast_removal(&mut self, facts: &Facts) {
        let (versions_removed, bytes_freed) = (facts.snapshots.len() as u64, facts.stored_bytes);
        self.work = WorkReport { versions_removed, bytes_freed, ..WorkReport::default() };
        (self.removed, self.status) = (true, DatasetStatus::Planned);
    }

    /// An idle table's rows go for that reason alone.
    pub(crate) fn note_idleness(&mut self, idle_days: u32) {
        let rows = self.work.rows_expired;
        self.rows_expired_by =
            Vec::from_iter((rows > 0).then_some(ExpiredRows { reason: Reason::Idle { idle_days }, rows }));
    }

    pub(crate) fn note_awaiting_room(&mut self, bytes: u64) {
        if bytes > 0 {
            self.notices.push(lake_engine::internal::notices::disk_nearly_full(bytes).into());
        }
    }

    /// Says why the steps did less than the plan. `after` has what they have found out about the table.
    pub(crate) fn explain_shortfall(&mut self, plan: &Plan, outcome: &Outcome, after: Option<&Facts>) {
        let (done, planned, said_before) = (outcome.work, plan.forecast, self.notices.len());
        for notice in after.into_iter().flat_map(|facts| facts.notices.clone()).map(Notice::from) {
            if self.notices.iter().all(|said| said.kind != notice.kind) {
                self.notices.push(notice);
            }
        }
        self.note_awaiting_room(done.bytes_awaiting_room);
        let is_explained = self.notices.len() > said_before;
        if done.bytes_awaiting_room == 0 {
            self.note_awaiting_room(planned.bytes_awaiting_room);
        }
        let left = |count: fn(&Part) -> u64| after.map_or(0, |facts| facts.total(count));
        // The forecast does not count a scrub's work, so it cannot be compared with a sweep that had one.
        if self.error.is_none() && outcome.stopped.is_none() && !plan.scrub {
            if done.parts_compacted < planned.parts_compacted && !is_explained {
                self.notices.push(Notice::compaction_postponed());
            }
            let has_tried = planned.rows_indexed > 0 && done.bytes_awaiting_room == 0;
            if has_tried && done.rows_indexed == 0 && left(|part| part.unindexed_rows) > 0 {
                self.notices.push(Notice::index_untrained());
            }
        }
        if (1..planned.rows_expired).contains(&done.rows_expired) && left(|part| part.due_rows) > 0 {
            self.notices.push(Notice::expiry_postponed(left(|part| part.due_rows)));
        }
    }

    /// What is worth keeping in the record of the run.
    pub(crate) fn outcome(&self) -> Option<DatasetOutcome> {
        let mut outcome = self.work.outcome();
        outcome.dataset.clone_from(&self.dataset);
        (outcome.cutoff, outcome.rows_forgotten) = (self.cutoff, self.rows_forgotten);

        outcome.error.clone_from(&self.error);
        (self.error.is_some() || !self.work.is_idle() || self.rows_forgotten > 0).then_some(outcome)
    }
}

/// What a sweep did, or would do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SweepReport {
    /// The run's number. A dry run has none.
    pub run_id: Option<u64>,
    /// The run that began the pass which this one worked on.
    pub pass: Option<u64>,
    /// Whether it was told to stop. What it had not finished counts as skipped.
    pub stopped: bool,
    /// Whether nothing was written.
    pub dry_run: bool,
    /// The time that cutoffs were counted back from.
    pub now: Timestamp,
    /// Datasets that finished without error, idle ones included.
    pub swept: u64,
    /// Datasets that failed.
    pub errors: u64,
    /// Datasets that were left to another sweep.
    pub skipped: u64,
    /// Each dataset, in order of name.
    pub datasets: Vec<DatasetReport>,
}

impl SweepReport {
    pub(super) fn omissions(&self) -> Omissions {
        let names = |is_wanted: fn(&DatasetReport) -> bool| {
            let datasets = self.datasets.iter().filter(|dataset| is_wanted(dataset));
            datasets.take(Omissions::MAX_NAMES).map(|dataset| dataset.dataset.clone()).collect()
        };
        const HOLDS: [NoticeKind; 3] = [NoticeKind::Held, NoticeKind::UnknownHoldTag, NoticeKind::CopyWaits];
        Omissions {
            held: names(|dataset| dataset.notices.iter().any(|notice| HOLDS.contains(&notice.kind))),
            skipped: names(|dataset| dataset.status == DatasetStatus::Skipped),
        }
    }

    pub(crate) fn new(run: Option<&Run>, now: Timestamp, stopped: bool, mut datasets: Vec<DatasetReport>) -> Self {
        datasets.sort_by(|a, b| a.dataset.cmp(&b.dataset));
        let count = |status| datasets.iter().filter(|dataset| dataset.status == status).count() as u64;
        let (errors, skipped) = (count(DatasetStatus::Failed), count(DatasetStatus::Skipped));
        let swept = datasets.len() as u64 - errors - skipped;
        Self {
            run_id: run.map(Run::id),
            pass: run.map(Run::pass),
            stopped,
            dry_run: run.is_none(),
            now,
            swept,
            errors,
            skipped,
            datasets,
        }
    }
}
