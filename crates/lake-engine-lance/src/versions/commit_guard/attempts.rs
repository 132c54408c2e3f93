//! Remembers a commit's earlier attempts.
//!
//! A commit wins only if it gets from reading the newest version to writing the next before another writer does. Beside
//! fifty commits a second, a repeated attempt has no time to sync the same files again.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::storage::table_store::{Version, has_e_tag};

/// For how long files that were found and synced count as such.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
/// For how long the base is taken to be the newest version after a listing has shown that.
const PRESUMED_FOR: Duration = Duration::from_secs(1);
/// A watcher gives up a commit after this many attempts, once they have taken this long.
const PATIENCE: (u32, Duration) = (5, Duration::from_secs(2));

#[derive(Debug, Default)]
pub(super) struct Attempts(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// The entries that were last synced, in order, with their size and when.
    synced: Option<(Vec<String>, u64, Instant)>,
    /// How many attempts there have been since the last success, and when the first was.
    streak: Option<(u32, Instant)>,
    /// Whether the last attempt ended on seeing another writer's commit, and how many have.
    wake: (bool, u32),
    /// When a listing showed no version after the base, unless an attempt has begun since.
    newest_at: Option<Instant>,
    /// The number and the ETag of the last version that was committed.
    made: Option<(u64, String)>,
}

impl Attempts {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts an attempt, and returns whether the earlier ones have already been many.
    pub(super) fn begin(&self) -> bool {
        let mut state = self.state();
        state.newest_at = None;
        let (count, since) = state.streak.get_or_insert_with(|| (0, Instant::now()));
        *count += 1;
        *count > PATIENCE.0 && since.elapsed() > PATIENCE.1
    }

    pub(super) fn note_wake(&self) {
        let mut state = self.state();
        state.wake = (true, state.wake.1 + 1);
    }

    /// Whether this attempt comes just after another writer's commit, and how many attempts have, this one included.
    pub(super) fn take_wake(&self) -> (bool, u32) {
        let mut state = self.state();
        (std::mem::take(&mut state.wake.0), state.wake.1)
    }

    pub(super) fn presume_newest(&self) {
        self.state().newest_at = Some(Instant::now());
    }

    pub(super) fn is_presumed_newest(&self) -> bool {
        self.state().newest_at.is_some_and(|at| at.elapsed() < PRESUMED_FOR)
    }

    pub(super) fn note_success(&self, made: Option<(u64, String)>) {
        *self.state() = State { made, ..State::default() };
    }

    pub(super) fn has_made(&self, version: &Version) -> bool {
        self.state()
            .made
            .as_ref()
            .is_some_and(|(number, e_tag)| *number == version.number && has_e_tag(&version.file, e_tag))
    }

    pub(super) fn bytes_if_synced(&self, entries: &[String]) -> Option<u64> {
        let state = self.state();
        let (synced, bytes, at) = state.synced.as_ref()?;
        (synced == entries && at.elapsed() < TRUSTED_FOR).then_some(*bytes)
    }

    pub(super) fn note_synced(&self, entries: Vec<String>, bytes: u64) {
        self.state().synced = Some((entries, bytes, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::{Attempts, PATIENCE};

    #[test]
    fn patience_ends_only_after_many_attempts_and_a_long_time_and_returns_with_a_success() {
        let attempts = Attempts::default();
        attempts.state().streak = Some((0, Instant::now() - PATIENCE.1 * 2));
        assert_eq!([(); 6].map(|()| attempts.begin()), [false, false, false, false, false, true]);
        attempts.note_success(None);
        assert!(!attempts.begin());
    }
}
