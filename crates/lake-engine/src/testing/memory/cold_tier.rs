//! Moves, recalls and adoption. As in a real engine, a move copies a file, and the original goes with its versions.

use super::Storage;
use super::history::History;
use crate::{Error, Location, PartId, Result, Work};

pub(super) const TIER_SCHEME: &str = "memory://";

impl Storage {
    pub(super) fn locate_tier(&self, uri: &str) -> Result<Location> {
        let tier = uri.trim_end_matches('/');
        if !tier.starts_with(TIER_SCHEME) {
            // What follows another scheme may hold credentials.
            let uri = uri.split_once("://").map_or_else(|| uri.to_owned(), |(scheme, _)| format!("{scheme}://…"));
            return Err(Error::BadUri { uri, reason: format!("a cold tier of this engine is {TIER_SCHEME}NAME") });
        }
        match self.tables.keys().find(|table| format!("{tier}/").starts_with(&format!("{table}/"))) {
            Some(table) => {
                Err(Error::BadUri { uri: tier.to_owned(), reason: format!("it is inside the table {table}") })
            }
            None => Ok(Location::new(tier)),
        }
    }
}

impl History {
    /// False after a rename, which looks the same as a copy that shares the cold files of its original.
    pub(super) fn owns_cold_files(&self) -> bool {
        self.cold_owner.as_ref().is_none_or(|owner| *owner == self.location)
    }

    pub(super) fn move_to_tier(&mut self, parts: &[PartId]) -> Result<Work> {
        if !self.owns_cold_files() {
            return Err(self.refusal("the table was renamed; adopt it before anything more is moved"));
        }
        let work = self.transfer(|id| parts.contains(id), true);
        if work.parts_moved > 0 {
            self.cold_owner = Some(self.location.clone());
        }
        Ok(work)
    }

    pub(super) fn recall(&mut self) -> Work {
        self.transfer(|_| true, false)
    }

    fn transfer(&mut self, is_chosen: impl Fn(&PartId) -> bool, to_cold: bool) -> Work {
        let (mut next, mut work) = (self.next(), Work::default());
        for (_, part) in next.parts.iter_mut().filter(|(id, part)| is_chosen(id) && part.file.is_cold != to_cold) {
            part.file = self.write_file(part.stored_rows(), to_cold);
            work.parts_moved += 1;
            work.bytes_moved += part.bytes();
        }
        if work.parts_moved > 0 {
            self.commit(next);
        }
        work
    }

    pub(super) fn adopt(&mut self) -> bool {
        let was_in_doubt = !self.owns_cold_files();
        if was_in_doubt {
            self.cold_owner = Some(self.location.clone());
        }
        was_in_doubt
    }

    pub(super) fn reconcile(&mut self) -> Work {
        let bytes_freed = if self.owns_cold_files() { self.delete_unnamed_files(true) } else { 0 };
        Work { bytes_freed, ..Work::default() }
    }
}
