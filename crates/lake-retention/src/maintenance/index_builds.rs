//! Notices that another program is building an index beside a busy writer. Times are arguments.
//!
//! A compaction fails such a build, and the build shows only once it writes its files. If it then fails, those files stay.
//! So the watcher rests when it sees new files that no version uses, and the build, or its second try, can commit.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

/// The first rest. Each further build that has not been committed doubles it, up to the second time.
const REST: (Duration, Duration) = (Duration::from_secs(5 * 60), Duration::from_secs(60 * 60));

#[derive(Default)]
pub(super) struct IndexBuilds {
    known: Option<HashSet<String>>,
    /// The builds that the watcher rests for, and until when.
    awaited: HashSet<String>,
    rests_until: Option<Instant>,
}

impl IndexBuilds {
    /// Takes [`lake_engine::Inspect::index_builds`], and says whether the watcher must leave the table alone.
    pub(super) fn must_wait(&mut self, builds: BTreeMap<String, bool>, now: Instant) -> bool {
        let is_new = |name: &String| self.known.as_ref().is_some_and(|known| !known.contains(name));
        let new: Vec<_> = builds.keys().filter(|name| is_new(name)).cloned().collect();
        self.awaited.extend(new.iter().cloned());
        if self.awaited.iter().any(|name| builds.get(name) == Some(&true)) {
            (self.awaited, self.rests_until) = (HashSet::new(), None);
        } else if !new.is_empty() {
            let doublings = (self.awaited.len() as u32 - 1).min(8);
            self.rests_until = Some(now + (REST.0 * 2_u32.pow(doublings)).min(REST.1));
        }
        self.note_own(builds);
        self.rests_until.is_some_and(|until| now < until)
    }

    /// Takes the builds after the watcher's own work, so that it does not rest for those.
    pub(super) fn note_own(&mut self, builds: BTreeMap<String, bool>) {
        self.known = Some(builds.into_keys().collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the watcher waits at each look. A look has its minute and its builds, of which capitals are in use.
    fn waits<const N: usize>(looks: [(u32, &str); N]) -> [bool; N] {
        let (mut watch, start) = (IndexBuilds::default(), Instant::now());
        looks.map(|(minute, builds)| {
            let builds = builds.chars().map(|name| (name.to_lowercase().to_string(), name.is_uppercase()));
            watch.must_wait(builds.collect(), start + minute * Duration::from_secs(60))
        })
    }

    #[test]
    fn the_watcher_rests_from_a_builds_first_file_until_a_build_is_committed() {
        assert_eq!(waits([(0, "a"), (1, "ab"), (2, "aB")]), [false, true, false]);
        assert_eq!(waits([(0, ""), (1, "a"), (2, "a"), (3, "aB")]), [false, true, true, false]);
    }

    #[test]
    fn a_build_that_is_never_committed_costs_five_minutes_and_a_second_one_ten() {
        let looks = [(0, ""), (1, "a"), (6, "a"), (7, "ab"), (16, "ab"), (17, "ab")];
        assert_eq!(waits(looks), [false, true, false, true, true, false]);
    }
}
