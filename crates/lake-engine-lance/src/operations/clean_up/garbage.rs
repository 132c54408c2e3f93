//! Finds the files that can be deleted along with a set of versions. Nothing here deletes a file.
//!
//! The rules are those of Lance's cleanup, applied to [the cache](FileLifetimes) in place of every manifest. A table with
//! anything that they do not cover is [left to Lance](ask_lance).

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use lake_engine::{Timestamp, wall_clock};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::ask_lance;
use crate::failure::AttemptResult;
use crate::storage::debris::is_written_by_lance;
use crate::storage::table_store::{History, TableStore};
use crate::versions::files::{ORPHAN_MIN_AGE, entry_of};
use crate::versions::lifetimes::FileLifetimes;
use crate::versions::loaded::LoadedVersion;

/// Branches, managed blobs and row maps name files in places other than the table's manifests.
const LEFT_TO_LANCE: [&str; 3] = ["_refs/branches/", "_blobs/", "_fri/"];

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Garbage {
    pub(super) files: Vec<Path>,
    /// Oldest first.
    pub(super) manifests: Vec<Path>,
    pub(super) bytes: u64,
}

/// `lifetimes` must describe `history`, and `listed` has all the table's files.
pub(super) async fn find(
    store: &TableStore,
    latest: &LoadedVersion,
    (history, lifetimes): (&History, &FileLifetimes),
    removed: &HashSet<u64>,
    listed: Vec<ObjectMeta>,
) -> AttemptResult<Garbage> {
    if !history.is_whole {
        return Err(lance::Error::internal("a cleanup was planned on a part of the history").into());
    }
    let by_lance = || Box::pin(ask_lance::find(store, latest, history, removed));
    if !lifetimes.is_complete() || !history.detached().is_empty() {
        return by_lance().await;
    }
    let is_left_to_lance =
        |file: &ObjectMeta| LEFT_TO_LANCE.iter().any(|start| store.relative(&file.location).starts_with(start));
    if listed.iter().any(is_left_to_lance) {
        return by_lance().await;
    }

    let expected = if store.engine.compared_cleanups.is_some() { Some(by_lance().await?) } else { None };
    let (mut garbage, rules) = (Garbage::default(), Rules::new(history, lifetimes, removed));
    for file in listed.into_iter().filter(|file| rules.deletes(store.relative(&file.location), file.last_modified)) {
        garbage.files.push(file.location);
        garbage.bytes += file.size;
    }
    for version in history.versions().iter().filter(|version| removed.contains(&version.number)) {
        garbage.manifests.push(version.file.location.clone());
        garbage.bytes += version.file.size;
    }
    // Lance keeps more versions if one was tagged just now. The check before the first deletion finds that tag too.
    if let Some(expected) = expected.filter(|expected| expected.manifests == garbage.manifests) {
        assert_eq!(garbage, expected, "lake's cleanup differs from Lance's");
        store.engine.compared_cleanups.iter().for_each(|count| _ = count.fetch_add(1, Ordering::Relaxed));
    }
    Ok(garbage)
}

struct Rules<'a> {
    lifetimes: &'a FileLifetimes,
    /// The numbers of the versions that stay, in order.
    kept: Vec<u64>,
    /// A file from before this time is not about to be committed.
    orphans_before: Timestamp,
    /// Lance passes over a file that is newer than the oldest version that stays, unless a later version goes.
    looks_up_to: Timestamp,
}

impl<'a> Rules<'a> {
    fn new(history: &History, lifetimes: &'a FileLifetimes, removed: &HashSet<u64>) -> Self {
        let numbers = history.versions().iter().map(|version| version.number);
        let kept: Vec<_> = numbers.filter(|number| !removed.contains(number)).collect();
        let first_kept = kept.iter().map(|number| lifetimes.committed_at(*number)).min();
        let last_removed = removed.iter().map(|number| lifetimes.committed_at(*number)).max();
        let looks_up_to = first_kept.filter(|_| last_removed <= first_kept).unwrap_or(Timestamp::MAX_UTC);
        Self { lifetimes, kept, orphans_before: wall_clock() - ORPHAN_MIN_AGE, looks_up_to }
    }

    fn deletes(&self, path: &str, modified: Timestamp) -> bool {
        let (is_old, is_in_view) = (modified < self.orphans_before, modified <= self.looks_up_to);
        if !is_written_by_lance(path) {
            return false;
        }
        let has_ending = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
        let is_collected = match path.split('/').collect::<Vec<_>>()[..] {
            ["_versions", name, ..] => return name.starts_with(".tmp") && is_old && is_in_view,
            ["data", ..] if has_ending(&[".lance", ".blob"]) => is_in_view || is_old,
            ["data", .., name] => return name.starts_with(".tmp") && !name[1..].contains('.') && is_old,
            ["_deletions", _] => has_ending(&[".arrow", ".bin"]) && is_in_view,
            ["_transactions", _] => has_ending(&[".txn"]) && is_in_view,
            ["_indices", _, ..] => true,
            _ => false,
        };
        is_collected && {
            let spans = self.lifetimes.of(&entry_of(path));
            (is_old || !spans.is_empty()) && spans.iter().all(|span| span.last_among(&self.kept).is_none())
        }
    }
}
