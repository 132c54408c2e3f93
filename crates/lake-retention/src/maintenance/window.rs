//! Decides when a watcher may commit without failing the table's application. Times are arguments.
//!
//! `create_index`, `add_columns` and their like fail on a handle that is older than a compaction, and applications call them
//! just after their last write. So a watcher commits only where another write follows, or long after the last.

use std::time::{Duration, Instant};

use lake_engine::{Facts, Timing};

/// How long after its last write a table counts as idle.
const IDLE_AFTER: Duration = Duration::from_secs(60 * 60);
/// A load of fewer commits than this needs no maintenance while it runs.
const SHORT_LOAD: u64 = 60;
/// Where no write can be seen coming, lake risks one commit for this many of the writers'. That is the share of long loads
/// after whose last write it commits.
const COMMITS_PER_GUESS: u64 = 128;
/// If lake has not got ahead of a write in this many, it cannot see them, as on a network file system.
const COMMITS_BEFORE_GUESSING: u64 = 512;
const MOST_TRIES: u64 = 8;
/// The bounds of how long a commit waits for the next write.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(15 * 60));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Window {
    /// The writers may have just finished.
    Closed,
    /// They are committing, and lake's commits must keep to this timing.
    Busy(Timing),
    /// They have been gone for long.
    Idle,
}

/// What a watcher has seen of a table's writers. lake's own commits do not count.
#[derive(Debug)]
pub(super) struct Writers {
    idle_at: Instant,
    /// When a commit was last seen, and about the longest time between two of late.
    seen_at: Option<Instant>,
    pause: Duration,
    /// Their commits since the table was last idle, and how many of those have been spent on guesses.
    commits: u64,
    spent: u64,
    /// Their commits since lake's began to lose, if the last was lost.
    commits_while_losing: Option<u64>,
}

impl Writers {
    /// For a table whose current version is this `age` when the watcher first reads it.
    pub(super) fn new(age: Duration, now: Instant) -> Self {
        let idle_at = now + IDLE_AFTER.saturating_sub(age);
        Self { idle_at, seen_at: None, pause: Duration::ZERO, commits: 0, spent: 0, commits_while_losing: None }
    }

    pub(super) fn idle_at(&self) -> Instant {
        self.idle_at
    }

    /// `commits` have come since the last look.
    pub(super) fn look(&mut self, commits: u64, facts: &Facts, now: Instant) -> Window {
        if commits == 0 {
            return if now >= self.idle_at { Window::Idle } else { Window::Closed };
        }
        if now >= self.idle_at {
            *self = Self::new(Duration::ZERO, now);
        }
        self.idle_at = now + IDLE_AFTER;
        self.pause = self.seen_at.replace(now).map_or(Duration::ZERO, |last| now - last).max(self.pause / 2);
        self.commits += commits;
        self.commits_while_losing.iter_mut().for_each(|count| *count += commits);

        let (patience, losing) =
            ((3 * self.pause).clamp(PATIENCE.0, PATIENCE.1), self.commits_while_losing.unwrap_or(0));
        if facts.shows_writes_coming && losing < COMMITS_BEFORE_GUESSING {
            let is_long = self.commits.max(facts.parts.len() as u64) >= SHORT_LOAD;
            return if is_long { Window::Busy(Timing::AheadOfAWrite { patience }) } else { Window::Closed };
        }
        if self.commits < self.spent + COMMITS_PER_GUESS {
            return Window::Closed;
        }
        // Fragments that pile up without end do more harm than a greater risk.
        let tries = (1 + losing / COMMITS_BEFORE_GUESSING).min(MOST_TRIES) as u32;
        Window::Busy(Timing::BehindAWrite { patience, tries })
    }

    /// lake has tried this many `steps` in the `window`.
    pub(super) fn note_work(&mut self, window: Window, steps: u64, has_lost: bool) {
        if let Window::Busy(timing) = window {
            self.commits_while_losing = has_lost.then(|| self.commits_while_losing.unwrap_or(0));
            if matches!(timing, Timing::BehindAWrite { .. }) {
                self.spent = self.commits + COMMITS_PER_GUESS * steps.saturating_sub(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn facts(shows_writes_coming: bool) -> Facts {
        let mut facts = Facts::default();
        facts.shows_writes_coming = shows_writes_coming;
        facts
    }

    /// The commits of a steady writer after which lake works, if it has work each time.
    fn chances(commits: u32, facts: &Facts, has_lost: bool) -> Vec<(u32, Timing)> {
        let start = Instant::now();
        let mut writers = Writers::new(Duration::ZERO, start);
        let chance = |commit| {
            let window = writers.look(1, facts, start + commit * SECOND / 10);
            writers.note_work(window, 1, has_lost);
            if let Window::Busy(timing) = window { Some((commit, timing)) } else { None }
        };
        (1..=commits).filter_map(chance).collect()
    }

    #[test]
    fn nothing_is_committed_after_the_last_write_until_an_hour_has_passed() {
        let (start, facts) = (Instant::now(), facts(true));
        let mut writers = Writers::new(Duration::ZERO, start);
        assert!(matches!(writers.look(500, &facts, start), Window::Busy(_)));
        let windows = [1, 3599, 3600].map(|seconds| writers.look(0, &facts, start + seconds * SECOND));
        assert_eq!(windows, [Window::Closed, Window::Closed, Window::Idle]);
        assert_eq!(writers.look(5, &facts, start + 4000 * SECOND), Window::Closed, "a new load starts from nothing");
    }

    #[test]
    fn a_table_that_was_last_written_long_ago_is_idle_at_once() {
        let start = Instant::now();
        assert_eq!(Writers::new(2 * IDLE_AFTER, start).look(0, &facts(true), start), Window::Idle);
    }

    #[test]
    fn a_short_load_is_left_alone_and_a_long_one_gets_commits_only_ahead_of_its_writes() {
        let chances = chances(500, &facts(true), false);
        assert_eq!(chances[0].0, 60);
        assert!(chances.iter().all(|(_, timing)| matches!(timing, Timing::AheadOfAWrite { .. })));
    }

    #[test]
    fn where_no_write_shows_one_commit_in_128_is_risked() {
        assert_eq!(
            Vec::from_iter(chances(500, &facts(false), false).iter().map(|(commit, _)| *commit)),
            [128, 256, 384]
        );
    }

    #[test]
    fn a_watcher_that_never_gets_ahead_of_a_write_starts_to_guess() {
        let chances = chances(600, &facts(true), true);
        let first_guess = chances.iter().find(|(_, timing)| matches!(timing, Timing::BehindAWrite { .. }));
        assert_eq!(first_guess.map(|(commit, _)| *commit), Some(572));
    }

    #[test]
    fn a_commit_waits_through_the_pauses_of_a_writer_that_comes_in_bursts() {
        let (start, facts) = (Instant::now(), facts(true));
        let mut writers = Writers::new(Duration::ZERO, start);
        writers.look(40, &facts, start);
        let window = writers.look(40, &facts, start + 200 * SECOND);
        assert_eq!(window, Window::Busy(Timing::AheadOfAWrite { patience: 600 * SECOND }));
    }
}
