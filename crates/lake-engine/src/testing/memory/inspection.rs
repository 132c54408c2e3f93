//! Compares the files that the versions name with those that are stored.

use super::history::History;
use crate::{Fault, Inspection};

impl History {
    pub(super) fn inspect(&self) -> Inspection {
        let named = self.named_files();
        let missing = named.iter().filter(|id| !self.files.contains_key(id));
        Inspection {
            snapshots: self.versions.len() as u64,
            files: named.len() as u64,
            faults: missing.map(|id| Fault::new(format!("file {} is missing", id.number), "put it back")).collect(),
            orphans: self.orphans.iter().map(|(orphan, _)| orphan.clone()).collect(),
        }
    }
}
