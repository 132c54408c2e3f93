//! Rewrites fragments and indices so that the newest version has no trace of any deleted row. A cleanup then removes
//! the older versions, which still have traces.

mod rebuild_index;
mod vector_settings;

use std::collections::HashSet;

use lake_engine::{Group, Part, PartId, Provenance, Work};
use lance::Dataset;
use lance_table::format::Fragment;
use lance_table::format::overlay::TOMBSTONE_FIELD_ID;

use crate::failure::{Attempt, stale};
use crate::operations::compact::{COMPACTION_ROUNDS, Reach};
use crate::table::LanceTable;
use crate::versions::commit_log::{Commit, Kind};
use crate::versions::index_coverage::Coverage;
use crate::versions::loaded::{Head, stored_indices};
use crate::versions::scrub_mark::Mark;

/// About the most bytes that are rewritten for one commit.
const BATCH_BYTES: u64 = 1 << 30;

/// The fragments that store deleted rows, or columns that were dropped or replaced.
fn unclean(dataset: &Dataset) -> HashSet<u64> {
    let live: HashSet<_> = dataset.schema().fields_pre_order().map(|field| field.id).collect();
    // Other negative ids belong to Lance's system columns.
    let is_dead = |id: &i32| *id == TOMBSTONE_FIELD_ID || *id >= 0 && !live.contains(id);
    let is_unclean = |fragment: &&Fragment| {
        fragment.deletion_file.is_some()
            || !fragment.overlays.is_empty()
            || fragment.files.iter().any(|file| file.fields.iter().any(is_dead))
    };
    dataset.iter_fragments().filter(is_unclean).map(|fragment| fragment.id).collect()
}

fn leaves_no_trace(commit: &Commit, indices_from: u64) -> bool {
    commit.kind == Kind::Keeps && commit.indexed_version.is_none_or(|version| version >= indices_from)
}

impl LanceTable {
    /// Adds to `total` after each commit, because a retry does not repeat the work that this attempt has committed.
    pub(crate) async fn try_scrub(&mut self, provenance: &Provenance, total: &mut Work) -> Attempt<()> {
        let head = self.head_to_change().await?;
        self.refuse_if_held(&head).await?;
        if self.is_scrubbed(&head).await? {
            return Ok(());
        }
        let coverage = Coverage::of(&head.dataset).await?;
        if let Some(name) = coverage.opaque.first() {
            return Err(self.refusal(format!(
                "this version of lake cannot rebuild the index `{name}`; drop the index, or rebuild it yourself"
            )));
        }
        if let Some(segment) = coverage.stored.iter().find(|segment| segment.base_id.is_some()) {
            return Err(self
                .refusal(format!("the index `{}` belongs to another table; rebuild it in this table", segment.name)));
        }
        self.rewrite_deleted(&head, provenance, total).await?;
        let indices_from = self.head().await?.version.number;
        // Every index is rebuilt, because its pages, terms and centroids keep the values of deleted rows.
        for name in coverage.indices.keys() {
            let head = self.head().await?;
            Box::pin(rebuild_index::index(&head, name, provenance)).await?;
            total.bytes_written += head.guard.take_bytes_written();
        }

        let history = self.list_versions().await?;
        let newest = self.head_of(&history).await?;
        let since = self.trail.read(&newest, &history, head.version.number).await?;
        if since.first().is_none_or(|first| first.version != head.version)
            || since[1..].iter().any(|commit| commit.kind == Kind::Replaces)
        {
            return Err(stale(newest.version.number, "the table was replaced or restored during the scrub").into());
        }
        let whole = since[1..].iter().all(|commit| leaves_no_trace(commit, indices_from));
        let mark = Mark { below: newest.version.number + 1, indices_from, whole };
        Ok(Box::pin(newest.commit(mark.operation(), Vec::new(), provenance)).await?)
    }

    /// Whether no row has been removed since the last scrub began. False if the remaining versions cannot prove that.
    async fn is_scrubbed(&mut self, head: &Head) -> Attempt<bool> {
        let mark = Mark::of(head.dataset.manifest());
        let Some(history) = self.history.clone().filter(|_| mark.whole) else { return Ok(false) };
        let since = self.trail.read(head, &history, mark.below).await?;
        Ok(since.first().is_some_and(|first| first.version.number == mark.below)
            && since.iter().all(|commit| leaves_no_trace(commit, mark.indices_from))
            && unclean(&head.dataset).is_empty()
            && mark.stale_index(&stored_indices(&head.dataset).await?).is_none())
    }

    /// Rewrites each fragment of `start` that stores deleted data, without merging them. A cold fragment becomes hot.
    async fn rewrite_deleted(&mut self, start: &Head, provenance: &Provenance, total: &mut Work) -> Attempt<()> {
        let wanted = unclean(&start.dataset);
        let mut setbacks = 0;
        while setbacks < COMPACTION_ROUNDS {
            let head = self.head().await?;
            let (files, mut groups, mut bytes) = (self.recent_files(&head).await?, Vec::new(), 0);
            for fragment in head.dataset.iter_fragments().filter(|fragment| wanted.contains(&fragment.id)) {
                let mut part = Part::default();
                part.id = PartId(fragment.id);
                groups.extend((bytes < BATCH_BYTES).then(|| Group::of([&part])));
                bytes += files.fragment_bytes(fragment);
            }
            if groups.is_empty() {
                return Ok(());
            }
            let round = self.try_compact(&groups, Reach::Everything, provenance).await?;
            *total += round.work;
            if round.work.parts_compacted == 0 && !round.lost_a_race && self.head().await?.version == head.version {
                return Err(self
                    .refusal(format!("fragment {} has deleted rows, and cannot be rewritten", groups[0].parts[0].0)));
            }
            setbacks += usize::from(round.work.parts_compacted == 0);
        }
        Err(stale(start.version.number, "other writers kept changing the fragments that have deleted rows").into())
    }
}
