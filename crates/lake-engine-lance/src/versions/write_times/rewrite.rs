//! Carries the times of rows through a compaction, which copies the live rows of its sources in their order.

use std::collections::BTreeSet;

use lance::dataset::transaction::RewriteGroup;
use lance_table::format::{Fragment, Manifest};
use roaring::RoaringBitmap;

use super::WriteTimes;
use super::commit::Commit;
use super::runs::{Runs, Sequence};
use crate::failure::AttemptResult;
use crate::storage::table_store::TableStore;
use crate::versions::state::{try_reading, view};

/// How many rows are compared to see that a rewrite has kept the order.
const SAMPLES: u64 = 32;

/// The offsets of each fragment's live rows.
async fn live_offsets(
    store: &TableStore,
    manifest: &Manifest,
    fragments: &[Fragment],
) -> lance::Result<Vec<RoaringBitmap>> {
    let all_of = |rows: usize| RoaringBitmap::from_iter(0..rows as u32);
    let whole = |fragment: &Fragment| fragment.physical_rows.filter(|_| fragment.deletion_file.is_none());
    if let Some(sizes) = fragments.iter().map(whole).collect::<Option<Vec<_>>>() {
        return Ok(sizes.into_iter().map(all_of).collect());
    }
    let mut offsets = Vec::new();
    for fragment in view(store, manifest, fragments).await?.get_fragments() {
        let deleted: RoaringBitmap =
            fragment.get_deletion_vector().await?.iter().flat_map(|rows| rows.iter()).collect();
        offsets.push(all_of(fragment.physical_rows().await?) - deleted);
    }
    Ok(offsets)
}

/// A program may commit any rows as a rewrite, such as the same ones sorted.
async fn keeps_the_order(store: &TableStore, manifest: &Manifest, group: &RewriteGroup) -> lance::Result<bool> {
    // The new fragments may get their ids only in the manifest.
    let numbered = |(id, fragment): (u64, &Fragment)| Fragment { id, ..fragment.clone() };
    let outputs: Vec<_> = (0..).zip(&group.new_fragments).map(numbered).collect();
    let last = outputs.iter().filter_map(Fragment::num_rows).sum::<usize>().saturating_sub(1) as u64;
    let rows = Vec::from_iter(BTreeSet::from_iter((0..=SAMPLES).map(|sample| last * sample / SAMPLES)));
    let plain = manifest.schema.fields.iter().filter(|field| !field.is_blob()).map(|field| field.id);
    let columns = manifest.schema.project_by_ids(&plain.collect::<Vec<_>>(), true);
    let before = view(store, manifest, &group.old_fragments).await?.take(&rows, columns.clone()).await?;
    let after = view(store, manifest, &outputs).await?.take(&rows, columns).await?;
    Ok(before.num_rows() == rows.len() && before.columns() == after.columns())
}

impl WriteTimes {
    /// If the rows cannot be followed, all take the latest time of any source.
    pub(super) async fn follow_rewrite(
        &mut self,
        store: &TableStore,
        commit: &Commit,
        group: &RewriteGroup,
    ) -> AttemptResult<()> {
        let RewriteGroup { old_fragments, new_fragments } = group;
        if new_fragments.iter().all(|fragment| self.of(fragment).is_some()) {
            return Ok(());
        }
        let unknown = Runs::all_at(commit.time);
        let sources: Vec<_> =
            old_fragments.iter().map(|fragment| self.of(fragment).unwrap_or(&unknown).clone()).collect();
        let latest = sources.iter().map(Runs::latest).max().unwrap_or(commit.time);
        let differ = sources.iter().any(|runs| runs.only_time() != Some(latest));
        // lake splits rows among several fragments only until the table has stored times.
        let may_be_split = commit.is_lakes() && new_fragments.len() > 1 && self.version == 0;
        if differ && !may_be_split && old_fragments.is_sorted_by_key(|fragment| fragment.id) {
            let Some((outline, _)) = commit.file.outline() else { return Ok(()) };
            let is_own_merge = commit.is_lakes() && new_fragments.len() == 1;
            let followed = try_reading(async {
                let is_in_order = is_own_merge || keeps_the_order(store, &outline.manifest, group).await?;
                Ok(Some(live_offsets(store, &outline.manifest, old_fragments).await?).filter(|_| is_in_order))
            });
            if let Ok(Some(offsets)) = followed.await? {
                let mut rows = Sequence::default();
                sources.iter().zip(&offsets).for_each(|(runs, offsets)| rows.push(runs, offsets));
                if self.note_copies(rows, new_fragments) {
                    return Ok(());
                }
            }
        }
        let was_known = old_fragments.iter().any(|fragment| self.of(fragment).is_some());
        let is_put_off = differ && was_known && !commit.is_lakes();
        new_fragments.iter().for_each(|fragment| self.learn(fragment, Runs::all_at(latest), is_put_off));
        Ok(())
    }
}
