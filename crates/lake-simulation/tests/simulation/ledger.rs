//! Holds each erasure request that says `done` to a search of every file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use lake_catalog::{ErasureKind, ErasureRecord, ErasureState};

use crate::model::{Model, OWNER};
use crate::store::Disk;

/// The owner of a forget is the value that it must erase. Its reference is the owner's number, which is no secret.
pub(crate) fn reference_of(owner: &str) -> String {
    owner.trim_start_matches(OWNER).trim_end_matches('>').to_owned()
}

pub(crate) fn owner_in(request: &ErasureRecord) -> Option<String> {
    request.details.reference.as_ref().map(|number| format!("{OWNER}{number}>"))
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// By request, the markers that were not live when it was made. One that is live again is dropped.
    owed: BTreeMap<u64, BTreeSet<String>>,
    confirmed: BTreeSet<u64>,
}

impl Ledger {
    /// Call it whenever rows may have come back.
    pub(crate) fn note_live_rows(&mut self, model: &Model) {
        let live = model.live_markers();
        self.owed.values_mut().for_each(|markers| markers.retain(|marker| !live.contains(marker)));
    }

    /// Checks the requests that are newly done, and returns their kinds. A new request does not cover `spared`.
    pub(crate) async fn check(
        &mut self,
        requests: &[ErasureRecord],
        (model, spared): (&Model, &BTreeSet<String>),
        disk: &Disk,
        catalog: &Path,
    ) -> Vec<ErasureKind> {
        let mut kinds = Vec::new();
        for request in requests {
            let not_live = || model.markers.keys().filter(|marker| !spared.contains(*marker)).cloned().collect();
            let owed = self.owed.entry(request.id).or_insert_with(not_live);
            if request.state != ErasureState::Done || !self.confirmed.insert(request.id) {
                continue;
            }
            let texts: Vec<_> = match owner_in(request) {
                None => owed.iter().cloned().collect(),
                Some(owner) => {
                    let markers = model.markers.iter().filter(|(_, its_owner)| **its_owner == owner);
                    markers.map(|(marker, _)| marker.clone()).chain([owner.clone()]).collect()
                }
            };
            for (path, contents) in disk.contents().await {
                let found = texts.iter().find(|text| contents.contains(*text));
                assert!(found.is_none(), "{:?} {} is done, and {found:?} is in {path}", request.kind, request.id);
            }
            check_catalog(catalog);
            kinds.push(request.kind);
        }
        kinds
    }
}

/// The catalog's files must never have an owner or a row.
pub(crate) fn check_catalog(directory: &Path) {
    let files = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    // Closing a file that SQLite has locked would drop this process's locks, which no other process contends for here.
    let all: String = files.map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()).collect();
    assert!(all.contains("prod/t"), "the search cannot see into the catalog");
    assert!(!all.contains(OWNER) && !all.contains("<row "), "the catalog has a value");
}
