//! Copies a table's cold data files back to its own directory.

use std::collections::BTreeSet;

use lake_engine::{Provenance, Work};
use lance_table::format::Fragment;

use crate::cold::ownership::{OwnListings, other_owner_locations};
use crate::cold::prefix_records;
use crate::cold::state::prefix_with_stranded_blobs;
use crate::failure::AttemptResult;
use crate::layout::cold::{ID_KEY, LOCATION_KEY};
use crate::layout::cold::{is_cold, is_cold_base};
use crate::operations::transfer::DataLocation;
use crate::table::LanceTable;
use crate::versions::loaded::{LoadedVersion, set_config};

/// The most bytes that a recall copies for one commit. This bounds the work that is lost if lake is killed.
const RECALL_BYTES: u64 = 4 << 30;

impl LanceTable {
    /// Recalls one batch of fragments. Returns `None` once there is nothing left to recall.
    pub(crate) async fn try_recall(&mut self, provenance: &Provenance) -> AttemptResult<Option<Work>> {
        let latest = self.load_for_commit().await?;
        let (manifest, files) = (latest.dataset.manifest(), self.recent_files(&latest).await?);
        let mut room = RECALL_BYTES;
        let cold = latest.dataset.iter_fragments().filter(|fragment| fragment.files.iter().any(is_cold));
        let fits = |fragment: &&Fragment| {
            let left = room.saturating_sub(files.fragment_bytes(fragment));
            std::mem::replace(&mut room, left) > 0
        };
        let fragments: Vec<_> = cold.take_while(fits).cloned().collect();
        if fragments.is_empty() {
            return self.finish_recall(&latest, provenance).await.map(|()| None);
        }
        let bases: BTreeSet<_> = fragments
            .iter()
            .flat_map(|fragment| &fragment.files)
            .filter(|file| is_cold(file))
            .map(|file| file.base_id)
            .collect();
        let mut locations = Vec::new();
        for base in bases.into_iter().filter_map(|id| manifest.base_paths.get(&id?)).filter(|base| is_cold_base(base)) {
            locations.push(DataLocation { base: Some(base.id), store: self.store.open_other(&base.path).await? });
        }
        if locations.is_empty() {
            return Ok(None);
        }
        let hot = DataLocation { base: None, store: self.store.clone() };
        let work = Box::pin(self.transfer(&latest, &fragments, &locations, hot, provenance)).await?;
        if work.parts_moved == 0 && work.bytes_awaiting_room > 0 {
            return Err(self.lacks_room(work.bytes_awaiting_room));
        }
        Ok(Some(work))
    }

    async fn finish_recall(&self, latest: &LoadedVersion, provenance: &Provenance) -> AttemptResult<()> {
        if let Some(prefix) = prefix_with_stranded_blobs(latest).await? {
            return Err(self.refusal(format!(
                "another program's compaction left rows that refer to managed blobs in {prefix}. Those blobs stay \
                 there until the rows expire or are written again"
            )));
        }
        // A copied table drops the id that it inherited. It gets an id of its own with its next move.
        let listings = OwnListings::of(&self.store, latest.dataset.manifest(), &[]).await?.listings;
        if !other_owner_locations(&self.store, latest, &listings).await?.is_empty() {
            prefix_records::remove(&self.store, latest.dataset.manifest(), &self.store.list_refs().await?).await?;
            Box::pin(latest.commit(set_config([(ID_KEY, None), (LOCATION_KEY, None)]), Vec::new(), provenance)).await?;
        }
        Ok(())
    }
}
