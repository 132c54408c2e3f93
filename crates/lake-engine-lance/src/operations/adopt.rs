//! Makes a table that was renamed or restored the owner of its cold files again.

use lake_engine::{Error, Provenance};

use crate::cold::layout::RESTORED;
use crate::cold::ownership::{OwnListings, PLACE_KEY, doubt, has_had, id_of, other_places};
use crate::failure::{Attempt, Failure};
use crate::table::LanceTable;
use crate::versions::loaded::{Head, set_config};

impl LanceTable {
    /// Returns false if the table already owns its cold files. It refuses a copy whose original still exists.
    pub(crate) async fn try_adopt(&mut self, provenance: &Provenance) -> Attempt<bool> {
        let head = self.head_to_change().await?;
        let listings = OwnListings::of(&self.root, head.dataset.manifest()).await.in_use()?;
        if doubt(&self.root, &head, &listings).await?.is_none() {
            return Ok(false);
        }
        for was in other_places(&self.root, &head, &listings).await? {
            if self.is_still_at(&was, &head).await? {
                return Err(self.refusal(format!(
                    "it is a copy, and the table at {was} still uses the same cold files. Run `lake dataset recall` \
                     instead"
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
