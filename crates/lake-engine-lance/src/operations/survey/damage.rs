//! Finds the files of an inventory that are missing, short, empty or overwritten.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, stream};

use super::Listing;
use super::inventory::{Inventory, Kind, Named, Place};
use crate::failure::AttemptResult;
use crate::storage::footers::should_have_footer;
use crate::storage::table_store::TableStore;
use crate::versions::deletions;
use crate::versions::files::entry_of;
use crate::versions::manifest_file::transaction_in;

const READS_AT_ONCE: usize = 32;
const OVERWRITTEN: &str = "is cut short or overwritten";

#[derive(Default)]
pub(in crate::operations) struct Damage {
    /// By its place and its path in the inventory, a sentence about each damaged file.
    pub(in crate::operations) files: BTreeMap<(Place, String), String>,
    /// A sentence about each place that cannot be looked at, and so may well be whole.
    pub(in crate::operations) unreachable: Vec<String>,
}

/// What the listing alone shows to be wrong.
fn by_size(listing: &Listing, named: &BTreeMap<String, Named>) -> BTreeMap<String, String> {
    let mut owned = HashMap::new();
    if named.values().any(|file| file.bytes_with_sidecars.is_some() || matches!(file.kind, Kind::Segment { .. })) {
        listing.files.iter().for_each(|(path, file)| *owned.entry(entry_of(path)).or_insert(0) += file.size);
    }
    let check = |(path, wanted): (&String, &Named)| {
        let size = listing.files.get(path).map(|file| file.size);
        let wrong = match (size, wanted.bytes, wanted.bytes_with_sidecars.zip(owned.get(path))) {
            _ if matches!(wanted.kind, Kind::Segment { is_needed, .. } if !is_needed || owned.contains_key(path)) => {
                return None;
            }
            (None, ..) => "is missing".to_owned(),
            (Some(found), Some(bytes), _) if found != bytes => format!("has {found} bytes, not {bytes}"),
            (Some(found), ..) if found < wanted.min_bytes => format!("is truncated at {found} bytes"),
            (.., Some((bytes, found))) if *found != bytes => format!("has {found} bytes with its blobs, not {bytes}"),
            _ => return None,
        };
        Some((path.clone(), wrong))
    };
    named.iter().filter_map(check).collect()
}

/// Why a place that lacks files may only be out of reach.
fn is_out_of_reach(place: &Place, listing: &Listing, named: &BTreeMap<String, Named>) -> Option<String> {
    let uri = listing.store.location.place();
    let is_dangling = |name: &&str| {
        let path = listing.store.directory.as_ref().map(|directory| directory.join(name));
        path.is_some_and(|path| path.is_symlink() && !path.exists())
    };
    let missing = named.keys().map(String::as_str).filter(|path| !listing.files.contains_key(*path));
    if let Some(name) = ["data", "_deletions", "_indices", "_blobs"].into_iter().chain(missing).find(is_dangling) {
        return Some(format!("{uri}/{name} is a link to a place that is missing"));
    }
    (place.is_some() && listing.files.is_empty())
        .then(|| format!("{uri} is missing or empty, as if its disk were not mounted"))
}

impl Damage {
    /// It uses the `earlier` listings that show all files as they should be. A concurrent writer's work is never damage.
    pub(in crate::operations) async fn of(
        table: &TableStore,
        inventory: &Inventory,
        earlier: &BTreeMap<Place, Listing>,
    ) -> AttemptResult<Self> {
        let mut damage = Self::default();
        for (place, named) in &inventory.files {
            if let Some(listing) = earlier.get(place).filter(|listing| by_size(listing, named).is_empty()) {
                damage.read_files(place, listing, inventory, BTreeMap::new()).await?;
                continue;
            }
            match Listing::of(table, place).await {
                Err(failure) if place.is_none() => return Err(failure),
                Err(failure) => {
                    let (uri, error) = (place.as_deref().unwrap_or_default(), failure.into_error(&table.location));
                    damage.unreachable.push(format!("{uri} cannot be listed: {error}"));
                }
                Ok(listing) => match is_out_of_reach(place, &listing, named) {
                    Some(why) => damage.unreachable.push(why),
                    None => damage.read_files(place, &listing, inventory, by_size(&listing, named)).await?,
                },
            }
        }
        Ok(damage)
    }

    /// Reads the small files and the ends of the large ones, apart from those that are known to be `wrong`.
    async fn read_files(
        &mut self,
        place: &Place,
        listing: &Listing,
        inventory: &Inventory,
        mut wrong: BTreeMap<String, String>,
    ) -> AttemptResult<()> {
        let (store, named) = (&listing.store, &inventory.files[place]);
        // An old manifest does not list an index's files, so those count as their directory.
        let key_of = |path: &String| match named.get_key_value(path) {
            Some((path, file)) => Some(path).filter(|_| file.kind != Kind::Blob),
            None => {
                named.get_key_value(&entry_of(path)).map(|(path, _)| path).filter(|path| path.starts_with("_indices/"))
            }
        };
        let is_large =
            |path: &String| should_have_footer(path) && key_of(path).is_some_and(|key| !wrong.contains_key(key));
        let large =
            listing.files.iter().filter(|(path, _)| is_large(path)).map(|(path, file)| (path.clone(), file.size));
        let torn = store.without_footer(&large.collect::<Vec<_>>()).await?;
        wrong.extend(torn.iter().filter_map(key_of).map(|key| (key.clone(), OVERWRITTEN.to_owned())));

        let mut checks = Vec::new();
        for (path, file) in named.iter().filter(|(path, _)| !wrong.contains_key(*path)) {
            if matches!(file.kind, Kind::Deletions | Kind::Transaction) {
                checks.push(async move {
                    let is_whole = match file.fragments.first() {
                        Some(at) => {
                            Box::pin(deletions::read(store, &inventory.fragments[*at].fragment)).await?.is_some()
                        }
                        None => store.get(path).await?.is_some_and(|content| transaction_in(&content).is_some()),
                    };
                    AttemptResult::Ok((!is_whole).then(|| (path.clone(), OVERWRITTEN.to_owned())))
                });
            }
        }
        let torn: Vec<_> = stream::iter(checks).buffer_unordered(READS_AT_ONCE).try_collect().await?;
        wrong.extend(torn.into_iter().flatten());

        let uri = store.location.place();
        self.files.extend(
            wrong.into_iter().map(|(path, what)| ((place.clone(), path.clone()), format!("{uri}/{path} {what}"))),
        );
        Ok(())
    }
}
