//! Scrubs. The engine's index stores no values, so only the data files can hold a deleted row.

use super::history::{Change, History, Version};
use crate::{Changes, Result, Work};

impl History {
    pub(super) fn scrub(&mut self) -> Result<Work> {
        self.stop_if_held()?;
        let (mut next, mut work) = (self.next(), Work::default());
        if next.is_scrubbed {
            return Ok(work);
        }
        let unclean: Vec<_> = next.parts.extract_if(.., |_, part| !part.deleted.is_empty()).collect();
        for (_, part) in unclean {
            work.parts_compacted += 1;
            work.bytes_written += self.add_part(&mut next, part.live, part.indexed);
        }
        self.commit(Version { scrubbed_at: next.number, is_scrubbed: true, ..next });
        Ok(work)
    }

    pub(super) fn changes_since(&self, serial: u64) -> Changes {
        let later: Vec<_> = self.versions.iter().filter(|version| version.number > serial).collect();
        if self.current().number != serial + later.len() as u64
            || later.iter().any(|version| version.change == Change::Rollback)
        {
            return Changes::UNKNOWN;
        }
        let removal = later.iter().find(|version| version.change == Change::Delete);
        Changes { removed_at: removal.map(|version| version.made_at), ..Changes::default() }
    }

    pub(super) fn scrub_has_lasted(&self, serial: u64) -> bool {
        self.current().scrubbed_at >= serial
    }

    pub(super) fn remains(&self) -> Vec<String> {
        let orphans = self.orphans.iter().map(|(orphan, _)| format!("the orphan {} may hold rows", orphan.path));
        let renamed = "the table was renamed, so its cold files stay until it is adopted";
        orphans.chain((!self.owns_cold_files()).then(|| renamed.to_owned())).collect()
    }
}
