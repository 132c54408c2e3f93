//! Removes an empty table.
//!
//! It first deletes all that the newest version does not need, which leaves a whole table at every moment. The rest then goes
//! in one step: a rename on a disk, one bulk request in a bucket, or one call to its namespace.

use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::{Work, wall_clock};
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::clients::namespace;
use crate::cold::ownership::{OwnListings, ownership_problem};
use crate::failure::AttemptResult;
use crate::layout::{DEREGISTERED, LATEST_MANIFEST};
use crate::operations::collect_cold::remove_empty_directories;
use crate::storage::table_store::{TableStore, VERSIONS_DIR, version_of};
use crate::table::LanceTable;
use crate::versions::files::{entry_of, is_in_a_write_ahead_log, named_by};
use crate::versions::holds::{delete_batch, while_deletable};
use crate::versions::loaded::{LoadedVersion, stored_indices};
use crate::versions::{clones, tags};

const OWN_DIRECTORIES: [&str; 8] =
    ["data", "_blobs", "_deletions", "_indices", "_lake", "_refs", "_transactions", VERSIONS_DIR];
/// A file that is newer than the newest version may be that of a write which is still going on, for this long.
const LONGEST_WRITE: TimeDelta = TimeDelta::days(1);
/// The most files that a bucket deletes in one request.
const BULK_FILES: usize = 256;

/// Why a file keeps its table, if it does.
fn reason_in(store: &TableStore, latest: &LoadedVersion, file: &ObjectMeta) -> Option<String> {
    let path = store.relative(&file.location);
    let top = path.split('/').next().unwrap_or(path);
    let is_own = OWN_DIRECTORIES.contains(&top) || path == LATEST_MANIFEST || path == top && path.starts_with('.');
    let is_unfinished = ["data", "_blobs", "_indices", "_transactions"].contains(&top)
        && file.last_modified > latest.version.file.last_modified.max(wall_clock() - LONGEST_WRITE);
    match tags::name_of(store, file) {
        Some(name) => Some(format!("it has the tag `{name}`")),
        None if top == "tree" || path.starts_with("_refs/branches/") => Some("it has a branch".to_owned()),
        None if is_in_a_write_ahead_log(path) => Some("it has a write-ahead log".to_owned()),
        None if !is_own || path == DEREGISTERED => Some(format!("`{path}` in its directory is no file of the table")),
        None => is_unfinished.then(|| "a write to it may be under way".to_owned()),
    }
}

fn paths<'a>(files: impl IntoIterator<Item = &'a ObjectMeta>) -> Vec<Path> {
    files.into_iter().map(|file| file.location.clone()).collect()
}

impl LanceTable {
    pub(crate) async fn try_removal_blocker(&mut self) -> AttemptResult<Option<String>> {
        let latest = self.load_latest().await?;
        let files = self.store.list(None).await?;
        self.removal_blocker_in(&latest, &files).await
    }

    async fn removal_blocker_in(&self, latest: &LoadedVersion, files: &[ObjectMeta]) -> AttemptResult<Option<String>> {
        if latest.dataset.iter_fragments().any(|fragment| fragment.num_rows() != Some(0)) {
            return Ok(Some("it has a live row".to_owned()));
        }
        if let Some(reason) = files.iter().find_map(|file| reason_in(&self.store, latest, file)) {
            return Ok(Some(reason));
        }
        if self.history.as_ref().is_some_and(|history| !history.detached().is_empty()) {
            return Ok(Some("it has a detached version".to_owned()));
        }
        if let Some(clone) = clones::first_reader(&self.store, files).await? {
            return Ok(Some(format!("the copy or shallow clone {clone} reads its files")));
        }
        if self.store.listed.is_none() && namespace::lists(&self.store).await? {
            return Ok(Some("a namespace lists it, so it must be dropped through that".to_owned()));
        }
        let OwnListings { listings, unreachable } =
            OwnListings::of(&self.store, latest.dataset.manifest(), files).await?;
        if let Some((failure, _)) = unreachable.into_iter().next() {
            return Ok(Some(format!("its cold tier cannot be read: {}", failure.into_error(self.store.name()))));
        }
        Ok(ownership_problem(&self.store, latest, &listings).await?.map(|problem| problem.to_string()))
    }

    pub(crate) async fn try_remove(&mut self, serial: u64, grace: Duration) -> AttemptResult<Work> {
        let latest = self.load_for_commit().await?;
        let files = self.store.list(None).await?;
        let made_at = latest.version.file.last_modified.max(latest.dataset.manifest().timestamp());
        let is_recent =
            latest.version.number != serial || (wall_clock() - made_at).to_std().unwrap_or_default() < grace;
        let changed = is_recent.then(|| "it has changed within the grace period".to_owned());
        if let Some(reason) = self.removal_blocker_in(&latest, &files).await?.or(changed) {
            return Err(self.refusal(reason));
        }
        self.cache.forget_fingerprint();
        let number_of = |file: &ObjectMeta| {
            file.location
                .filename()
                .filter(|_| self.store.relative(&file.location).starts_with(VERSIONS_DIR))
                .and_then(version_of)
        };
        if files.iter().filter_map(number_of).any(|number| number > serial) {
            return Err(self.refusal("it has just been written to".to_owned()));
        }
        let named = named_by(latest.dataset.manifest(), &stored_indices(&latest.dataset).await?);
        let (mut versions, others): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| number_of(file).is_some_and(|number| number < serial));
        let (mut last, unneeded): (Vec<_>, Vec<_>) = others.into_iter().partition(|file| {
            let path = self.store.relative(&file.location);
            named.contains(&entry_of(path))
                || path.starts_with("_refs/")
                || path.starts_with(VERSIONS_DIR)
                || !path.contains('/')
        });
        if self.store.directory.is_none() && self.store.listed.is_none() && last.len() > BULK_FILES {
            return Err(self.refusal("its indices have too many files to delete in one request; drop them".to_owned()));
        }
        versions.sort_by_key(|file| number_of(file));
        // A store with no bulk request deletes them in this order, and the manifest is what makes them a table.
        last.sort_by_key(|file| number_of(file));
        let mut work = Work::default();
        (work.versions_removed, work.bytes_freed) =
            (versions.len() as u64 + 1, files.iter().map(|file| file.size).sum());

        self.delete_while_unchanged(&latest, None, paths(versions)).await?;
        self.delete_while_unchanged(&latest, None, paths(unneeded)).await?;
        for listing in OwnListings::of(&self.store, latest.dataset.manifest(), &files).await?.listings {
            self.delete_while_unchanged(&latest, Some(&listing.prefix), paths(&listing.files)).await?;
            work.bytes_freed += listing.files.iter().map(|file| file.size).sum::<u64>();
            listing.prefix.directory.iter().for_each(|directory| remove_empty_directories(directory));
        }
        if let Some(listed) = &self.store.listed {
            listed.ensure_still_listed().await?;
        }
        self.ensure_unchanged(&latest).await?;
        if let Some(records) = &self.store.records {
            work.records_removed = records.delete_up_to(serial).await?;
        }
        let store = &self.store;
        if let Some(listed) = &store.listed {
            return Ok(while_deletable(store, &latest.version, |_| listed.drop_table()).await?.map(|()| work)?);
        }
        let is_gone = while_deletable(store, &latest.version, |_| store.remove_whole(serial, paths(last))).await??;
        if is_gone { Ok(work) } else { Err(self.refusal("it has just been written to".to_owned())) }
    }

    async fn delete_while_unchanged(
        &self,
        latest: &LoadedVersion,
        prefix: Option<&TableStore>,
        paths: Vec<Path>,
    ) -> AttemptResult<()> {
        for batch in paths.chunks(self.store.engine.delete_rate.batch()) {
            self.ensure_unchanged(latest).await?;
            delete_batch(&self.store, &latest.version, prefix, batch).await?.into_result()?;
        }
        Ok(())
    }

    async fn ensure_unchanged(&self, latest: &LoadedVersion) -> AttemptResult<()> {
        self.store.check_gate().await?;
        let (history, ref_files) =
            futures::try_join!(self.store.history_from(latest.version.number), self.store.list_refs())?;
        let written = (*history.newest() != latest.version).then(|| "it has just been written to".to_owned());
        let reason = written.or_else(|| ref_files.iter().find_map(|file| reason_in(&self.store, latest, file)));
        reason.map_or(Ok(()), |reason| Err(self.refusal(reason)))
    }
}
