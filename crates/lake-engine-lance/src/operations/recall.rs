//! Copies a table's cold data files back to its own directory.

use std::collections::BTreeSet;

use lake_engine::{Provenance, Work};
use lance_table::format::Fragment;

use crate::cold::ownership::{ID_KEY, OwnListings, PLACE_KEY, other_places};
use crate::cold::state::fixed_blobs;
use crate::cold::transfer::Home;
use crate::cold::{is_cold, is_cold_base};
use crate::failure::Attempt;
use crate::table::LanceTable;
use crate::versions::loaded::{Head, set_config};

/// The most bytes that a recall copies for one commit. This bounds the work that is lost if lake is killed.
const RECALL_BYTES: u64 = 4 << 30;

impl LanceTable {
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
        for base in bases.into_iter().filter_map(|id| manifest.base_paths.get(&id?)).filter(|base| is_cold_base(base)) {
            homes.push(Home { base: Some(base.id), root: self.root.elsewhere(&base.path).await? });
        }
        if homes.is_empty() {
            return Ok(None);
        }
        let hot = Home { base: None, root: self.root.clone() };
        Box::pin(self.transfer(&head, &fragments, &homes, hot, provenance)).await.map(Some)
    }

    async fn finish_recall(&self, head: &Head, provenance: &Provenance) -> Attempt<()> {
        if let Some(prefix) = fixed_blobs(head).await? {
            return Err(self.refusal(format!(
                "another program's compaction left rows that refer to managed blobs in {prefix}. Those blobs stay \
                 there until the rows expire or are written again"
            )));
        }
        // A copied table drops the id that it inherited. It gets an id of its own with its next move.
        let listings = OwnListings::of(&self.root, head.dataset.manifest()).await.listings;
        if !other_places(&self.root, head, &listings).await?.is_empty() {
            Box::pin(head.commit(set_config([(ID_KEY, None), (PLACE_KEY, None)]), Vec::new(), provenance)).await?;
        }
        Ok(())
    }
}
