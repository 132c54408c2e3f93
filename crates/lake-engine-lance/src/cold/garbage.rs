//! Deletes the cold files that no version of the table or of its branches refers to any more.

use std::collections::{BTreeSet, HashMap, HashSet};

use lake_engine::{Timestamp, wall_clock};
use lance::Dataset;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::blobs;
use super::copy::{Spot, copy};
use super::layout::{ColdName, MoveId, Witness, is_managed_blob};
use super::ownership::{Listing, OwnListings, doubt};
use crate::failure::{Attempt, stale};
use crate::storage::table_store::{History, VERSIONS_DIR, version_of};
use crate::table::LanceTable;
use crate::versions::files::LEFTOVER_WAIT;
use crate::versions::loaded::Head;

const BRANCHES_DIR: &str = "tree";
/// How many times the versions are listed, to catch those that were committed while the others were being read.
const LOOKS: usize = 4;

/// The files that the versions read so far refer to.
#[derive(Default)]
struct Needed {
    /// Data files, by name alone. Their names are unique across all bases.
    files: HashSet<String>,
    /// Managed blobs, each with the URI of its base.
    blobs: BTreeSet<(Option<String>, String)>,
    scanned: HashSet<String>,
    read: HashSet<(Option<String>, u64)>,
}

impl Needed {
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
    pub(crate) async fn collect_cold(&mut self, head: &Head) -> Attempt<(u64, bool)> {
        // The tier is listed before the versions. If the tier shows a move as finished, the versions therefore include
        // its commit.
        let own = OwnListings::of(&self.root, head.dataset.manifest()).await;
        let (is_complete, listings) = (own.unreachable.is_empty(), own.in_use()?);
        if listings.iter().all(|listing| listing.files.is_empty())
            || doubt(&self.root, head, &listings).await?.is_some()
        {
            return Ok((0, is_complete));
        }
        let (now, mut needed) = (wall_clock(), Needed::default());
        needed.add(&head.dataset).await?;
        let is_spare = |listing: &Listing| listing.data().any(|(name, _)| !needed.files.contains(&name.file));
        if head.dataset.manifest().has_managed_blobs() || listings.iter().any(is_spare) {
            self.read_every_version(head, &mut needed).await?;
        }

        let mut freed = 0;
        for listing in &listings {
            let garbage = self.garbage_in(listing, &needed, now).await?;
            let gone: HashSet<_> = garbage.iter().map(|file| &file.location).collect();
            let mut moves = HashMap::new();
            for (name, _) in listing.data().filter(|(_, file)| !gone.contains(&file.location)) {
                *moves.entry(name.by).or_insert(false) |= needed.files.contains(&name.file);
            }
            let is_emptied = moves.is_empty()
                && listing.entries().all(|(path, file)| !is_managed_blob(path) || gone.contains(&file.location));
            let mut spent: Vec<_> = (listing.markers().filter(|(by, ..)| !moves.contains_key(by)))
                .map(|(.., marker)| marker.location.clone())
                .collect();
            spent.extend(listing.owner_marks().filter(|_| is_emptied).map(|mark| mark.location.clone()));
            moves.retain(|by, committed| *committed && !listing.markers().any(|(marked, ..)| marked == *by));
            if garbage.is_empty() && spent.is_empty() && moves.is_empty() {
                continue;
            }

            self.root.ask().await?;
            self.memory.forget_fingerprint();
            let prefix = &listing.prefix;
            let change = async {
                for by in moves.into_keys() {
                    listing.claim(&self.root).await?;
                    let marker = prefix.path_of(&Witness::of(head.dataset.manifest()).marker(by))?;
                    prefix.store.put(&marker, Default::default()).await?;
                }
                prefix.delete_all(garbage.iter().map(|file| file.location.clone()).collect()).await?;
                prefix.delete_all(spent).await
            };
            change.await.map_err(|error| prefix.blame(error.into()))?;
            freed += garbage.iter().map(|file| file.size).sum::<u64>();
            if let Some(directory) = prefix.directory.clone() {
                drop(tokio::task::spawn_blocking(move || remove_empty_directories(&directory)).await);
            }
        }
        Ok((freed, is_complete))
    }

    /// Reads the versions of the table and of its branches, and lists them again until few or none are unread.
    async fn read_every_version(&self, head: &Head, needed: &mut Needed) -> Attempt<()> {
        for _ in 0..LOOKS {
            let (history, branches) = futures::try_join!(self.root.history(), self.root.list(Some(BRANCHES_DIR)))?;
            if history.find(head.version.number) != Some(&head.version) {
                return Err(stale(head.version.number, "the table was replaced").into());
            }
            let mut unread = self.versions_in(&history, &branches);
            unread.retain(|version| !needed.read.contains(version));
            // A busy table always has one more version, so one unread version does not call for another listing.
            let is_last_look = unread.len() <= 1;
            for (branch, number) in unread {
                needed.add(&head.dataset.checkout_version((branch.as_deref(), Some(number))).await?).await?;
            }
            if is_last_look {
                break;
            }
        }
        Ok(())
    }

    fn versions_in(&self, history: &History, branch_files: &[ObjectMeta]) -> Vec<(Option<String>, u64)> {
        let of_branch = |file: &ObjectMeta| {
            let path = self.root.relative(&file.location).strip_prefix(BRANCHES_DIR)?.strip_prefix('/')?;
            let (branch, manifest) = path.rsplit_once(&format!("/{VERSIONS_DIR}/"))?;
            Some((Some(branch.to_owned()), version_of(manifest)?))
        };
        history
            .versions()
            .iter()
            .map(|version| (None, version.number))
            .chain(branch_files.iter().filter_map(of_branch))
            .collect()
    }

    async fn garbage_in<'a>(
        &self,
        listing: &'a Listing,
        needed: &Needed,
        now: Timestamp,
    ) -> Attempt<Vec<&'a ObjectMeta>> {
        // A move commits at most once, so it has finished if any version refers to one of its files.
        let committed = listing.data().filter(|(name, _)| needed.files.contains(&name.file)).map(|(name, _)| name.by);
        let over: HashSet<_> = listing.markers().map(|(by, ..)| by).chain(committed).collect();
        let base = Some(listing.prefix.location.to_string());
        let mut garbage = Vec::new();
        for (path, file) in listing.entries() {
            let is_needed_in = |base: &Option<String>| needed.blobs.contains(&(base.clone(), path.to_owned()));
            let has_waited = file.last_modified + LEFTOVER_WAIT <= now;
            let is_spare = match ColdName::in_prefix(path) {
                Some(name) => !needed.files.contains(&name.file) && (over.contains(&name.by) || has_waited),
                // A hot row uses this blob. Only a move of that row could be about to commit a reference to the cold
                // copy.
                None if is_needed_in(&None) => self.is_home(listing, path, file.size).await? && has_waited,
                None => is_managed_blob(path),
            };
            let goes = is_spare && !is_needed_in(&base);
            garbage.extend(goes.then_some(file));
        }
        Ok(garbage)
    }

    /// Whether the table's own directory has a full copy of this managed blob.
    ///
    /// A recall reuses the blob's name, so a cleanup that runs at the same time can delete the recalled copy. In that
    /// case the blob is copied again here, and the result is false.
    async fn is_home(&self, listing: &Listing, path: &str, bytes: u64) -> Attempt<bool> {
        match self.root.store.head(&self.root.path_of(path)?).await {
            Err(object_store::Error::NotFound { .. }) => {
                let staging = format!("data/{}.lance", MoveId::random().hot_stem(0));
                copy(Spot { root: &listing.prefix, path }, Spot { root: &self.root, path }, &staging, bytes).await?;
                Ok(false)
            }
            found => Ok(found?.size == bytes),
        }
    }
}

/// Removes the empty directories in a prefix, then the prefix and its parent if they are empty too.
fn remove_empty_directories(prefix: &std::path::Path) {
    let within = walkdir::WalkDir::new(prefix).contents_first(true).into_iter().flatten();
    let directories = within.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path);
    for directory in directories.chain(prefix.parent().map(Into::into)) {
        drop(std::fs::remove_dir(directory));
    }
}
