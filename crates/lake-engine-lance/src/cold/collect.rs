//! Deletes the cold files that nothing names any more.

use std::collections::{BTreeSet, HashMap, HashSet};

use lake_engine::{Timestamp, wall_clock};
use lance::Dataset;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::blobs;
use super::name::{ColdName, Witness, is_managed_blob};
use super::owner::{Listing, doubt};
use crate::failure::{Attempt, stale};
use crate::files::LEFTOVER_WAIT;
use crate::head::Head;
use crate::root::{History, VERSIONS_DIR, version_of};
use crate::table::LanceTable;

const BRANCHES_DIR: &str = "tree";
/// How often the versions are listed for those that were made while the others were read.
const LOOKS: usize = 4;

/// What the versions that have been read name.
#[derive(Default)]
struct Needed {
    /// Data files, by name alone: no two have the same, in whichever base.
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
    /// Returns the bytes freed.
    pub(crate) async fn collect_cold(&mut self, head: &Head) -> Attempt<u64> {
        // Listed before the versions are, so that a move which these listings show as over has its commit among those.
        let listings = self.own_listings(head).await?;
        if listings.iter().all(|listing| listing.files.is_empty())
            || doubt(&self.root, head, &listings).await?.is_some()
        {
            return Ok(0);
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
            let spent: Vec<_> = (listing.markers().filter(|(by, ..)| !moves.contains_key(by)))
                .map(|(.., marker)| marker.location.clone())
                .collect();
            moves.retain(|by, committed| *committed && !listing.markers().any(|(marked, ..)| marked == *by));
            if garbage.is_empty() && spent.is_empty() && moves.is_empty() {
                continue;
            }

            self.root.ask().await?;
            self.memory.forget_fingerprint();
            let prefix = &listing.prefix;
            let change = async {
                for by in moves.into_keys() {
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
        Ok(freed)
    }

    /// Reads the versions of the table and of its branches, until a listing shows none that it has not read.
    async fn read_every_version(&self, head: &Head, needed: &mut Needed) -> Attempt<()> {
        for _ in 0..LOOKS {
            let (history, branches) = futures::try_join!(self.root.history(), self.root.list(Some(BRANCHES_DIR)))?;
            if history.find(head.version.number) != Some(&head.version) {
                return Err(stale(head.version.number, "the table was replaced").into());
            }
            let mut unread = self.versions_in(&history, &branches);
            unread.retain(|version| !needed.read.contains(version));
            // A busy table always has one more.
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
        let over: HashSet<_> = listing.markers().map(|(by, ..)| by).collect();
        let base = Some(listing.prefix.location.to_string());
        let mut garbage = Vec::new();
        for (path, file) in
            listing.entries().filter(|(path, _)| !needed.blobs.contains(&(base.clone(), (*path).to_owned())))
        {
            let has_waited = file.last_modified + LEFTOVER_WAIT <= now;
            let goes = match ColdName::parse(path) {
                Some(name) => !needed.files.contains(&name.file) && (over.contains(&name.by) || has_waited),
                // Only a move of a hot row that has this blob could be about to name it.
                None if is_managed_blob(path) && needed.blobs.contains(&(None, path.to_owned())) => {
                    has_waited && self.root.store.head(&self.root.path_of(path)?).await.is_ok()
                }
                None => is_managed_blob(path),
            };
            garbage.extend(goes.then_some(file));
        }
        Ok(garbage)
    }
}

/// In and of a prefix, and then its shelf.
fn remove_empty_directories(prefix: &std::path::Path) {
    let within = walkdir::WalkDir::new(prefix).contents_first(true).into_iter().flatten();
    let directories = within.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path);
    for directory in directories.chain(prefix.parent().map(Into::into)) {
        drop(std::fs::remove_dir(directory));
    }
}
