//! Reads the state of a table's cold tiers for its facts. A tier that cannot be reached causes a warning, not an error.

use std::collections::{BTreeSet, HashMap, HashSet};

use lake_engine::Location;
use serde::{Deserialize, Serialize};

use super::blobs;
use super::layout::{is_cold, shelf};
use super::ownership::{Listing, OwnListings, doubt, has_cold_base, id_of, is_cold_base, own_prefixes};
use crate::failure::{Attempt, Failure};
use crate::notices::Warning;
use crate::storage::table_store::Root;
use crate::versions::loaded::Head;
use crate::versions::refs::Ref;

/// The part of a [`Survey`] that can be cached until the table changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// Whether the table has prefixes from which lake may delete unreferenced files.
    pub(crate) collects: bool,
    /// Whether those prefixes hold files of a move that is not known to have finished.
    pub(crate) unsettled: bool,
    /// How many versions the next move must commit first, to give the table an id and a base.
    pub(crate) set_up: u64,
    pub(crate) may_move: bool,
    pub(crate) stored_bytes: u64,
    /// Whether blobs, tags or branches still need a tier, even if all data files of the current version are hot.
    pub(crate) is_still_needed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub(crate) summary: Summary,
    /// The size of each cold data file together with its sidecars.
    pub(crate) sizes: HashMap<String, u64>,
    pub(crate) warnings: Vec<Warning>,
    /// Whether a tier could not be read. The state is then incomplete, and must not be reused from the cache.
    pub(crate) partial: bool,
}

impl Survey {
    /// `tier` is the tier that the next move would use.
    pub(crate) async fn of(table: &Root, head: &Head, refs: &[Ref], tier: Option<&Location>) -> Attempt<Self> {
        let (manifest, mut survey) = (head.dataset.manifest(), Self::default());
        let OwnListings { listings, unreachable } = OwnListings::of(table, manifest).await;
        for (failure, _) in unreachable {
            survey.unless_unreachable::<()>(table, Err(failure));
        }
        for listing in &listings {
            let over: HashSet<_> = listing.markers().map(|(by, ..)| by).collect();
            survey.summary.unsettled |= listing.data().any(|(name, _)| !over.contains(&name.by));
            survey.summary.unsettled |= manifest.has_managed_blobs() && !listing.files.is_empty();
            survey.summary.stored_bytes += listing.files.iter().map(|file| file.size).sum::<u64>();
            survey.sizes.extend(listing.sizes());
        }
        let doubt = doubt(table, head, &listings).await?;
        survey.summary.collects = doubt.is_none() && !own_prefixes(manifest).is_empty();
        let fixed = survey.unless_unreachable(table, fixed_blobs(head).await).flatten();
        let pinned = pinned_in_a_tier(head, refs).await?;
        survey.summary.is_still_needed = fixed.is_some() || pinned.is_some();
        survey.warnings.extend(pinned);

        if let Some(tier) = tier {
            let immovable = blobs::immovable_column(&head.dataset);
            survey.summary.may_move = doubt.is_none() && immovable.is_none();
            survey.warnings.extend(immovable.map(|column| Warning::LegacyBlobColumn { column: column.to_owned() }));
            let (shelf, id) = (shelf(tier, &table.location), id_of(manifest));
            let has_base = |id: &str| manifest.base_paths.values().any(|base| base.path == format!("{shelf}/{id}"));
            survey.summary.set_up = id.map_or(2, |id| (!has_base(id)).into());
            if let Some(listing) = survey.unless_unreachable(table, Listing::of(table, &shelf).await) {
                let ids = listing.entries().filter_map(|(path, _)| Some(path.split_once('/')?.0));
                let abandoned: BTreeSet<_> = ids.filter(|found| Some(*found) != id || !has_base(found)).collect();
                let warning = |id| Warning::AbandonedColdFiles { prefix: format!("{shelf}/{id}") };
                survey.warnings.extend(abandoned.into_iter().map(warning));
            }
        }
        survey.warnings.extend(doubt);
        Ok(survey)
    }

    fn unless_unreachable<T>(&mut self, table: &Root, result: Attempt<T>) -> Option<T> {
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
async fn pinned_in_a_tier(head: &Head, refs: &[Ref]) -> Attempt<Option<Warning>> {
    let has_cold =
        |version: &lance::Dataset| version.iter_fragments().flat_map(|fragment| &fragment.files).any(is_cold);
    if !has_cold_base(head.dataset.manifest()) || has_cold(&head.dataset) {
        return Ok(None);
    }
    let mut names = Vec::new();
    for found in refs {
        match head.dataset.checkout_version(found.version).await.map_err(Failure::from) {
            Err(failure) if failure.is_missing() => {}
            version => names.extend(has_cold(&version?).then(|| found.name.clone())),
        }
    }
    Ok((!names.is_empty()).then_some(Warning::ColdTierPinned { refs: names }))
}

/// The URI of a cold prefix in which hot fragments still have managed blobs, if there is one.
pub(crate) async fn fixed_blobs(head: &Head) -> Attempt<Option<String>> {
    let bases = &head.dataset.manifest().base_paths;
    if !has_cold_base(head.dataset.manifest()) {
        return Ok(None);
    }
    for fragment in
        head.dataset.get_fragments().iter().filter(|fragment| !fragment.metadata().files.iter().any(is_cold))
    {
        let blobs = blobs::of_fragment(fragment).await?;
        if let Some(base) = blobs.iter().filter_map(|blob| bases.get(&blob.base?)).find(|base| is_cold_base(base)) {
            return Ok(Some(base.path.clone()));
        }
    }
    Ok(None)
}
