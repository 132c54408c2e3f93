use std::time::Duration;

use chrono::TimeDelta;

use crate::{Facts, Pin, Snapshot, Timestamp, Work};

/// What cleanup does with a snapshot, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// Cleanup removes it.
    Removed,
    /// It is the current snapshot.
    Current,
    /// Tags or branches keep it.
    Pinned(Vec<Pin>),
    /// The table is on hold.
    Held,
    /// The engine's policy keeps it until this many more snapshots are made.
    Recent(u64),
    /// A reader or writer may still hold it, until this time.
    Grace(Timestamp),
}

impl Fate {
    /// The fate of each of `snapshots` in a cleanup at `now`.
    ///
    /// Once the grace period keeps a snapshot it keeps every later one, whatever their clocks say: a writer that holds
    /// an old snapshot finds its conflicts by reading all that came after.
    pub fn of(snapshots: &[Snapshot], grace: Duration, now: Timestamp) -> Vec<Self> {
        let grace = TimeDelta::from_std(grace).unwrap_or(TimeDelta::MAX);
        let mut kept_until = Timestamp::MIN_UTC;
        let fate = |snapshot: &Snapshot| {
            let Some(superseded_at) = snapshot.superseded_at else {
                return Self::Current;
            };
            if !grace.is_zero() {
                kept_until = kept_until.max(superseded_at.checked_add_signed(grace).unwrap_or(Timestamp::MAX_UTC));
            }
            if !snapshot.pins.is_empty() {
                Self::Pinned(snapshot.pins.clone())
            } else if snapshot.spared_for > 0 && !snapshot.has_remains {
                Self::Recent(snapshot.spared_for)
            } else if kept_until > now {
                Self::Grace(kept_until)
            } else {
                Self::Removed
            }
        };
        snapshots.iter().map(fate).collect()
    }
}

impl Facts {
    /// Forecasts a cleanup at `now`, after `count` more snapshots have been made. `released` is the bytes of the current
    /// snapshot that those no longer need.
    ///
    /// Returns every snapshot that will then exist, each with its fate, and the cleanup's work.
    pub fn forecast_cleanup(
        &self,
        count: u64,
        released: u64,
        grace: Duration,
        now: Timestamp,
    ) -> (Vec<(Snapshot, Fate)>, Work) {
        let mut snapshots = self.snapshots.clone();
        if let Some(current) = snapshots.last_mut().filter(|_| count > 0) {
            current.bytes = released;
        }
        let spared_when_new = snapshots.last().map_or(0, |current| current.spared_for);
        for _ in 0..count {
            for snapshot in &mut snapshots {
                snapshot.spared_for = snapshot.spared_for.saturating_sub(1);
                snapshot.superseded_at.get_or_insert(now);
            }
            snapshots.push(Snapshot { spared_for: spared_when_new, ..Snapshot::default() });
        }
        let fates = Fate::of(&snapshots, grace, now);

        let mut work = Work { bytes_freed: self.leftover_bytes_due, ..Work::default() };
        for (snapshot, fate) in snapshots.iter().zip(&fates) {
            match fate {
                Fate::Removed => {
                    work.versions_removed += 1;
                    work.bytes_freed += snapshot.bytes;
                }
                Fate::Grace(_) => work.versions_kept_by_grace += 1,
                _ => {}
            }
        }
        (snapshots.into_iter().zip(fates).collect(), work)
    }
}
