//! Makes a table that was renamed or restored the owner of its cold files again.

use lake_engine::{Error, Provenance};

use crate::cold::ownership::{OwnListings, has_had_version, other_owner_locations, ownership_problem};
use crate::failure::{AttemptResult, Failure};
use crate::layout::cold::RESTORED;
use crate::layout::cold::{LOCATION_KEY, id_of};
use crate::table::LanceTable;
use crate::versions::loaded::{LoadedVersion, set_config};

impl LanceTable {
    /// Returns false if the table already owns its cold files. It refuses a copy whose original still exists.
    pub(crate) async fn try_adopt(&mut self, provenance: &Provenance) -> AttemptResult<bool> {
        let latest = self.load_for_commit().await?;
        let listings =
            OwnListings::of(&self.store, latest.dataset.manifest(), &self.store.list_refs().await?).await?.in_use()?;
        if ownership_problem(&self.store, &latest, &listings).await?.is_none() {
            return Ok(false);
        }
        for was in other_owner_locations(&self.store, &latest, &listings).await? {
            if self.is_still_at(&was, &latest).await? {
                return Err(self.refusal(format!(
                    "it is a copy, and the table at {was} still uses the same cold files. Run `lake dataset recall` \
                     instead"
                )));
            }
        }
        for listing in listings.iter().filter(|listing| !listing.files.is_empty()) {
            listing.claim(&self.store).await?;
            let mut outdated: Vec<_> =
                listing.other_owners(&self.store).await?.into_iter().map(|(mark, _)| mark.location.clone()).collect();
            for (_, seen, marker) in listing.markers() {
                // Without the marker, the move's files count as never committed. They are kept until they are seven
                // days old.
                if listing.is_marked_restored() || !has_had_version(&self.store, &latest, seen).await? {
                    outdated.push(marker.location.clone());
                }
            }
            listing.prefix.delete_all(outdated).await?;
            listing.prefix.delete_all(vec![listing.prefix.path_of(RESTORED)?]).await?;
        }
        let place = self.store.location.place();
        // Commit even if the location is unchanged, because only a new version invalidates the cached ownership
        // warning.
        Box::pin(latest.commit(set_config([(LOCATION_KEY, Some(&place))]), Vec::new(), provenance)).await?;
        Ok(true)
    }

    /// Whether another table with the same id is at `place`. A symbolic link to this table does not count as another
    /// table.
    async fn is_still_at(&self, place: &str, latest: &LoadedVersion) -> AttemptResult<bool> {
        let resolved = async |uri: &str| self.store.engine.locate(uri).await;
        let look = async {
            if resolved(place).await?.place() == resolved(self.store.location.as_str()).await?.place() {
                return Ok(false);
            }
            let there = self.store.open_other(place).await?;
            let other = Box::pin(LoadedVersion::load(&there, &there.history().await?)).await?;
            Ok(id_of(other.dataset.manifest()) == id_of(latest.dataset.manifest()))
        };
        match look.await {
            Err(Failure::Final(Error::NotFound { .. } | Error::NotATable { .. })) => Ok(false),
            found => found,
        }
    }
}
