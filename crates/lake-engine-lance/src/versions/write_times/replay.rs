//! Brings the times up to date by following the commits since they were last read.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::transaction::Operation;
use lance_table::format::{Fragment, Manifest};

use super::commit::{Commit, now};
use super::runs::Runs;
use super::{WriteTimes, key_of};
use crate::failure::AttemptResult;
use crate::storage::table_store::{History, TableStore};
use crate::versions::manifest_file::ManifestFile;

const READS_AT_ONCE: usize = 8;

/// Whether `new` differs from `old` only by columns that were added or dropped. `columns` are the ids that the table had
/// before, of which one that `old` has no file for is all null.
fn has_the_values_of(new: &Fragment, old: &Fragment, columns: &HashSet<i32>) -> bool {
    let places = |fragment: &Fragment| -> HashMap<i32, String> {
        let fields = fragment.files.iter().flat_map(|file| file.fields.iter().map(|field| (*field, file.path.clone())));
        fields.filter(|(field, _)| *field >= 0).collect()
    };
    let (now, before) = (places(new), places(old));
    let kept: Vec<_> = now
        .iter()
        .filter(|(field, _)| columns.contains(field))
        .map(|(field, path)| before.get(field) == Some(path))
        .collect();
    !kept.is_empty() && kept.into_iter().all(|is_in_the_same_file| is_in_the_same_file) && new.overlays == old.overlays
}

impl WriteTimes {
    /// `newest` is the manifest of the newest version in `history`, which has all the versions since the last call.
    pub(crate) async fn catch_up(
        &mut self,
        store: &TableStore,
        history: &History,
        newest: &Manifest,
    ) -> AttemptResult<()> {
        if self.version > newest.version {
            self.version = 0;
        }
        let is_missing_some = newest.fragments.iter().any(|fragment| self.of(fragment).is_none());
        if self.version == newest.version && !is_missing_some {
            return Ok(());
        }
        let (last_write, _) = self.last_write(store, history).await?;
        let unread =
            &history.versions()[history.versions().partition_point(|version| version.number <= self.version)..];
        let mut commits =
            stream::iter(0..unread.len()).map(|at| Commit::read(store, &unread[at])).buffered(READS_AT_ONCE);
        let mut previous = self.version;
        while let Some(commit) = commits.try_next().await? {
            let Some(commit) = commit else { continue };
            let is_explained = Box::pin(self.follow(store, history, &commit)).await?;
            if !is_explained || commit.number != previous + 1 {
                self.bound_the_rest(&commit.file.decode()?.manifest, commit.time, commit.number != previous + 1);
            }
            previous = commit.number;
        }
        self.bound_the_rest(newest, now(), false);
        for fragment in newest.fragments.iter() {
            if let Some(entry) = self.fragments.get_mut(&key_of(fragment)) {
                entry.seen =
                    Some((entry.seen.map_or(newest.version, |(first, _)| first.min(newest.version)), newest.version));
            }
        }
        self.fragments.retain(|_, entry| entry.seen.is_some());
        (self.version, self.last_write) = (newest.version, last_write.timestamp_nanos_opt().unwrap_or(i64::MAX));
        Ok(())
    }

    /// Learns the times of the fragments that a commit has made. Returns false if it may have made others.
    async fn follow(&mut self, store: &TableStore, history: &History, commit: &Commit) -> AttemptResult<bool> {
        let new = Runs::all_at(commit.time);
        match commit.operation() {
            Some(Operation::Delete { .. } | Operation::CreateIndex { .. } | Operation::ReserveFragments { .. }) => {}
            Some(Operation::Append { fragments }) => {
                fragments.iter().for_each(|one| self.learn(one, new.clone(), false))
            }
            Some(Operation::Rewrite { groups, .. }) => {
                for group in groups {
                    self.follow_rewrite(store, commit, group).await?;
                }
            }
            Some(Operation::Update { updated_fragments, new_fragments, .. })
                if !commit.is_lakes() && updated_fragments.iter().all(|fragment| self.of(fragment).is_some()) =>
            {
                new_fragments.iter().for_each(|one| self.learn(one, new.clone(), false));
            }
            Some(Operation::Update { .. } | Operation::Merge { .. } | Operation::Project { .. }) => {
                self.follow_new_files(store, history, commit).await?;
                return Ok(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// For a commit that gives fragments other files, and leaves each row at its offset.
    async fn follow_new_files(&mut self, store: &TableStore, history: &History, commit: &Commit) -> AttemptResult<()> {
        let Some(previous) = history.find(commit.number - 1) else { return Ok(()) };
        let before = match ManifestFile::read(store, previous).await.and_then(|file| file.decode()) {
            Err(failure) if failure.is_missing() || failure.is_damaged() => return Ok(()),
            before => before?.manifest,
        };
        let columns = before.schema.fields_pre_order().map(|field| field.id).collect();
        let before: HashMap<_, _> = before.fragments.iter().map(|fragment| (fragment.id, fragment)).collect();
        for fragment in commit.file.decode()?.manifest.fragments.iter() {
            let old = before.get(&fragment.id).filter(|old| old.physical_rows == fragment.physical_rows);
            let Some((old, entry)) = old.and_then(|old| Some((old, self.fragments.get(&key_of(old))?))) else {
                continue;
            };
            let updated = match commit.operation() {
                Some(Operation::Update { updated_fragment_offsets: Some(all), .. }) => all.0.get(&fragment.id),
                _ => None,
            };
            // lake's only updates are moves, recalls and repairs, which change no value.
            let (runs, is_put_off) = match updated.filter(|offsets| !offsets.is_empty()) {
                _ if commit.is_lakes() || has_the_values_of(fragment, old, &columns) => {
                    (entry.runs.clone(), entry.is_put_off)
                }
                Some(offsets) => (entry.runs.updated(offsets, commit.time), entry.is_put_off),
                None => (Runs::all_at(commit.time), true),
            };
            self.learn(fragment, runs, is_put_off);
        }
        Ok(())
    }

    /// Gives this time to the fragments of `manifest` that have none.
    fn bound_the_rest(&mut self, manifest: &Manifest, time: i64, follows_a_gap: bool) {
        let has_lost_fragments = follows_a_gap && {
            let keys: HashSet<_> = manifest.fragments.iter().map(key_of).collect();
            let mut known = self.fragments.iter();
            known.any(|(key, entry)| entry.seen.is_some_and(|(_, last)| last == self.version) && !keys.contains(key))
        };
        manifest.fragments.iter().for_each(|fragment| self.learn(fragment, Runs::all_at(time), has_lost_fragments));
    }
}
