//! Decides whether a table owns its cold files.
//!
//! The id in the table's config does not prove ownership, because a copied, renamed or restored table has the same
//! config. So the tier also records the owner's location and versions.

use std::collections::HashMap;

use lance_table::format::Manifest;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::prefix_records::all_prefixes;
use crate::failure::{AttemptResult, Failure};
use crate::layout::cold::{ColdName, MoveId, OWNER, RESTORED, SeenVersion, is_cold, short_hash};
use crate::layout::cold::{former_location, is_cold_base, own_prefixes};
use crate::notices::{Remains, Warning};
use crate::storage::bucket;
use crate::storage::table_store::TableStore;
use crate::versions::loaded::LoadedVersion;

/// A cold prefix and all the files in it.
pub(crate) struct PrefixListing {
    pub(crate) prefix: TableStore,
    pub(crate) files: Vec<ObjectMeta>,
}

impl PrefixListing {
    pub(crate) async fn of(table: &TableStore, prefix: &str) -> AttemptResult<Self> {
        let prefix = table.open_cold(prefix).await?;
        let files = prefix.list(None).await.map_err(|failure| prefix.name_in_error(failure))?;
        Ok(Self { prefix, files })
    }

    /// Each file, with its path within the prefix.
    pub(crate) fn paths_and_files(&self) -> impl Iterator<Item = (&str, &ObjectMeta)> {
        self.files.iter().map(|file| (self.prefix.relative(&file.location), file))
    }

    pub(crate) fn data(&self) -> impl Iterator<Item = (ColdName, &ObjectMeta)> {
        self.paths_and_files().filter_map(|(path, file)| Some((ColdName::in_prefix(path)?, file)))
    }

    /// The size of each data file together with its sidecars.
    pub(crate) fn sizes(&self) -> HashMap<String, u64> {
        let mut sizes = HashMap::new();
        for (name, file) in self.data() {
            *sizes.entry(name.file).or_default() += file.size;
        }
        sizes
    }

    pub(crate) fn markers(&self) -> impl Iterator<Item = (MoveId, SeenVersion, &ObjectMeta)> {
        self.paths_and_files()
            .filter_map(|(path, file)| SeenVersion::parse_marker(path).map(|(move_id, seen)| (move_id, seen, file)))
    }

    pub(crate) fn owner_marks(&self) -> impl Iterator<Item = &ObjectMeta> {
        self.paths_and_files().filter(|(path, _)| path.starts_with(OWNER)).map(|(_, file)| file)
    }

    /// Marks `table` as an owner of the prefix. Returns false if the mark was already there.
    pub(crate) async fn claim(&self, table: &TableStore) -> lance::Result<bool> {
        let place = table.location.place();
        let mark = format!("{OWNER}{}", short_hash(&place));
        let is_new = !self.owner_marks().any(|file| self.prefix.relative(&file.location) == mark);
        if is_new {
            self.prefix.put(&mark, place.into()).await?;
        }
        Ok(is_new)
    }

    /// The owner marks of tables other than `table`, each with that table's location.
    pub(crate) async fn other_owners(&self, table: &TableStore) -> lance::Result<Vec<(&ObjectMeta, String)>> {
        let (own, mut others) = (short_hash(&table.location.place()), Vec::new());
        for mark in self.owner_marks().filter(|mark| !mark.location.as_ref().ends_with(&own)) {
            let place = self.prefix.objects.get(&mark.location).await?.bytes().await?;
            others.push((mark, String::from_utf8_lossy(&place).into_owned()));
        }
        Ok(others)
    }

    pub(crate) fn is_marked_restored(&self) -> bool {
        self.paths_and_files().any(|(path, _)| path == RESTORED)
    }

    /// Whether the table was restored from a backup: the tier records a version that the table has never had.
    pub(crate) async fn shows_a_restore(&self, table: &TableStore, latest: &LoadedVersion) -> AttemptResult<bool> {
        match self.markers().map(|(_, seen, _)| seen).max() {
            _ if self.is_marked_restored() => Ok(true),
            Some(seen) => Ok(!has_had_version(table, latest, seen).await?),
            None => Ok(false),
        }
    }
}

/// The listings of the prefixes that a table has or has had, and the failures for those that could not be listed.
pub(crate) struct OwnListings {
    pub(crate) listings: Vec<PrefixListing>,
    /// Each failure, with whether the current version has files in that prefix.
    pub(crate) unreachable: Vec<(Failure, bool)>,
}

impl OwnListings {
    pub(crate) async fn of(table: &TableStore, manifest: &Manifest, ref_files: &[ObjectMeta]) -> AttemptResult<Self> {
        let mut own = Self { listings: Vec::new(), unreachable: Vec::new() };
        for prefix in &all_prefixes(table, manifest, ref_files).await? {
            let files = manifest.fragments.iter().flat_map(|fragment| &fragment.files).filter(|file| is_cold(file));
            let in_use =
                files.filter_map(|file| manifest.base_paths.get(&file.base_id?)).any(|base| base.path == *prefix);
            let list = async {
                let prefix = table.open_cold(prefix).await?;
                match prefix.list(None).await {
                    Ok(files) => Ok(Some(PrefixListing { prefix, files })),
                    // Lance cannot remove a base, so the manifest still names a tier that was emptied and then deleted.
                    Err(Failure::Lance(error)) if !in_use && bucket::is_missing(&error) => Ok(None),
                    Err(failure) => Err(prefix.name_in_error(failure)),
                }
            };
            match list.await {
                Ok(listing) => own.listings.extend(listing),
                Err(failure) => own.unreachable.push((failure, in_use)),
            }
        }
        Ok(own)
    }

    /// Returns the listings. Fails if a prefix that the current version uses could not be listed.
    pub(crate) fn in_use(self) -> AttemptResult<Vec<PrefixListing>> {
        self.unreachable.into_iter().find(|(_, in_use)| *in_use).map_or(Ok(self.listings), |(failure, _)| Err(failure))
    }
}

/// The locations, other than the table's own, that its config or its tiers record as the owner of the cold files.
pub(crate) async fn other_owner_locations(
    table: &TableStore,
    latest: &LoadedVersion,
    listings: &[PrefixListing],
) -> AttemptResult<Vec<String>> {
    let mut places = Vec::from_iter(former_location(latest.dataset.manifest(), &table.location).map(str::to_owned));
    for listing in listings {
        places.extend(listing.other_owners(table).await?.into_iter().map(|(_, place)| place));
    }
    Ok(places)
}

/// Whether the table has had the version `seen`. It returns true unless the history contradicts that, and the
/// history cannot once every version up to that one has been cleaned up.
pub(crate) async fn has_had_version(
    table: &TableStore,
    latest: &LoadedVersion,
    seen: SeenVersion,
) -> AttemptResult<bool> {
    // The versions are listed after the tier, so they include every version that a listed marker records.
    let history = table.history().await?;
    if history.newest().number < seen.version {
        return Ok(false);
    }
    let Some(nearest) = history.versions().iter().rfind(|version| version.number <= seen.version) else {
        return Ok(true);
    };
    let found = match latest.dataset.checkout_version(nearest.number).await.map_err(Failure::from) {
        Err(failure) if failure.is_missing() => return Ok(true),
        found => SeenVersion::of(found?.manifest()),
    };
    Ok(found == seen || found.version < seen.version && found.nanos <= seen.nanos)
}

/// The reasons why lake may never be able to delete some of the table's cold files.
pub(crate) async fn undeletable_files(table: &TableStore, latest: &LoadedVersion) -> AttemptResult<Vec<Remains>> {
    let manifest = latest.dataset.manifest();
    let OwnListings { listings, unreachable } = OwnListings::of(table, manifest, &table.list_refs().await?).await?;
    let unreadable = |(failure, _): (Failure, bool)| Warning::ColdTierUnreadable {
        cause: failure.into_error(&table.location).to_string(),
    };
    let problem = ownership_problem(table, latest, &listings).await?;
    let mut remains: Vec<_> = unreachable.into_iter().map(unreadable).chain(problem).map(Remains::ColdTier).collect();
    let own = own_prefixes(manifest);
    let inherited = manifest.base_paths.values().filter(|base| is_cold_base(base) && !own.contains(base.path.as_str()));
    remains.extend(inherited.map(|base| Remains::InheritedColdPrefix { prefix: base.path.clone() }));
    Ok(remains)
}

/// Why lake must neither add to these prefixes nor delete from them, if there is such a reason.
pub(crate) async fn ownership_problem(
    table: &TableStore,
    latest: &LoadedVersion,
    listings: &[PrefixListing],
) -> AttemptResult<Option<Warning>> {
    if let Some(from) = other_owner_locations(table, latest, listings).await?.into_iter().next() {
        return Ok(Some(Warning::RenamedOrCopied { from }));
    }
    for listing in listings {
        if listing.shows_a_restore(table, latest).await? {
            return Ok(Some(Warning::RestoredFromBackup));
        }
    }
    Ok(None)
}
