//! What keeps an erasure from being done.

use std::time::Duration;

use lake_engine::{Facts, Fate, Snapshot, Timestamp, wall_clock};

use crate::notices::Notice;

/// What keeps one request's rows on disk, or keeps lake from telling that they are gone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Blockers {
    /// One that ends by itself, such as the grace period.
    pub(crate) transient: Option<Notice>,
    /// When the grace period ends, if that is the transient one.
    pub(crate) grace_ends: Option<Timestamp>,
    /// Those that the operator has to resolve.
    pub(crate) lasting: Vec<Notice>,
}

impl Blockers {
    /// What keeps those of `snapshots` that have remains.
    pub(crate) fn in_snapshots(snapshots: &[Snapshot], grace: Duration) -> Self {
        let (mut lasting, mut ends) = (Vec::new(), Vec::new());
        let fates = snapshots.iter().zip(Fate::of(snapshots, grace, wall_clock()));
        for (snapshot, fate) in fates.filter(|(snapshot, _)| snapshot.has_remains) {
            match fate {
                Fate::Grace(until) => ends.push(until),
                Fate::Pinned(pins) => lasting.extend(pins.iter().map(|pin| Notice::pinned(&snapshot.id, pin))),
                _ => {}
            }
        }
        let grace_ends = ends.last().copied();
        Self { transient: grace_ends.map(|until| Notice::grace_period(ends.len() as u64, until)), grace_ends, lasting }
    }

    /// What keeps the versions from before the scrub that made version `scrub`. Later scrubs do not delay it.
    pub(crate) fn before_scrub(scrub: Option<u64>, facts: &Facts, grace: Duration) -> Self {
        let mut snapshots = facts.snapshots.clone();
        snapshots.iter_mut().for_each(|snapshot| snapshot.has_remains &= scrub.is_none() || snapshot.serial < scrub);
        let mut blockers = Self::in_snapshots(&snapshots, grace);
        let left = snapshots.iter().filter(|snapshot| snapshot.has_remains).count() as u64;
        if left > 0 && blockers.is_empty() {
            blockers.transient = Some(Notice::versions_not_removed(left));
        }
        blockers
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.transient.is_none() && self.lasting.is_empty()
    }

    pub(crate) fn into_notices(self) -> Vec<Notice> {
        self.transient.into_iter().chain(self.lasting).collect()
    }
}
