//! Reads every version of a table that may be damaged, and finds out which files each needs. It writes nothing.

pub(super) mod damage;
pub(super) mod deep;
pub(super) mod inventory;
pub(super) mod replay;

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::{Orphan, Timestamp};
use object_store::ObjectMeta;
use roaring::RoaringTreemap;

use self::inventory::{Inventory, Place};
use self::replay::LostVersion;
use crate::cold::prefix_records::all_prefixes;
use crate::failure::AttemptResult;
use crate::storage::debris::{is_foreign_index, is_hidden_from_listings, is_written_by_lance};
use crate::storage::table_store::{History, TableStore, Version};
use crate::versions::files::{ORPHAN_MIN_AGE, entry_of};
use crate::versions::manifest_file::ManifestFile;
use crate::versions::state::{State, read_hint};

const READS_AT_ONCE: usize = 8;
const DIRS_WITH_ROWS: [&str; 3] = ["data/", "_indices/", "_blobs/"];
const DIRS_WITHOUT_ROWS: [&str; 3] = ["_deletions/", "_transactions/", "_versions/.tmp"];

/// The files of one place, by their paths in it.
pub(super) struct Listing {
    pub(super) store: TableStore,
    pub(super) files: HashMap<String, ObjectMeta>,
}

impl Listing {
    pub(super) async fn of(table: &TableStore, place: &Place) -> AttemptResult<Self> {
        let store = match place {
            None => table.clone(),
            Some(uri) => {
                let location = table.engine.locate(uri).await;
                table.open_other(location.as_ref().map_or(uri, |location| location.as_str())).await?
            }
        };
        let files = store.list(None).await?.into_iter().map(|file| (store.relative(&file.location).to_owned(), file));
        Ok(Self { files: files.collect(), store })
    }
}

pub(super) struct Survey {
    pub(super) store: TableStore,
    pub(super) history: History,
    pub(super) ref_files: Vec<ObjectMeta>,
    /// They were made before the versions were read, so a file that is in them and has no version is an orphan.
    pub(super) listings: BTreeMap<Place, Listing>,
    pub(super) inventory: Inventory,
    /// The versions whose manifests are torn or missing, and follow exactly from the one before and their transaction.
    pub(super) rebuilt: BTreeMap<u64, State>,
    /// The others of those.
    pub(super) lost: Vec<LostVersion>,
    /// The versions that a cleanup had removed between the newest readable one and a torn one. Their commits are lost too.
    pub(super) gaps: RoaringTreemap,
    /// The newest state. If some of its commits are lost, it is pieced together from the others, and is no version yet.
    pub(super) head: Option<State>,
    pub(super) is_head_pieced: bool,
    pub(super) orphans: Vec<Orphan>,
}

async fn newest_readable(store: &TableStore, history: &History) -> AttemptResult<Option<State>> {
    for version in history.versions().iter().rev() {
        if let Some(state) = State::read(store, version).await? {
            return Ok(Some(state));
        }
    }
    Ok(None)
}

fn orphan(place: &str, path: &str, bytes: u64, modified: Timestamp) -> Orphan {
    let mut orphan = Orphan::default();
    // Somebody's copy of a data file, such as `x.lance.bak`, has rows too.
    orphan.may_hold_rows = DIRS_WITH_ROWS.iter().any(|directory| path.starts_with(directory))
        && (is_written_by_lance(path) || path.contains(".lance"));
    (orphan.path, orphan.bytes, orphan.due) = (format!("{place}/{path}"), bytes, modified + ORPHAN_MIN_AGE);
    orphan
}

impl Survey {
    pub(super) async fn of(store: &TableStore) -> AttemptResult<Self> {
        let (hint, ref_files) = (read_hint(store).await?, store.list_refs().await?);
        let mut listings = BTreeMap::from([(None, Listing::of(store, &None).await?)]);
        let mut history = store.history().await?;
        let mut head = newest_readable(store, &history).await?;
        if let Some(head) = &head {
            for place in all_prefixes(store, &head.manifest, &ref_files).await?.into_iter().map(Some) {
                // A tier that is needed and cannot be listed is reported as damage is looked for.
                listings.extend(Listing::of(store, &place).await.map(|listing| (place, listing)));
            }
        }
        if listings.len() > 1 {
            history = store.history().await?;
            head = newest_readable(store, &history).await?;
        }
        let (store, (inventory, rebuilt, lost, gaps, is_head_pieced, orphans)) = (store.clone(), Default::default());
        let mut survey =
            Self { store, history, ref_files, listings, inventory, rebuilt, lost, gaps, head, is_head_pieced, orphans };
        let torn = survey.read_versions().await?;
        Box::pin(survey.replay(torn, hint)).await?;
        survey.find_orphans().await?;
        Ok(survey)
    }

    /// Returns the numbers of those that are torn.
    async fn read_versions(&mut self) -> AttemptResult<Vec<u64>> {
        let (store, history, mut torn) = (self.store.clone(), self.history.clone(), Vec::new());
        let read = |version: Version| {
            let store = store.clone();
            async move {
                match ManifestFile::read(&store, &version).await {
                    Err(failure) if !failure.is_missing() && !failure.is_damaged() => Err(failure),
                    file => Ok((version.number, file)),
                }
            }
        };
        let versions = history.versions().iter().chain(history.detached()).cloned();
        let mut files = stream::iter(versions.collect::<Vec<_>>()).map(read).buffered(READS_AT_ONCE);
        while let Some((number, file)) = files.try_next().await? {
            match file.map(|file| (file.outline(), file)) {
                // A cleanup has removed it meanwhile.
                Err(failure) if failure.is_missing() => {}
                Ok((Some((decoded, fragments)), file)) => {
                    let fragments: Vec<_> = fragments.into_iter().map(|place| &file.bytes()[place]).collect();
                    self.inventory.add(&store, None, (&decoded.manifest, &decoded.indices), &fragments).await?;
                }
                Ok((None, file)) => match file.decode() {
                    Err(failure) if !failure.is_damaged() => return Err(failure),
                    _ => torn.push(number),
                },
                Err(_) => torn.push(number),
            }
        }
        Ok(torn)
    }

    /// A version that can be read, or has been rebuilt.
    pub(super) async fn state(&self, number: u64) -> AttemptResult<Option<State>> {
        match (self.rebuilt.get(&number), self.history.find(number)) {
            (Some(state), _) => Ok(Some(state.clone())),
            (None, Some(version)) => State::read(&self.store, version).await,
            (None, None) => Ok(None),
        }
    }

    async fn find_orphans(&mut self) -> AttemptResult<()> {
        let (debris, place) = (self.store.list_debris().await?, self.store.location.place());
        let hidden = debris.iter().filter(|debris| is_hidden_from_listings(&debris.path));
        self.orphans.extend(hidden.map(|debris| orphan(&place, &debris.path, debris.bytes, debris.modified)));
        // Any file may be one of a lost version's.
        for (place, listing) in self.listings.iter().filter(|_| self.lost.is_empty()) {
            let named = self.inventory.files.get(place);
            let is_named =
                |path: &str| named.is_some_and(|named| named.contains_key(path) || named.contains_key(&entry_of(path)));
            for (path, file) in listing.files.iter().filter(|(path, _)| !is_named(path) && !is_foreign_index(path)) {
                if DIRS_WITH_ROWS.iter().chain(&DIRS_WITHOUT_ROWS).any(|directory| path.starts_with(directory)) {
                    self.orphans.push(orphan(&listing.store.location.place(), path, file.size, file.last_modified));
                }
            }
        }
        self.orphans.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(())
    }
}
