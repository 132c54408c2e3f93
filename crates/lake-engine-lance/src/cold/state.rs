//! Reads the state of a table's cold tiers for its facts. A tier that cannot be reached causes a warning, not an error.

use std::collections::{BTreeSet, HashMap, HashSet};

use lake_engine::Location;
use lance_table::format::DataFile;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::blobs;
use super::ownership::{OwnListings, PrefixListing, ownership_problem};
use super::prefix_records::has_any;
use crate::failure::{AttemptResult, Failure};
use crate::layout::cold::by_prefix;
use crate::layout::cold::{has_cold_base, id_of, is_cold_base, own_prefixes};
use crate::layout::cold::{is_cold, table_folder};
use crate::notices::Warning;
use crate::storage::table_store::TableStore;
use crate::versions::loaded::LoadedVersion;
use crate::versions::refs::Ref;

/// The part of a [`ColdState`] that can be cached until the table changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ColdSummary {
    /// Whether the table has prefixes from which lake may delete unreferenced files.
    pub(crate) may_delete: bool,
    /// Whether those prefixes hold files of a move that is not known to have finished.
    pub(crate) has_unfinished_moves: bool,
    /// How many versions the next move must commit first, to give the table an id and a base.
    pub(crate) setup_commits: u64,
    pub(crate) may_move: bool,
    pub(crate) stored_bytes: u64,
    /// Whether blobs, tags or branches still need a tier, even if all data files of the current version are hot.
    pub(crate) is_still_needed: bool,
    /// For each prefix that has data of the current version, the prefix's URI and the path of one such file.
    pub(crate) samples: Vec<(String, String)>,
}

#[derive(Debug, Default)]
pub(crate) struct ColdState {
    pub(crate) summary: ColdSummary,
    /// The size of each cold data file together with its sidecars.
    pub(crate) sizes: HashMap<String, u64>,
    pub(crate) warnings: Vec<Warning>,
    /// Whether the state must not be reused from the cache, such as when a tier could not be read.
    pub(crate) partial: bool,
    /// Why the current version cannot be read, if a cold file of it cannot be found.
    pub(crate) missing: Option<String>,
}

impl ColdState {
    /// `tier` is the tier that the next move would use.
    pub(crate) async fn of(
        table: &TableStore,
        latest: &LoadedVersion,
        (refs, ref_files): (&[Ref], &[ObjectMeta]),
        tier: Option<&Location>,
    ) -> AttemptResult<Self> {
        let (manifest, mut state) = (latest.dataset.manifest(), Self::default());
        let OwnListings { listings, unreachable } = OwnListings::of(table, manifest, ref_files).await?;
        let has_prefixes = has_any(table, ref_files) || !own_prefixes(manifest).is_empty();
        for (failure, _) in unreachable {
            state.warn_if_unreachable::<()>(table, Err(failure));
        }
        for listing in &listings {
            let finished: HashSet<_> = listing.markers().map(|(move_id, ..)| move_id).collect();
            state.summary.has_unfinished_moves |= listing.data().any(|(name, _)| !finished.contains(&name.move_id));
            state.summary.has_unfinished_moves |= manifest.has_managed_blobs() && !listing.files.is_empty();
            state.summary.stored_bytes += listing.files.iter().map(|file| file.size).sum::<u64>();
            state.sizes.extend(listing.sizes());
        }
        for (prefix, files) in by_prefix(manifest) {
            let path = |file: &DataFile| format!("data/{}", file.path);
            state.summary.samples.extend(files.first().map(|(file, _)| (prefix.to_owned(), path(file))));
            let lost = files.iter().find(|(_, name)| !state.sizes.contains_key(&name.file));
            if let Some((file, _)) = lost.filter(|_| own_prefixes(manifest).contains(prefix)) {
                let cause = format!("{prefix}/{} is missing or out of reach; is its disk mounted?", path(file));
                (state.partial, state.missing) = (true, Some(Warning::ColdTierUnreadable { cause }.to_string()));
            }
        }
        let problem = ownership_problem(table, latest, &listings).await?;
        state.summary.may_delete = problem.is_none() && has_prefixes;
        let stranded = state.warn_if_unreachable(table, prefix_with_stranded_blobs(latest).await).flatten();
        let pinned = pinned_in_a_tier(latest, refs).await?;
        state.summary.is_still_needed = stranded.is_some() || pinned.is_some();
        state.warnings.extend(pinned);

        if let Some(tier) = tier {
            let immovable = blobs::immovable_column(&latest.dataset);
            state.summary.may_move = problem.is_none() && immovable.is_none() && state.missing.is_none();
            state.warnings.extend(immovable.map(|column| Warning::LegacyBlobColumn { column: column.to_owned() }));
            let (table_folder, id) = (table_folder(tier, &table.location), id_of(manifest));
            let has_base =
                |id: &str| manifest.base_paths.values().any(|base| base.path == format!("{table_folder}/{id}"));
            state.summary.setup_commits = id.map_or(2, |id| (!has_base(id)).into());
            if let Some(listing) = state.warn_if_unreachable(table, PrefixListing::of(table, &table_folder).await) {
                let ids = listing.paths_and_files().filter_map(|(path, _)| Some(path.split_once('/')?.0));
                let others =
                    ids.filter(|found| Some(*found) != id || !has_base(found)).collect::<BTreeSet<_>>().into_iter();
                let mut abandoned: Vec<_> = others.map(|id| format!("{table_folder}/{id}")).collect();
                abandoned.retain(|prefix| listings.iter().all(|own| own.prefix.location.as_str() != prefix));
                // They block an erasure, which must notice when the operator has deleted them.
                state.partial |= !abandoned.is_empty();
                state.warnings.extend(abandoned.into_iter().map(|prefix| Warning::AbandonedColdFiles { prefix }));
            }
        }
        state.warnings.extend(problem);
        Ok(state)
    }

    fn warn_if_unreachable<T>(&mut self, table: &TableStore, result: AttemptResult<T>) -> Option<T> {
        let error = match result {
            Ok(found) => return Some(found),
            Err(failure) => failure.into_error(&table.location),
        };
        if !std::mem::replace(&mut self.partial, true) {
            self.warnings.push(Warning::ColdTierUnreadable { cause: error.to_string() });
        }
        None
    }
}

/// Warns of the tags and branches that still read from a tier after the current version has stopped doing so. A recall
/// cannot change an old version.
async fn pinned_in_a_tier(latest: &LoadedVersion, refs: &[Ref]) -> AttemptResult<Option<Warning>> {
    let has_cold =
        |version: &lance::Dataset| version.iter_fragments().flat_map(|fragment| &fragment.files).any(is_cold);
    if !has_cold_base(latest.dataset.manifest()) || has_cold(&latest.dataset) {
        return Ok(None);
    }
    let mut names = Vec::new();
    for found in refs {
        match latest.dataset.checkout_version(found.version).await.map_err(Failure::from) {
            Err(failure) if failure.is_missing() => {}
            version => names.extend(has_cold(&version?).then(|| found.name.clone())),
        }
    }
    Ok((!names.is_empty()).then_some(Warning::ColdTierPinned { refs: names }))
}

/// The URI of a cold prefix in which hot fragments still have managed blobs, if there is one.
pub(crate) async fn prefix_with_stranded_blobs(latest: &LoadedVersion) -> AttemptResult<Option<String>> {
    let bases = &latest.dataset.manifest().base_paths;
    if !has_cold_base(latest.dataset.manifest()) {
        return Ok(None);
    }
    for fragment in
        latest.dataset.get_fragments().iter().filter(|fragment| !fragment.metadata().files.iter().any(is_cold))
    {
        let blobs = blobs::of_fragment(fragment).await?;
        if let Some(base) = blobs.iter().filter_map(|blob| bases.get(&blob.base?)).find(|base| is_cold_base(base)) {
            return Ok(Some(base.path.clone()));
        }
    }
    Ok(None)
}
