//! When a watcher looks at a table, when it cleans up, and how much it may rewrite. Times are arguments.

use std::time::{Duration, Instant};

use lake_engine::Location;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The bounds of the time between two looks at a table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Intervals {
    pub(super) shortest: Duration,
    pub(super) longest: Duration,
}

impl Intervals {
    /// On a disk a look costs microseconds, so all idle `tables` together get about a hundred a second. In a bucket each
    /// is a request that is paid for.
    pub(super) fn of(location: &Location, shortest: Duration, tables: usize) -> Self {
        let (shortest, longest) = match location.as_str().contains("://") {
            true => (shortest.max(SECOND), 5 * MINUTE),
            false => (shortest, (SECOND / 100).saturating_mul(tables as u32).clamp(SECOND, MINUTE)),
        };
        Self { shortest, longest: longest.max(shortest) }
    }
}

/// How long to leave alone what has failed this many times in a row.
pub(super) fn retry_in(failures: u32) -> Duration {
    (SECOND * 2_u32.pow(failures.min(10))).min(15 * MINUTE)
}

/// How often a table gets commits.
#[derive(Debug)]
pub(super) struct Activity {
    changed_at: Instant,
    /// A running mean of the time between commits.
    gap: Duration,
}

impl Activity {
    /// How many commits the mean so far counts as.
    const WEIGHT: u32 = 16;

    pub(super) fn new(now: Instant) -> Self {
        Self { changed_at: now, gap: Duration::ZERO }
    }

    pub(super) fn note(&mut self, commits: u64, now: Instant) {
        // A long pause says nothing about the commits that follow it.
        let elapsed = (now - self.changed_at).min(MINUTE);
        self.gap = (self.gap * Self::WEIGHT + elapsed) / (Self::WEIGHT + commits.min(1 << 20) as u32);
        self.changed_at = now;
    }

    /// When the table is no longer worth keeping open. The usual gaps of a slow, steady writer are no pause.
    pub(super) fn quiet_at(&self) -> Instant {
        self.changed_at + (10 * self.gap).max(3 * SECOND)
    }

    pub(super) fn next_look(&self, now: Instant, intervals: Intervals) -> Instant {
        now + ((now - self.changed_at) / 4).max(4 * self.gap).clamp(intervals.shortest, intervals.longest)
    }
}

/// The bytes that one kind of optional work may still write. The grace period keeps all that they replace.
#[derive(Debug)]
pub(super) struct Allowance {
    balance: f64,
    updated_at: Instant,
}

impl Allowance {
    const MOST: f64 = (16 << 20) as f64;
    const FOR_A_COMMIT: f64 = 1024.0;
    /// A table gains its own size each week, and at least this.
    const LEAST_FOR_A_WEEK: u64 = 64 << 20;

    pub(super) fn new(now: Instant) -> Self {
        Self { balance: Self::MOST, updated_at: now }
    }

    /// However much was spent, a day makes up for it.
    pub(super) fn top_up(&mut self, commits: u64, table_bytes: u64, now: Instant) {
        let weekly = table_bytes.max(Self::LEAST_FOR_A_WEEK) as f64;
        let gain = weekly * (now - self.updated_at).div_duration_f64(WEEK) + commits as f64 * Self::FOR_A_COMMIT;
        (self.balance, self.updated_at) = ((self.balance.max(-weekly / 7.0) + gain).min(Self::MOST), now);
    }

    /// Work may start while anything is left, counting the bytes that it `earns`.
    pub(super) fn allows(&self, earns: u64) -> bool {
        self.balance + earns as f64 >= 0.0
    }

    pub(super) fn spend(&mut self, bytes: u64, earns: u64) {
        self.balance += earns as f64 - bytes as f64;
    }
}

/// When to look for versions to remove. That lists every file of the table, so it is done far less often than a merge.
#[derive(Debug)]
pub(super) struct CleanupTimer {
    /// When something may next be removable, if anything may.
    due: Option<Instant>,
    rests_until: Instant,
}

impl CleanupTimer {
    pub(super) fn new(now: Instant) -> Self {
        Self { due: Some(now), rests_until: now }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.due.map(|due| due.max(self.rests_until))
    }

    pub(super) fn note_commit(&mut self, grace: Duration, now: Instant) {
        self.due = self.due.into_iter().chain(now.checked_add(grace)).min();
    }

    /// A version then outlasts its grace period by a 24th or an hour at most, unless cleanups would take over a
    /// twentieth of the time.
    pub(super) fn note_attempt(&mut self, due_in: Option<Duration>, grace: Duration, started: Instant, now: Instant) {
        self.due = due_in.and_then(|wait| now.checked_add(wait));
        self.rests_until = now + (grace / 24).clamp(2 * SECOND, HOUR).max(20 * (now - started));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_table_is_looked_at_often_and_an_idle_one_ever_more_rarely() {
        let (start, intervals) = (Instant::now(), Intervals::of(&Location::new("s3://b/t"), SECOND, 1));
        let mut activity = Activity::new(start);
        activity.note(50, start + SECOND);
        let wait = |after: Duration| activity.next_look(start + SECOND + after, intervals) - (start + SECOND + after);
        assert_eq!([wait(Duration::ZERO), wait(MINUTE), wait(HOUR)], [SECOND, 15 * SECOND, 5 * MINUTE]);
    }

    #[test]
    fn a_slow_writer_is_not_quiet_between_its_commits() {
        let (start, gap) = (Instant::now(), 30 * SECOND);
        let mut activity = Activity::new(start);
        (1..=20).for_each(|commit| activity.note(1, start + commit * gap));
        assert!(activity.quiet_at() > start + 25 * gap);
    }

    #[test]
    fn an_allowance_that_is_overspent_comes_back_within_a_day() {
        let start = Instant::now();
        let mut allowance = Allowance::new(start);
        allowance.spend(1 << 40, 0);
        allowance.top_up(0, 1 << 30, start + 23 * HOUR);
        assert!(!allowance.allows(0));
        allowance.top_up(0, 1 << 30, start + 25 * HOUR);
        assert!(allowance.allows(0));
    }

    #[test]
    fn a_failing_table_is_tried_less_and_less_often() {
        assert_eq!([1, 2, 3, 100].map(retry_in), [2 * SECOND, 4 * SECOND, 8 * SECOND, 15 * MINUTE]);
    }
}
