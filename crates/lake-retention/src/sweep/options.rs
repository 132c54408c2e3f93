use std::num::NonZeroUsize;
use std::time::Duration;

use lake_catalog::Target;
use lake_engine::{Timestamp, wall_clock};
use tokio_util::sync::CancellationToken;

use super::alerts::Alerts;
use crate::{Error, Result};

/// Ends a sweep early. Clones share the request.
#[derive(Clone, Debug, Default)]
pub struct Stop(pub(crate) CancellationToken);

impl Stop {
    /// The sweep takes no more datasets, starts no more commits or deletions, and frees its leases.
    pub fn request(&self) {
        self.0.cancel();
    }
}

/// How a sweep runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepOptions {
    /// The time that rows' ages are counted from. Only a dry run may take one in the future.
    pub now: Timestamp,
    /// Whether an operator gave `now`, which releases the brake. Otherwise `now` is the clock's time, which may be wrong.
    pub now_is_confirmed: bool,
    /// The environment or dataset to limit the sweep to.
    pub scope: Option<Target>,
    /// Reports what would be done, and writes to neither the tables nor the catalog.
    pub dry_run: bool,
    /// Overrides every environment's grace period.
    pub grace: Option<Duration>,
    /// How many datasets the sweep works on at once.
    pub jobs: NonZeroUsize,
    /// The most bytes that compaction may rewrite, over all datasets. The limit never delays expiry.
    pub max_rewrite_bytes: Option<u64>,
    /// How long one dataset may take.
    pub timeout: Duration,
    /// Keep a clone of it to end the sweep early.
    pub stop: Stop,
    /// Whom a real sweep tells of its result.
    pub alerts: Alerts,
    /// Sweeps of one scope that have the same name here share one pass, even if they do not overlap.
    pub pass_name: Option<String>,
    /// Allows a `now` in the future. It is for lake's simulation, which cannot choose the times of its commits.
    #[doc(hidden)]
    pub is_simulated: bool,
}

impl SweepOptions {
    /// A real sweep of every dataset as of `now`, four at a time and for at most six hours each.
    pub fn new(now: Timestamp) -> Self {
        let (jobs, timeout) = (NonZeroUsize::MIN.saturating_add(3), crate::isolate::TIMEOUT);
        Self {
            now,
            now_is_confirmed: false,
            scope: None,
            dry_run: false,
            grace: None,
            jobs,
            max_rewrite_bytes: None,
            timeout,
            stop: Stop::default(),
            alerts: Alerts::default(),
            pass_name: None,
            is_simulated: false,
        }
    }

    /// Refuses a real sweep as of a time in the future.
    pub fn check(&self) -> Result<()> {
        let is_real = !self.dry_run && !self.is_simulated;
        if is_real && self.now > wall_clock() { Err(Error::FutureSweep { now: self.now }) } else { Ok(()) }
    }
}
