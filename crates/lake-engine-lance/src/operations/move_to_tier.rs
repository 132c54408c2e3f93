//! Moves fragments' data files to a cold tier.

use std::collections::{BTreeSet, HashSet};

use lake_engine::{Error, Location, PartId, Provenance, Timestamp, Work};
use lance::dataset::transaction::Operation;
use lance_table::format::{BasePath, Fragment};
use uuid::Uuid;

use crate::cold::blobs;
use crate::cold::layout::{RESTORED, is_cold, shelf, short_hash};
use crate::cold::ownership::{BASE_NAME, ID_KEY, Listing, OwnListings, PLACE_KEY, doubt, has_had, id_of, other_places};
use crate::cold::transfer::Home;
use crate::failure::{Attempt, Failure};
use crate::operations::check_tier;
use crate::table::LanceTable;
use crate::versions::loaded::{Head, set_config};

/// The most bytes that a recall copies for one commit. This bounds the work that is lost if lake is killed.
const RECALL_BYTES: u64 = 4 << 30;

impl LanceTable {
    /// A table's first move commits the table's id, and its first move to each tier commits a base. The loop starts
    /// again after each of these commits.
    pub(crate) async fn try_move(
        &mut self,
        parts: &[PartId],
        tier: &Location,
        provenance: &Provenance,
    ) -> Attempt<Work> {
        let parts: HashSet<_> = parts.iter().map(|part| part.0).collect();
        let mut claimed = false;
        loop {
            let head = self.head_to_change().await?;
            let manifest = head.dataset.manifest();
            let is_due = |fragment: &&Fragment| {
                parts.contains(&fragment.id) && fragment.files.iter().any(|file| file.base_id.is_none())
            };
            let fragments: Vec<_> = head.dataset.iter_fragments().filter(is_due).cloned().collect();
            if fragments.is_empty() || blobs::immovable_column(&head.dataset).is_some() {
                return Ok(Work::default());
            }

            // The tier is checked first, so that nothing is committed for one that cannot be used. Tiers that the table
            // used earlier are not checked, and need not exist.
            check_tier::ensure_usable(&self.root, tier).await?;
            let shelf = shelf(tier, &self.root.location);
            let prefix = id_of(manifest).map(|id| format!("{shelf}/{id}"));
            let listing = Listing::of(&self.root, prefix.as_ref().unwrap_or(&shelf)).await?;
            if let Some(reason) = doubt(&self.root, &head, std::slice::from_ref(&listing)).await? {
                return Err(self.refusal(reason));
            }
            let base = manifest.base_paths.values().find(|base| Some(&base.path) == prefix.as_ref());
            let set_up = match (prefix, base) {
                // Listing the prefix again shows whether another table has claimed it at the same moment.
                (_, Some(_))
                    if !claimed
                        && listing.claim(&self.root).await.map_err(|error| listing.prefix.blame(error.into()))? =>
                {
                    claimed = true;
                    continue;
                }
                (_, Some(base)) => {
                    let (hot, cold) = (
                        Home { base: None, root: self.root.clone() },
                        Home { base: Some(base.id), root: listing.prefix },
                    );
                    return Box::pin(self.transfer(&head, &fragments, &[hot], cold, provenance)).await;
                }
                (Some(prefix), None) => {
                    let name = format!("{BASE_NAME}{}", short_hash(&prefix));
                    // Lance replaces the id 0 with an unused id. A deep clone needs the base to be laid out like a
                    // table's root.
                    Operation::UpdateBases { new_bases: vec![BasePath::new(0, prefix, Some(name), true)] }
                }
                (None, None) => {
                    let (id, place) = (Uuid::new_v4().simple().to_string(), self.root.location.place());
                    set_config([(ID_KEY, Some(&id)), (PLACE_KEY, Some(&place))])
                }
            };
            Box::pin(head.commit_tiering(set_up, Vec::new(), provenance, Timestamp::MAX_UTC)).await?;
        }
    }

    /// Recalls one batch of fragments. Returns `None` once there is nothing left to recall.
    pub(crate) async fn try_recall(&mut self, provenance: &Provenance) -> Attempt<Option<Work>> {
        let head = self.head_to_change().await?;
        let (manifest, files) = (head.dataset.manifest(), self.recent_files(&head).await?);
        let mut room = RECALL_BYTES;
        let cold = head.dataset.iter_fragments().filter(|fragment| fragment.files.iter().any(is_cold));
        let fits = |fragment: &&Fragment| {
            let left = room.saturating_sub(files.fragment_bytes(fragment));
            std::mem::replace(&mut room, left) > 0
        };
        let fragments: Vec<_> = cold.take_while(fits).cloned().collect();
        if fragments.is_empty() {
            return self.finish_recall(&head, provenance).await.map(|()| None);
        }
        let bases: BTreeSet<_> = fragments
            .iter()
            .flat_map(|fragment| &fragment.files)
            .filter(|file| is_cold(file))
            .map(|file| file.base_id)
            .collect();
        let mut homes = Vec::new();
        for base in bases
            .into_iter()
            .filter_map(|id| manifest.base_paths.get(&id?))
            .filter(|base| crate::cold::is_cold_base(base))
        {
            homes.push(Home { base: Some(base.id), root: self.root.elsewhere(&base.path).await? });
        }
        if homes.is_empty() {
            return Ok(None);
        }
        let hot = Home { base: None, root: self.root.clone() };
        Box::pin(self.transfer(&head, &fragments, &homes, hot, provenance)).await.map(Some)
    }

    async fn finish_recall(&self, head: &Head, provenance: &Provenance) -> Attempt<()> {
        if let Some(reason) = crate::cold::state::fixed_blobs(head).await? {
            return Err(self.refusal(reason));
        }
        // A copied table drops the id that it inherited. It gets an id of its own with its next move.
        let listings = OwnListings::of(&self.root, head.dataset.manifest()).await.listings;
        if !other_places(&self.root, head, &listings).await?.is_empty() {
            Box::pin(head.commit(set_config([(ID_KEY, None), (PLACE_KEY, None)]), Vec::new(), provenance)).await?;
        }
        Ok(())
    }

    pub(crate) async fn try_adopt(&mut self, provenance: &Provenance) -> Attempt<bool> {
        let head = self.head_to_change().await?;
        let listings = OwnListings::of(&self.root, head.dataset.manifest()).await.in_use()?;
        if doubt(&self.root, &head, &listings).await?.is_none() {
            return Ok(false);
        }
        for was in other_places(&self.root, &head, &listings).await? {
            if self.is_still_at(&was, &head).await? {
                return Err(self.refusal(format!(
                "it is a copy, and the table at {was} still uses the same cold files. Run `lake dataset recall` instead"
            )));
            }
        }
        for listing in listings.iter().filter(|listing| !listing.files.is_empty()) {
            listing.claim(&self.root).await?;
            let mut outdated: Vec<_> =
                listing.other_owners(&self.root).await?.into_iter().map(|(mark, _)| mark.location.clone()).collect();
            for (_, witness, marker) in listing.markers() {
                // Without the marker, the move's files count as never committed. They are kept until they are seven
                // days old.
                if listing.is_marked_restored() || !has_had(&self.root, &head, witness).await? {
                    outdated.push(marker.location.clone());
                }
            }
            listing.prefix.delete_all(outdated).await?;
            listing.prefix.delete_all(vec![listing.prefix.path_of(RESTORED)?]).await?;
        }
        let place = self.root.location.place();
        // Commit even if the location is unchanged, because only a new version invalidates the cached ownership
        // warning.
        Box::pin(head.commit(set_config([(PLACE_KEY, Some(&place))]), Vec::new(), provenance)).await?;
        Ok(true)
    }

    /// Whether another table with the same id is at `place`. A symbolic link to this table does not count as another
    /// table.
    async fn is_still_at(&self, place: &str, head: &Head) -> Attempt<bool> {
        let resolved = async |uri: &str| lake_engine::TableEngine::locate(&self.root.engine, uri).await;
        let look = async {
            if resolved(place).await?.place() == resolved(self.root.location.as_str()).await?.place() {
                return Ok(false);
            }
            let there = self.root.elsewhere(place).await?;
            let other = Box::pin(Head::load(&there, &there.history().await?)).await?;
            Ok(id_of(other.dataset.manifest()) == id_of(head.dataset.manifest()))
        };
        match look.await {
            Err(Failure::Final(Error::NotFound { .. } | Error::NotATable { .. })) => Ok(false),
            found => found,
        }
    }
}
