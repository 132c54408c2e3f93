//! Decides whether a table owns its cold files.
//!
//! The id in the table's config does not prove ownership, because a copied, renamed or restored table has the same
//! config. So the tier also records the owner's location and versions.

use std::collections::{BTreeSet, HashMap};

use lake_engine::Location;
use lance_table::format::{BasePath, Manifest};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::layout::{ColdName, MoveId, OWNER, RESTORED, Witness, is_cold, short_hash};
use crate::failure::{Attempt, Failure};
use crate::notices::{Remains, Warning};
use crate::storage::bucket;
use crate::storage::table_store::Root;
use crate::versions::loaded::Head;

pub(crate) const ID_KEY: &str = "lake.cold.id";
pub(crate) const PLACE_KEY: &str = "lake.cold.location";
pub(crate) const BASE_NAME: &str = "lake-cold-";

pub(crate) fn is_cold_base(base: &BasePath) -> bool {
    base.name.as_ref().is_some_and(|name| name.starts_with(BASE_NAME))
}

pub(crate) fn has_cold_base(manifest: &Manifest) -> bool {
    manifest.base_paths.values().any(is_cold_base)
}

/// The id that a table gets with its first move. The id becomes part of a path, so any value that lake would not have
/// written is ignored.
pub(crate) fn id_of(manifest: &Manifest) -> Option<&str> {
    let is_id = |id: &&str| id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    manifest.config.get(ID_KEY).map(String::as_str).filter(is_id)
}

/// The prefixes that end in the table's id, in every tier that the table has used.
pub(crate) fn own_prefixes(manifest: &Manifest) -> BTreeSet<&str> {
    let cold = manifest.base_paths.values().filter(|base| is_cold_base(base)).map(|base| base.path.as_str());
    cold.filter(|path| id_of(manifest).is_some_and(|id| path.ends_with(id))).collect()
}

/// The location that the table had when it got its id, if that differs from its present location.
fn former_place<'a>(manifest: &'a Manifest, location: &Location) -> Option<&'a str> {
    id_of(manifest)?;
    Some(manifest.config.get(PLACE_KEY).map_or("an unknown place", String::as_str))
        .filter(|was| *was != location.place())
}

/// A cold prefix and all the files in it.
pub(crate) struct Listing {
    pub(crate) prefix: Root,
    pub(crate) files: Vec<ObjectMeta>,
}

impl Listing {
    pub(crate) async fn of(table: &Root, prefix: &str) -> Attempt<Self> {
        let prefix = table.elsewhere(prefix).await?;
        let files = prefix.list(None).await.map_err(|failure| prefix.blame(failure))?;
        Ok(Self { prefix, files })
    }

    /// Each file, with its path within the prefix.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&str, &ObjectMeta)> {
        self.files.iter().map(|file| (self.prefix.relative(&file.location), file))
    }

    pub(crate) fn data(&self) -> impl Iterator<Item = (ColdName, &ObjectMeta)> {
        self.entries().filter_map(|(path, file)| Some((ColdName::in_prefix(path)?, file)))
    }

    /// The size of each data file together with its sidecars.
    pub(crate) fn sizes(&self) -> HashMap<String, u64> {
        let mut sizes = HashMap::new();
        for (name, file) in self.data() {
            *sizes.entry(name.file).or_default() += file.size;
        }
        sizes
    }

    pub(crate) fn markers(&self) -> impl Iterator<Item = (MoveId, Witness, &ObjectMeta)> {
        self.entries().filter_map(|(path, file)| Witness::parse_marker(path).map(|(by, witness)| (by, witness, file)))
    }

    pub(crate) fn owner_marks(&self) -> impl Iterator<Item = &ObjectMeta> {
        self.entries().filter(|(path, _)| path.starts_with(OWNER)).map(|(_, file)| file)
    }

    /// Marks `table` as an owner of the prefix. Returns false if the mark was already there.
    pub(crate) async fn claim(&self, table: &Root) -> lance::Result<bool> {
        let place = table.location.place();
        let mark = self.prefix.path_of(&format!("{OWNER}{}", short_hash(&place)))?;
        let is_new = !self.owner_marks().any(|file| file.location == mark);
        if is_new {
            self.prefix.store.put(&mark, place.into()).await?;
        }
        Ok(is_new)
    }

    /// The owner marks of tables other than `table`, each with that table's location.
    pub(crate) async fn other_owners(&self, table: &Root) -> lance::Result<Vec<(&ObjectMeta, String)>> {
        let (own, mut others) = (short_hash(&table.location.place()), Vec::new());
        for mark in self.owner_marks().filter(|mark| !mark.location.as_ref().ends_with(&own)) {
            let place = self.prefix.store.get(&mark.location).await?.bytes().await?;
            others.push((mark, String::from_utf8_lossy(&place).into_owned()));
        }
        Ok(others)
    }

    pub(crate) fn is_marked_restored(&self) -> bool {
        self.entries().any(|(path, _)| path == RESTORED)
    }

    /// Whether the table was restored from a backup: the tier records a version that the table has never had.
    pub(crate) async fn shows_a_restore(&self, table: &Root, head: &Head) -> Attempt<bool> {
        match self.markers().map(|(_, witness, _)| witness).max() {
            _ if self.is_marked_restored() => Ok(true),
            Some(witness) => Ok(!has_had(table, head, witness).await?),
            None => Ok(false),
        }
    }
}

/// The listings of a table's own prefixes, and the failures for those that could not be listed.
pub(crate) struct OwnListings {
    pub(crate) listings: Vec<Listing>,
    /// Each failure, with whether the current version has files in that prefix.
    pub(crate) unreachable: Vec<(Failure, bool)>,
}

impl OwnListings {
    pub(crate) async fn of(table: &Root, manifest: &Manifest) -> Self {
        let mut own = Self { listings: Vec::new(), unreachable: Vec::new() };
        for prefix in own_prefixes(manifest) {
            let files = manifest.fragments.iter().flat_map(|fragment| &fragment.files).filter(|file| is_cold(file));
            let in_use =
                files.filter_map(|file| manifest.base_paths.get(&file.base_id?)).any(|base| base.path == prefix);
            let list = async {
                let prefix = table.elsewhere(prefix).await?;
                match prefix.list(None).await {
                    Ok(files) => Ok(Some(Listing { prefix, files })),
                    // Lance cannot remove a base, so the manifest still names a tier that was emptied and then deleted.
                    Err(Failure::Lance(error)) if !in_use && bucket::is_missing(&error) => Ok(None),
                    Err(failure) => Err(prefix.blame(failure)),
                }
            };
            match list.await {
                Ok(listing) => own.listings.extend(listing),
                Err(failure) => own.unreachable.push((failure, in_use)),
            }
        }
        own
    }

    /// Returns the listings. Fails if a prefix that the current version uses could not be listed.
    pub(crate) fn in_use(self) -> Attempt<Vec<Listing>> {
        self.unreachable.into_iter().find(|(_, in_use)| *in_use).map_or(Ok(self.listings), |(failure, _)| Err(failure))
    }
}

/// The locations, other than the table's own, that its config or its tiers record as the owner of the cold files.
pub(crate) async fn other_places(table: &Root, head: &Head, listings: &[Listing]) -> Attempt<Vec<String>> {
    let mut places = Vec::from_iter(former_place(head.dataset.manifest(), &table.location).map(str::to_owned));
    for listing in listings {
        places.extend(listing.other_owners(table).await?.into_iter().map(|(_, place)| place));
    }
    Ok(places)
}

/// Whether the table has had the version `witness`. It returns true unless the history contradicts that, and the
/// history cannot once every version up to that one has been cleaned up.
pub(crate) async fn has_had(table: &Root, head: &Head, witness: Witness) -> Attempt<bool> {
    // The versions are listed after the tier, so they include every version that a listed marker records.
    let history = table.history().await?;
    if history.newest().number < witness.version {
        return Ok(false);
    }
    let Some(nearest) = history.versions().iter().rfind(|version| version.number <= witness.version) else {
        return Ok(true);
    };
    let found = match head.dataset.checkout_version(nearest.number).await.map_err(Failure::from) {
        Err(failure) if failure.is_missing() => return Ok(true),
        found => Witness::of(found?.manifest()),
    };
    Ok(found == witness || found.version < witness.version && found.nanos <= witness.nanos)
}

/// The reasons why lake may never be able to delete some of the table's cold files.
pub(crate) async fn doubts(table: &Root, head: &Head) -> Attempt<Vec<Remains>> {
    let manifest = head.dataset.manifest();
    let OwnListings { listings, unreachable } = OwnListings::of(table, manifest).await;
    let unreadable = |(failure, _): (Failure, bool)| Warning::ColdTierUnreadable {
        cause: failure.into_error(&table.location).to_string(),
    };
    let problem = doubt(table, head, &listings).await?;
    let mut remains: Vec<_> = unreachable.into_iter().map(unreadable).chain(problem).map(Remains::ColdTier).collect();
    let own = own_prefixes(manifest);
    let inherited = manifest.base_paths.values().filter(|base| is_cold_base(base) && !own.contains(base.path.as_str()));
    remains.extend(inherited.map(|base| Remains::InheritedColdPrefix { prefix: base.path.clone() }));
    Ok(remains)
}

/// Why lake must neither add to these prefixes nor delete from them, if there is such a reason.
pub(crate) async fn doubt(table: &Root, head: &Head, listings: &[Listing]) -> Attempt<Option<Warning>> {
    if let Some(from) = other_places(table, head, listings).await?.into_iter().next() {
        return Ok(Some(Warning::RenamedOrCopied { from }));
    }
    for listing in listings {
        if listing.shows_a_restore(table, head).await? {
            return Ok(Some(Warning::RestoredFromBackup));
        }
    }
    Ok(None)
}
