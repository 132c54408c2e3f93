//! Moves fragments' data files to a cold tier.

use std::collections::HashSet;

use lake_engine::{Location, PartId, Provenance, Timestamp, Work};
use lance::dataset::transaction::Operation;
use lance_table::format::{BasePath, Fragment};
use uuid::Uuid;

use super::check_tier;
use crate::cold::ownership::{PrefixListing, ownership_problem};
use crate::cold::{blobs, prefix_records};
use crate::failure::AttemptResult;
use crate::layout::cold::{BASE_NAME, ID_KEY, LOCATION_KEY, id_of};
use crate::layout::cold::{short_hash, table_folder};
use crate::operations::transfer::DataLocation;
use crate::table::LanceTable;
use crate::versions::loaded::set_config;

impl LanceTable {
    /// A table's first move commits the table's id, and its first move to each tier commits a base. The loop starts
    /// again after each of these commits.
    pub(crate) async fn try_move(
        &mut self,
        parts: &[PartId],
        tier: &Location,
        provenance: &Provenance,
    ) -> AttemptResult<Work> {
        let parts: HashSet<_> = parts.iter().map(|part| part.0).collect();
        let mut claimed = false;
        loop {
            let latest = self.load_for_commit().await?;
            let manifest = latest.dataset.manifest();
            let is_due = |fragment: &&Fragment| {
                parts.contains(&fragment.id) && fragment.files.iter().any(|file| file.base_id.is_none())
            };
            let fragments: Vec<_> = latest.dataset.iter_fragments().filter(is_due).cloned().collect();
            if fragments.is_empty() || blobs::immovable_column(&latest.dataset).is_some() {
                return Ok(Work::default());
            }

            let files = self.recent_files(&latest).await?;
            if self.clients().that_cannot_read_a_cold_tier().is_some() || self.options.pins_rows(&files) {
                return Ok(Work::default());
            }

            // The tier is checked first, so that nothing is committed for one that cannot be used. Tiers that the table
            // used earlier are not checked, and need not exist.
            check_tier::ensure_usable(&self.store, tier).await?;
            let table_folder = table_folder(tier, &self.store.location);
            let prefix = id_of(manifest).map(|id| format!("{table_folder}/{id}"));
            let listing = PrefixListing::of(&self.store, prefix.as_ref().unwrap_or(&table_folder)).await?;
            if let Some(problem) = ownership_problem(&self.store, &latest, std::slice::from_ref(&listing)).await? {
                return Err(self.refusal(problem.to_string()));
            }
            let base = manifest.base_paths.values().find(|base| Some(&base.path) == prefix.as_ref());
            let setup = match (prefix, base) {
                // Listing the prefix again shows whether another table has claimed it at the same moment.
                (_, Some(_))
                    if !claimed
                        && listing
                            .claim(&self.store)
                            .await
                            .map_err(|error| listing.prefix.name_in_error(error.into()))? =>
                {
                    claimed = true;
                    continue;
                }
                (_, Some(base)) => {
                    prefix_records::add_missing(&self.store, manifest, &self.store.list_refs().await?).await?;
                    let (hot, cold) = (
                        DataLocation { base: None, store: self.store.clone() },
                        DataLocation { base: Some(base.id), store: listing.prefix },
                    );
                    return Box::pin(self.transfer(&latest, &fragments, &[hot], cold, provenance)).await;
                }
                (Some(prefix), None) => {
                    let name = format!("{BASE_NAME}{}", short_hash(&prefix));
                    // Lance replaces the id 0 with an unused id. A deep clone needs the base to be laid out like a
                    // table's root.
                    Operation::UpdateBases { new_bases: vec![BasePath::new(0, prefix, Some(name), true)] }
                }
                (None, None) => {
                    let (id, place) = (Uuid::new_v4().simple().to_string(), self.store.location.place());
                    set_config([(ID_KEY, Some(&id)), (LOCATION_KEY, Some(&place))])
                }
            };
            Box::pin(latest.commit_tiering(setup, Vec::new(), provenance, Timestamp::MAX_UTC)).await?;
        }
    }
}
