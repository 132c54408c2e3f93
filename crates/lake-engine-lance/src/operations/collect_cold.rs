//! Deletes the cold files that no version of the table or of its branches refers to any more.

use std::collections::{BTreeSet, HashMap, HashSet};

use lake_engine::{Timestamp, wall_clock};
use lance::Dataset;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::cold::blobs;
use crate::cold::copy::{StoreFile, copy};
use crate::cold::ownership::{OwnListings, PrefixListing, ownership_problem};
use crate::failure::{AttemptResult, stale};
use crate::layout::cold::{ColdName, MoveId, SeenVersion, is_managed_blob};
use crate::storage::delete::FailedDeletes;
use crate::storage::table_store::{History, VERSIONS_DIR, version_of};
use crate::table::LanceTable;
use crate::versions::files::ORPHAN_MIN_AGE;
use crate::versions::holds::delete_batch;
use crate::versions::loaded::LoadedVersion;

const BRANCHES_DIR: &str = "tree";
/// How many times the versions are listed, to catch those that were committed while the others were being read.
const MAX_LISTINGS: usize = 4;

/// The files that the versions read so far refer to.
#[derive(Default)]
struct ReferencedFiles {
    /// Data files, by name alone. Their names are unique across all bases.
    files: HashSet<String>,
    /// Managed blobs, each with the URI of its base.
    blobs: BTreeSet<(Option<String>, String)>,
    scanned: HashSet<String>,
    read: HashSet<(Option<String>, u64)>,
}

impl ReferencedFiles {
    async fn add(&mut self, version: &Dataset) -> lance::Result<()> {
        let files = version.iter_fragments().flat_map(|fragment| fragment.referenced_lance_files());
        self.files.extend(files.filter(|file| file.base_id.is_some()).map(|file| file.path.clone()));
        self.blobs.extend(blobs::of_version(version, &mut self.scanned).await?);
        self.read.insert((version.manifest().branch.clone(), version.version_id()));
        Ok(())
    }
}

impl LanceTable {
    /// Deletes unreferenced cold files. Returns the bytes freed, and whether every prefix could be listed.
    pub(crate) async fn delete_unused_cold_files(
        &mut self,
        latest: &LoadedVersion,
        ref_files: &[ObjectMeta],
    ) -> AttemptResult<(u64, bool)> {
        // The tier is listed before the versions. If the tier shows a move as finished, the versions therefore include
        // its commit.
        let own = OwnListings::of(&self.store, latest.dataset.manifest(), ref_files).await?;
        let (is_complete, listings) = (own.unreachable.is_empty(), own.in_use()?);
        if listings.iter().all(|listing| listing.files.is_empty())
            || ownership_problem(&self.store, latest, &listings).await?.is_some()
        {
            return Ok((0, is_complete));
        }
        let (now, mut needed) = (wall_clock(), ReferencedFiles::default());
        needed.add(&latest.dataset).await?;
        let is_unused = |listing: &PrefixListing| listing.data().any(|(name, _)| !needed.files.contains(&name.file));
        if latest.dataset.manifest().has_managed_blobs() || listings.iter().any(is_unused) {
            self.read_every_version(latest, &mut needed).await?;
        }

        let mut freed = 0;
        for listing in &listings {
            let garbage = self.garbage_in(listing, &needed, now).await?;
            let gone: HashSet<_> = garbage.iter().map(|file| &file.location).collect();
            let mut moves = HashMap::new();
            for (name, _) in listing.data().filter(|(_, file)| !gone.contains(&file.location)) {
                *moves.entry(name.move_id).or_insert(false) |= needed.files.contains(&name.file);
            }
            let is_emptied = moves.is_empty()
                && listing
                    .paths_and_files()
                    .all(|(path, file)| !is_managed_blob(path) || gone.contains(&file.location));
            let mut obsolete: Vec<_> = (listing.markers().filter(|(move_id, ..)| !moves.contains_key(move_id)))
                .map(|(.., marker)| marker.location.clone())
                .collect();
            obsolete.extend(listing.owner_marks().filter(|_| is_emptied).map(|mark| mark.location.clone()));
            moves.retain(|move_id, committed| *committed && !listing.markers().any(|(marked, ..)| marked == *move_id));
            if garbage.is_empty() && obsolete.is_empty() && moves.is_empty() {
                continue;
            }

            self.store.check_gate().await?;
            self.cache.forget_fingerprint();
            let prefix = &listing.prefix;
            let change = async {
                for move_id in moves.into_keys() {
                    listing.claim(&self.store).await?;
                    prefix.put(&SeenVersion::of(latest.dataset.manifest()).marker(move_id), Vec::new()).await?;
                }
                for paths in [garbage.iter().map(|file| file.location.clone()).collect(), obsolete] {
                    let mut failed = FailedDeletes::default();
                    for batch in paths.chunks(self.store.engine.delete_rate.batch()) {
                        failed.add(delete_batch(&self.store, &latest.version, Some(prefix), batch).await?);
                    }
                    failed.into_result()?;
                }
                AttemptResult::Ok(())
            };
            change.await.map_err(|error| prefix.name_in_error(error))?;
            freed += garbage.iter().map(|file| file.size).sum::<u64>();
            if let Some(directory) = prefix.directory.clone() {
                drop(tokio::task::spawn_blocking(move || remove_empty_directories(&directory)).await);
            }
        }
        Ok((freed, is_complete))
    }

    /// Reads the versions of the table and of its branches, and lists them again until few or none are unread.
    async fn read_every_version(&self, latest: &LoadedVersion, needed: &mut ReferencedFiles) -> AttemptResult<()> {
        for _ in 0..MAX_LISTINGS {
            let (history, branches) = futures::try_join!(self.store.history(), self.store.list(Some(BRANCHES_DIR)))?;
            if history.find(latest.version.number) != Some(&latest.version) {
                return Err(stale(latest.version.number, "the table was replaced").into());
            }
            let mut unread = self.versions_in(&history, &branches);
            unread.retain(|version| !needed.read.contains(version));
            // A busy table always has one more version, so one unread version does not call for another listing.
            let is_last_listing = unread.len() <= 1;
            for (branch, number) in unread {
                needed.add(&latest.dataset.checkout_version((branch.as_deref(), Some(number))).await?).await?;
            }
            if is_last_listing {
                break;
            }
        }
        Ok(())
    }

    fn versions_in(&self, history: &History, branch_files: &[ObjectMeta]) -> Vec<(Option<String>, u64)> {
        let of_branch = |file: &ObjectMeta| {
            let path = self.store.relative(&file.location).strip_prefix(BRANCHES_DIR)?.strip_prefix('/')?;
            let (branch, manifest) = path.rsplit_once(&format!("/{VERSIONS_DIR}/"))?;
            Some((Some(branch.to_owned()), version_of(manifest)?))
        };
        (history.versions().iter().chain(history.detached()))
            .map(|version| (None, version.number))
            .chain(branch_files.iter().filter_map(of_branch))
            .collect()
    }

    async fn garbage_in<'a>(
        &self,
        listing: &'a PrefixListing,
        needed: &ReferencedFiles,
        now: Timestamp,
    ) -> AttemptResult<Vec<&'a ObjectMeta>> {
        // A move commits at most once, so it has finished if any version refers to one of its files.
        let committed =
            listing.data().filter(|(name, _)| needed.files.contains(&name.file)).map(|(name, _)| name.move_id);
        let finished: HashSet<_> = listing.markers().map(|(move_id, ..)| move_id).chain(committed).collect();
        let base = Some(listing.prefix.location.to_string());
        let mut garbage = Vec::new();
        for (path, file) in listing.paths_and_files() {
            let is_needed_in = |base: &Option<String>| needed.blobs.contains(&(base.clone(), path.to_owned()));
            let has_waited = file.last_modified + ORPHAN_MIN_AGE <= now;
            let is_unused = match ColdName::in_prefix(path) {
                Some(name) => !needed.files.contains(&name.file) && (finished.contains(&name.move_id) || has_waited),
                // A hot row uses this blob. Only a move of that row could be about to commit a reference to the cold
                // copy.
                None if is_needed_in(&None) => self.has_hot_copy(listing, path, file.size).await? && has_waited,
                None => is_managed_blob(path),
            };
            let goes = is_unused && !is_needed_in(&base);
            garbage.extend(goes.then_some(file));
        }
        Ok(garbage)
    }

    /// Whether the table's own directory has a full copy of this managed blob.
    ///
    /// A recall reuses the blob's name, so a cleanup that runs at the same time can delete the recalled copy. In that
    /// case the blob is copied again here, and the result is false.
    async fn has_hot_copy(&self, listing: &PrefixListing, path: &str, bytes: u64) -> AttemptResult<bool> {
        match self.store.objects.head(&self.store.path_of(path)?).await {
            Err(object_store::Error::NotFound { .. }) => {
                let staging = format!("data/{}.lance", MoveId::random().hot_stem(0));
                copy(
                    StoreFile { store: &listing.prefix, path },
                    StoreFile { store: &self.store, path },
                    &staging,
                    bytes,
                )
                .await?;
                Ok(false)
            }
            found => Ok(found?.size == bytes),
        }
    }
}

/// Removes the empty directories in a prefix, then the prefix and its parent if they are empty too.
pub(super) fn remove_empty_directories(prefix: &std::path::Path) {
    let within = walkdir::WalkDir::new(prefix).contents_first(true).into_iter().flatten();
    let directories = within.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path);
    for directory in directories.chain(prefix.parent().map(Into::into)) {
        drop(std::fs::remove_dir(directory));
    }
}
