//! The steps that every engine has, apart from expiry, which is with the row rules.

use std::time::Duration;

use super::history::History;
use crate::{Fate, Group, Result, Work, wall_clock};

impl History {
    pub(super) fn compact(&mut self, groups: &[Group]) -> Work {
        let (mut next, mut work) = (self.next(), Work::default());
        for group in groups {
            let Some(sources) = group.parts.iter().map(|id| next.parts.get(id)).collect::<Option<Vec<_>>>() else {
                continue;
            };
            let indexed = sources.iter().all(|part| part.indexed);
            if sources.is_empty() || sources.iter().any(|part| part.indexed != indexed || part.file.is_cold) {
                continue;
            }
            let live = sources.iter().flat_map(|part| part.live.clone()).collect();
            work.parts_compacted += sources.len() as u64;
            next.parts.retain(|id, _| !group.parts.contains(id));
            work.bytes_written += self.add_part(&mut next, live, indexed);
        }
        if work.parts_compacted > 0 {
            self.commit(next);
        }
        work
    }

    pub(super) fn refresh_indices(&mut self) -> Work {
        let (mut next, mut work) = (self.next(), Work::default());
        for part in next.parts.values_mut().filter(|part| next.has_index && !part.indexed) {
            part.indexed = true;
            work.rows_indexed += part.live.len() as u64;
        }
        if work.rows_indexed > 0 {
            self.commit(next);
        }
        work
    }

    /// Removes the versions whose fate that is, the hot files that only they name, and old orphans.
    pub(super) fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        self.stop_if_held()?;
        let now = wall_clock();
        let fates = Fate::of(&self.snapshots(None), grace, now);
        let mut is_removed = fates.iter().map(|fate| *fate == Fate::Removed);
        let versions_removed = self.versions.extract_if(.., |_| is_removed.next() == Some(true)).count() as u64;
        let orphans = self.orphans.extract_if(.., |(orphan, _)| orphan.due <= now);
        let orphan_bytes: u64 = orphans.map(|(orphan, _)| orphan.bytes).sum();
        Ok(Work {
            versions_removed,
            versions_kept_by_grace: fates.iter().filter(|fate| matches!(fate, Fate::Grace(_))).count() as u64,
            bytes_freed: self.delete_unnamed_files(false) + orphan_bytes,
            ..Work::default()
        })
    }
}
