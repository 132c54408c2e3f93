//! Rewrites fragments and indices so that the newest version has no trace of any deleted row. A cleanup then removes
//! the older versions, which still have traces.

use std::collections::HashSet;

use lake_engine::{Group, Part, PartId, Provenance, Work};
use lance::Dataset;
use lance_table::format::Fragment;
use lance_table::format::overlay::TOMBSTONE_FIELD_ID;

use crate::failure::{AttemptResult, stale};
use crate::notices::Remains;
use crate::operations::compact::{COMPACTION_ROUNDS, RewriteScope, dictionaries};
use crate::table::LanceTable;
use crate::versions::commit_log::{Commit, CommitKind};
use crate::versions::loaded::{LoadedVersion, stored_indices};
use crate::versions::scrub_mark::ScrubMark;

/// About the most bytes that are rewritten for one commit.
const BATCH_BYTES: u64 = 1 << 30;

/// Tells whether a fragment stores columns that were dropped or replaced.
pub(super) fn has_replaced_values(dataset: &Dataset) -> impl Fn(&Fragment) -> bool {
    let live: HashSet<_> = dataset.schema().fields_pre_order().map(|field| field.id).collect();
    move |fragment| {
        // Other negative ids belong to Lance's system columns.
        let is_dead = |id: &i32| *id == TOMBSTONE_FIELD_ID || *id >= 0 && !live.contains(id);
        !fragment.overlays.is_empty() || fragment.files.iter().any(|file| file.fields.iter().any(is_dead))
    }
}

/// The fragments that store deleted rows, or columns that were dropped or replaced.
fn fragments_with_deleted_data(dataset: &Dataset) -> HashSet<u64> {
    let has_replaced_values = has_replaced_values(dataset);
    let has_deleted_data = |fragment: &&Fragment| fragment.deletion_file.is_some() || has_replaced_values(fragment);
    dataset.iter_fragments().filter(has_deleted_data).map(|fragment| fragment.id).collect()
}

fn leaves_no_trace(commit: &Commit, indices_from: u64) -> bool {
    commit.kind == CommitKind::KeepsRows && commit.indexed_version.is_none_or(|version| version >= indices_from)
}

impl LanceTable {
    /// Adds to `total` after each commit, because a retry does not repeat the work that this attempt has committed.
    pub(crate) async fn try_scrub(&mut self, provenance: &Provenance, total: &mut Work) -> AttemptResult<()> {
        let start = self.load_for_commit().await?;
        self.refuse_if_held(&start).await?;
        if self.is_scrubbed(&start).await? {
            return Ok(());
        }
        let coverage = self.checked_coverage(&start.dataset, |_| true).await?;
        if let Some(blocker) = coverage.rebuild_blocker() {
            return Err(self.refusal(blocker));
        }
        let files = self.files_of(&start).await?;
        if self.options.pins_rows(&files) {
            return Err(self.refusal(Remains::TantivyIndex.to_string()));
        }
        if let Some(segment) = coverage.stored.iter().find(|segment| segment.base_id.is_some()) {
            return Err(self
                .refusal(format!("the index `{}` belongs to another table; rebuild it in this table", segment.name)));
        }
        *total += Box::pin(self.drain_reuse_index(provenance)).await?;
        self.rewrite_deleted(&start, provenance, total).await?;
        let indices_from = self.load_latest().await?.version.number;
        // Every index is rebuilt, because its pages, terms and centroids keep the values of deleted rows.
        for name in &coverage.names {
            let bytes = coverage.bytes_when_refreshed(name, &start.dataset, &files);
            let _room = self.store.reserve(bytes).ok_or_else(|| self.lacks_room(bytes))?;
            total.bytes_written += self.rebuild_index(name, provenance).await?;
        }

        let history = self.list_versions().await?;
        let newest = self.load_latest_in(&history).await?;
        let since = self.commit_log.read(&newest, &history, start.version.number).await?;
        if since.first().is_none_or(|first| first.version != start.version)
            || since[1..].iter().any(|commit| commit.kind == CommitKind::Replaces)
        {
            return Err(stale(newest.version.number, "the table was replaced or restored during the scrub").into());
        }
        // Another program's compaction copies a dictionary whole.
        let is_others_rewrite = |commit: &Commit| commit.run_id.is_none() && commit.is_rewrite;
        if dictionaries::can_prune(&start.dataset) && since[1..].iter().any(is_others_rewrite) {
            return Err(stale(newest.version.number, "another program compacted the table during the scrub").into());
        }
        let whole = since[1..].iter().all(|commit| leaves_no_trace(commit, indices_from));
        let mark = ScrubMark {
            below: newest.version.number + 1,
            indices_from,
            whole,
            has_pruned_dictionaries: dictionaries::can_prune(&start.dataset),
        };
        let segments = stored_indices(&newest.dataset).await?;
        let is_trained = |name: &&String| {
            let mut own = segments.iter().filter(|segment| segment.name == **name);
            own.any(|segment| segment.fragment_bitmap.as_ref().is_none_or(|fragments| !fragments.is_empty()))
        };
        total.indices_untrained =
            coverage.names.iter().filter(|name| coverage.is_vector(name) && !is_trained(name)).count() as u64;
        Ok(Box::pin(newest.commit(mark.operation(), Vec::new(), provenance)).await?)
    }

    /// Whether no row has been removed since the last scrub began. False if the remaining versions cannot prove that.
    pub(super) async fn is_scrubbed(&mut self, latest: &LoadedVersion) -> AttemptResult<bool> {
        let mark = ScrubMark::of(latest.dataset.manifest());
        let is_complete = mark.whole && (mark.has_pruned_dictionaries || !dictionaries::can_prune(&latest.dataset));
        let Some(history) = self.history.clone().filter(|_| is_complete) else { return Ok(false) };
        let since = self.commit_log.read(latest, &history, mark.below).await?;
        Ok(since.first().is_some_and(|first| first.version.number == mark.below)
            && since.iter().all(|commit| leaves_no_trace(commit, mark.indices_from))
            && fragments_with_deleted_data(&latest.dataset).is_empty()
            && mark.stale_index(&stored_indices(&latest.dataset).await?).is_none())
    }

    /// Rewrites each fragment of `start` that stores deleted data, without merging them. A cold fragment becomes hot.
    async fn rewrite_deleted(
        &mut self,
        start: &LoadedVersion,
        provenance: &Provenance,
        total: &mut Work,
    ) -> AttemptResult<()> {
        let mut wanted = fragments_with_deleted_data(&start.dataset);
        if dictionaries::can_prune(&start.dataset) {
            wanted.extend(
                Box::pin(dictionaries::with_unused_values(&start.dataset)).await?.into_iter().flat_map(|(_, ids)| ids),
            );
        }
        let mut fruitless_rounds = 0;
        while fruitless_rounds < COMPACTION_ROUNDS {
            let latest = self.load_latest().await?;
            let (files, mut groups, mut bytes) = (self.recent_files(&latest).await?, Vec::new(), 0);
            for fragment in latest.dataset.iter_fragments().filter(|fragment| wanted.contains(&fragment.id)) {
                let mut part = Part::default();
                part.id = PartId(fragment.id);
                groups.extend((bytes < BATCH_BYTES).then(|| Group::of([&part])));
                bytes += files.fragment_bytes(fragment);
            }
            if groups.is_empty() {
                return Ok(());
            }
            let mut round = self.try_compact(&groups, RewriteScope::All, provenance).await?;
            if round.work.parts_compacted == 0 && round.work.bytes_awaiting_room > 0 {
                return Err(self.lacks_room(round.work.bytes_awaiting_room));
            }
            round.work.bytes_awaiting_room = 0;
            *total += round.work;
            if round.work.parts_compacted == 0
                && !round.lost_a_race
                && self.load_latest().await?.version == latest.version
            {
                return Err(self
                    .refusal(format!("fragment {} has deleted rows, and cannot be rewritten", groups[0].parts[0].0)));
            }
            fruitless_rounds += usize::from(round.work.parts_compacted == 0);
        }
        Err(stale(start.version.number, "other writers kept changing the fragments that have deleted rows").into())
    }
}
