//! When a sweep scrubs a table.
//!
//! Erasing takes two steps, with the grace period between them. A scrub makes a version with no trace of the deleted
//! rows, and a cleanup then removes the older versions, whatever the version count.

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::Dataset;
use lake_engine::{Facts, Snapshot, Timestamp};

use super::table_policy::TablePolicy;
use crate::notices::Notice;

/// Each of the two steps may have to wait a day for its sweep.
const SLACK: TimeDelta = TimeDelta::days(2);

/// What the ledger's requests on a dataset need of its next sweep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Requested {
    pub(crate) scrub: bool,
    /// A cleanup that removes the versions from before the last scrub.
    pub(crate) cleanup: bool,
    /// An ordinary cleanup, since an orphan that is due may be all that keeps a search from finishing.
    pub(crate) orphans: bool,
}

/// When a dataset's expired rows must be gone from its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erasure {
    /// How long a row may stay in the files after it has expired.
    pub within: TimeDelta,
    /// When the oldest deleted row that is yet to be scrubbed expired.
    pub unerased_since: Option<Timestamp>,
    /// Whether anything may be left of rows that have been scrubbed.
    pub unfinished: bool,
}

impl Erasure {
    pub(crate) fn of(dataset: &Dataset) -> Option<Self> {
        let (within, state) = (TimeDelta::days(dataset.policy.erase_after_days?.into()), dataset.sweep_state);
        Some(Self { within, unerased_since: state.unerased_since, unfinished: state.awaits_cleanup })
    }

    /// How long a scrub can wait after a row has expired. A scrub rebuilds the indices, so it waits as long as it can.
    fn max_scrub_delay(&self, grace: Duration) -> TimeDelta {
        (self.within - SLACK)
            .checked_sub(&TimeDelta::from_std(grace).unwrap_or(TimeDelta::MAX))
            .unwrap_or(TimeDelta::MIN)
    }

    /// `more_since` is when the oldest of any further rows expired.
    pub(crate) fn is_scrub_due(&self, more_since: Option<Timestamp>, facts: &Facts, policy: &TablePolicy) -> bool {
        let since = self.unerased_since.into_iter().chain(more_since).min();
        facts.needs_scrub || since.is_some_and(|since| policy.now - since >= self.max_scrub_delay(policy.grace))
    }

    /// A warning, if the grace period leaves too little time to erase by the deadline.
    pub(crate) fn notice(&self, grace: Duration) -> Option<Notice> {
        (!grace.is_zero() && self.max_scrub_delay(grace) < TimeDelta::zero())
            .then(|| Notice::grace_outlasts_erasure(grace, self.within.num_days().unsigned_abs()))
    }
}

/// When daily sweeps will have finished an erasure that is requested at `now`, if nothing blocks it.
pub(crate) fn finished_by(now: Timestamp, grace: Duration) -> Timestamp {
    const CENTURY: TimeDelta = TimeDelta::days(36_525);
    now + SLACK + TimeDelta::from_std(grace).map_or(CENTURY, |grace| grace.min(CENTURY))
}

/// When the oldest of the due rows came due.
pub(crate) fn first_expired(facts: &Facts, policy: &TablePolicy) -> Option<Timestamp> {
    let due = facts.parts.iter().filter(|part| part.due_rows > 0).filter_map(|part| policy.due_range(part));
    // The rows that a cap takes come due only now.
    due.map(|due| due.min.min(policy.now)).min()
}

/// The table's snapshots after a scrub, which leaves remains in all of them.
pub(crate) fn snapshots_after_a_scrub(facts: &Facts) -> Vec<Snapshot> {
    let mut snapshots = facts.snapshots.clone();
    snapshots.iter_mut().for_each(|snapshot| snapshot.has_remains = true);
    snapshots
}
