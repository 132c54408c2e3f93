//! Notices that a table stays far behind, as when every compaction loses to its writers.

use std::time::{Duration, Instant};

use super::event::Event;

/// A table is far behind while a compaction would leave it this many fewer fragments, or waits for room on the disk.
const MANY_FRAGMENTS: u64 = 256;
/// That is news once it has lasted this long.
const LONG: Duration = Duration::from_secs(10 * 60);

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Since when it has been far behind, and by how many fragments.
    behind: Option<(Instant, u64)>,
    is_announced: bool,
}

impl Backlog {
    pub(super) fn note(&mut self, excess_fragments: u64, is_short_of_room: bool, now: Instant) {
        let since = self.behind.map_or(now, |(since, _)| since);
        self.behind = (excess_fragments >= MANY_FRAGMENTS || is_short_of_room).then_some((since, excess_fragments));
    }

    pub(super) fn news(&mut self, now: Instant) -> Option<Event> {
        let behind = self.behind.filter(|(since, _)| now - *since >= LONG);
        match (std::mem::replace(&mut self.is_announced, behind.is_some()), behind) {
            (false, Some((_, fragments))) => Some(Event::Behind { fragments, since: LONG }),
            (true, None) => Some(Event::CaughtUp),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_news_once_when_it_has_lasted_and_once_when_it_ends() {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        let mut look = |minute: u64, fragments| {
            let now = start + Duration::from_secs(60 * minute);
            backlog.note(fragments, false, now);
            backlog.news(now).map(|event| event.kind())
        };
        let news =
            [(0, 900), (9, 3), (10, 900), (19, 900), (20, 900), (40, 999), (41, 3), (42, 3)].map(|(at, n)| look(at, n));
        assert_eq!(news, [None, None, None, None, Some("behind"), None, Some("caught_up"), None]);
    }
}
