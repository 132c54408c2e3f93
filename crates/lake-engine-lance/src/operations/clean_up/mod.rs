//! Removes old versions: chooses them, finds [the files that go with them](garbage), and deletes those.
//!
//! lake never lets Lance do the deleting, for two reasons. It can check the table again between batches. And it can delete the
//! manifests last, and only if every other file was deleted. Lance would delete the manifests regardless, so a file
//! that it failed to delete would become an orphan and stay for seven days.

mod ask_lance;
mod garbage;
mod intact;
mod marks;
mod unusable;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lake_engine::{Fate, Snapshot, Timestamp, Work, wall_clock};
use lance::Dataset;
use object_store::ObjectMeta;

use self::garbage::Garbage;
use crate::cold;
use crate::failure::{AttemptResult, stale};
use crate::storage::delete::FailedDeletes;
use crate::storage::fsync;
use crate::storage::table_store::{History, Version};
use crate::table::LanceTable;
use crate::table::listings::Listings;
use crate::versions::clones;
use crate::versions::files::{ORPHAN_MIN_AGE, entry_of, named_by};
use crate::versions::holds::{delete_batch_after, unless_held, while_deletable};
use crate::versions::loaded::{LoadedVersion, checkout, stored_indices};
use crate::versions::refs::refs;
use crate::versions::scrub_mark::ScrubMark;
use crate::versions::write_times::version_in;

/// How long deleting may continue before the table is checked again.
const RECHECK_AFTER: Duration = Duration::from_secs(5);

/// What a cleanup is about to delete, and the state of the table that this decision rests on.
struct DeletionPlan {
    latest: Arc<LoadedVersion>,
    ref_files: Vec<ObjectMeta>,
    /// The paths of the files to delete, and their [entries](crate::versions::files).
    entries: HashSet<String>,
    /// The fragments whose managed blobs have been checked.
    scanned: HashSet<String>,
    /// The newest version that is known to name none of `entries`.
    checked: u64,
    checked_at: Option<Instant>,
}

impl LanceTable {
    pub(crate) async fn try_clean_up(&mut self, grace: Duration) -> AttemptResult<Work> {
        let now = wall_clock();
        // A tag that is made after this listing stops the cleanup before its first deletion.
        let Listings { history, mut ref_files, files: listed } = match self.store.records {
            None => self.list_together().await?,
            Some(_) => {
                Listings { history: self.catch_up_records().await?, ref_files: self.list_refs().await?, files: None }
            }
        };
        let latest = self.load_latest_in(&history).await?;
        let mut refs = refs(&self.store, &latest.dataset, &ref_files).await?;
        unless_held(&refs)?;
        self.read_new_manifests(&history).await?;
        let has_new_writers = self.prepare_to_change(&history).await?;
        if clones::update_records(&self.store, &history, &ref_files).await? || has_new_writers {
            ref_files = self.list_refs().await?;
            refs = self::refs(&self.store, &latest.dataset, &ref_files).await?;
        }
        let scrubbed_below = ScrubMark::of(latest.dataset.manifest()).below;
        let snapshots = self.snapshots(&history, &refs, scrubbed_below);
        let fates = self.fates(&latest.dataset, &history, snapshots, grace, now).await?;
        let versions = history.versions().iter().zip(&fates);
        let removed: HashSet<_> =
            versions.filter(|(_, fate)| **fate == Fate::Removed).map(|(version, _)| version.number).collect();

        let mut work = Work::default();
        work.versions_kept_by_grace = fates.iter().filter(|fate| matches!(fate, Fate::Grace(_))).count() as u64;
        let cached = self.cache.facts.as_ref();
        let oldest = history.versions().iter().find(|version| removed.contains(&version.number));
        let oldest_kept =
            history.versions().iter().map(|version| version.number).find(|number| !removed.contains(number));
        // With no version to remove and no orphan due, the table's files need not be listed. An erasure must not rest
        // on the cache for that.
        if oldest.is_none()
            && scrubbed_below == 0
            && cached.is_some_and(|cached| cached.orphans_due.is_none_or(|due| due > now))
        {
            work.bytes_freed = self.delete_old_marks(&latest.version, oldest_kept, &ref_files, grace).await?;
            return Ok(work);
        }
        if oldest.is_some() && self.writes.are_kept() && self.store_write_times(&history, &ref_files).await? {
            let before = std::mem::replace(&mut ref_files, self.list_refs().await?);
            let others =
                |files: &[ObjectMeta]| Vec::from_iter(files.iter().filter(|file| version_in(file).is_none()).cloned());
            if others(&before) != others(&ref_files) {
                return Err(stale(latest.version.number, "the table's tags or branches changed").into());
            }
        }
        let listed = self.store.all_files(listed).await?;
        intact::check(&self.store, &latest.dataset, &listed).await?;
        if let Some(oldest) = oldest {
            intact::check_deletions(&latest.dataset, oldest.number).await?;
            self.sync_changes_since(oldest, &latest).await?;
        }

        Box::pin(cold::before_cleanup(&self.store, &latest)).await?;
        let versions = (&history, &self.cache.lifetimes);
        let Garbage { files, manifests, bytes } =
            garbage::find(&self.store, &latest, versions, &removed, listed).await?;
        (work.versions_removed, work.bytes_freed) = (manifests.len() as u64, bytes);
        let entries = files
            .iter()
            .map(|path| self.store.relative(path))
            .flat_map(|path| [path.to_owned(), entry_of(path)])
            .collect();
        let mut plan = DeletionPlan {
            checked: latest.version.number,
            checked_at: None,
            latest,
            ref_files,
            entries,
            scanned: HashSet::new(),
        };
        self.cache.forget_fingerprint();
        let (store, base) = (&self.store, plan.latest.version.clone());
        for paths in [files, manifests] {
            let mut failed = FailedDeletes::default();
            for batch in paths.chunks(store.engine.delete_rate.batch()) {
                failed.add(delete_batch_after(store, &base, self.recheck(&mut plan), None, batch).await?);
            }
            failed.into_result()?;
        }
        work.bytes_freed += self.delete_old_debris(&plan.latest.version, now).await?;
        work.bytes_freed += self.delete_old_marks(&plan.latest.version, oldest_kept, &plan.ref_files, grace).await?;
        self.cache.cleaned_at = Some(now);
        Ok(work)
    }

    /// Deletes what dead writers have left, once it is as old as other orphans must be. Returns the bytes freed.
    async fn delete_old_debris(&self, base: &Version, now: Timestamp) -> AttemptResult<u64> {
        let mut debris = self.store.list_debris().await?;
        debris.retain(|debris| debris.modified + ORPHAN_MIN_AGE <= now);
        for batch in debris.chunks(self.store.engine.delete_rate.batch()) {
            self.store.check_gate().await?;
            self.store.engine.delete_rate.wait(batch.len()).await;
            while_deletable(&self.store, base, |_| self.store.delete_debris(batch.to_vec())).await??;
        }
        Ok(debris.iter().map(|debris| debris.bytes).sum())
    }

    /// Fails if the table has been replaced, tagged, branched or restored since the plan was made, so that it may need
    /// the files that are about to be deleted.
    async fn recheck(&self, plan: &mut DeletionPlan) -> AttemptResult<()> {
        if plan.checked_at.is_some_and(|at| at.elapsed() < RECHECK_AFTER) {
            return Ok(());
        }
        self.store.check_gate().await?;
        let (history, ref_files) =
            futures::try_join!(self.store.history_from(plan.latest.version.number), self.store.list_refs())?;
        plan.checked_at = Some(Instant::now());
        let base = &plan.latest.version;
        if history.find(base.number) != Some(base) || ref_files != plan.ref_files {
            return Err(stale(base.number, "the table was replaced, or its tags or branches changed").into());
        }
        for version in history.versions().iter().filter(|version| version.number > plan.checked) {
            let newer = plan.latest.dataset.checkout_version(version.number).await?;
            let mut named = named_by(newer.manifest(), &stored_indices(&newer).await?);
            let blobs = cold::managed_blobs(&newer, &mut plan.scanned).await?;
            named.extend(blobs.into_iter().filter(|(base, _)| base.is_none()).map(|(_, path)| path));
            if !named.is_disjoint(&plan.entries) {
                return Err(stale(version.number, "a new version names files that were about to be deleted").into());
            }
        }
        plan.checked = history.newest().number;
        Ok(())
    }

    /// Decides which versions to remove.
    ///
    /// Archiving or copying a table can set its files' times back, which would shorten the grace period. So the newest
    /// version to be removed is also checked against the time that is recorded in its successor's manifest.
    async fn fates(
        &self,
        dataset: &Dataset,
        history: &History,
        mut snapshots: Vec<Snapshot>,
        grace: Duration,
        now: Timestamp,
    ) -> AttemptResult<Vec<Fate>> {
        let mut checked = None;
        loop {
            let fates = Fate::of(&snapshots, grace, now);
            let last = fates.iter().rposition(|fate| *fate == Fate::Removed);
            let Some(last) = last.filter(|_| last != checked && !grace.is_zero()) else {
                return Ok(fates);
            };
            let successor = self.checkout_if_readable(dataset, &history.versions()[last + 1]).await?;
            let superseded_at = &mut snapshots[last].superseded_at;
            *superseded_at = (*superseded_at).max(successor.map(|successor| successor.manifest().timestamp()));
            checked = Some(last);
        }
    }

    /// `None` for a version that is damaged, or that only a newer Lance can read.
    async fn checkout_if_readable(&self, dataset: &Dataset, version: &Version) -> AttemptResult<Option<Dataset>> {
        match checkout(&self.store, dataset, version).await {
            Err(failure) if failure.is_damaged() || failure.is_too_new() => Ok(None),
            dataset => dataset.map(Some),
        }
    }

    /// Syncs the files that were added since the version `oldest`. Other writers do not sync, and the new files must be
    /// on the disk before the files that they replace are deleted.
    async fn sync_changes_since(&self, oldest: &Version, latest: &LoadedVersion) -> AttemptResult<()> {
        let Some(directory) = &self.store.directory else { return Ok(()) };
        let old = match self.checkout_if_readable(&latest.dataset, oldest).await? {
            Some(oldest) => named_by(oldest.manifest(), &stored_indices(&oldest).await?),
            None => HashSet::new(),
        };
        let mut new = named_by(latest.dataset.manifest(), &stored_indices(&latest.dataset).await?);
        new.insert(self.store.relative(&latest.version.file.location).to_owned());
        let new: Vec<_> = new.into_iter().filter(|entry| !old.contains(entry)).collect();
        intact::check_footers(&self.store, &new).await?;
        fsync::sync(directory.clone(), new).await?;
        Ok(())
    }
}
