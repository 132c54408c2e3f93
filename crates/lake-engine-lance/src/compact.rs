//! Rewrites the groups that a plan chose. Lance does the rewriting; its own planner is not used.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use lake_engine::{Group, Provenance, Work};
use lance::Dataset;
use lance::dataset::index::DatasetIndexRemapperOptions;
use lance::dataset::optimize::{
    CompactionMode, CompactionOptions, CompactionTask, IndexRemapMode, RewriteResult, TaskData, commit_compaction,
};
use lance::dataset::transaction::{Operation, RewriteGroup};
use lance_table::feature_flags::FLAG_FRAGMENT_REUSE_INDEX;
use lance_table::format::Fragment;
use object_store::ObjectStoreExt;

use crate::coverage::Coverage;
use crate::failure::{Attempt, Failure};
use crate::files::Files;
use crate::head::Head;
use crate::table::LanceTable;

const REWRITES_AT_ONCE: usize = 2;
/// Lance sizes its batches in rows, so wide rows need a smaller count to stay near this many bytes.
const BATCH_BYTES: u64 = 8 << 20;
const MAX_BATCH_ROWS: u64 = 8192;
const IO_BUFFER_BYTES: u64 = 64 << 20;
/// A binary copy keeps each source's pages. Below this mean size of a source they would be too small to scan well.
const BINARY_COPY_MIN_BYTES: u64 = 256 << 10;

impl LanceTable {
    pub(crate) async fn try_compact(&mut self, groups: &[Group], provenance: &Provenance) -> Attempt<Work> {
        let head = self.head().await?;
        let (coverage, files) = (Coverage::of(&head.dataset).await?, Files::list(&self.root).await?);
        let mut unclaimed: HashMap<_, _> = head.dataset.iter_fragments().map(|found| (found.id, found)).collect();
        let tasks: Vec<_> = (groups.iter())
            .filter_map(|group| sources(group, &mut unclaimed, &coverage))
            .map(|fragments| rewrite(&head.dataset, task(&head.dataset, fragments, &files)))
            .collect();

        let (mut rewritten, mut failure) = (Vec::new(), None);
        let mut results = stream::iter(tasks).buffered(REWRITES_AT_ONCE);
        while let Some(result) = results.next().await {
            match result {
                Ok(result) => rewritten.push(result),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let outputs: Vec<_> = rewritten.iter().flat_map(|result| result.new_fragments.clone()).collect();
        if let Some(failure) = failure {
            self.discard(&outputs).await;
            return Err(failure.into());
        }

        let mut work = Work::default();
        work.parts_compacted = rewritten.iter().map(|result| result.original_fragments.len() as u64).sum();
        if !rewritten.is_empty()
            && let Err(failure) = Box::pin(commit(&head, rewritten, &coverage, provenance)).await.map_err(Failure::from)
        {
            if failure.is_conflict() {
                self.discard(&outputs).await;
            }
            return Err(failure);
        }
        work.bytes_written = head.guard.take_bytes_written();
        Ok(work)
    }

    /// Deletes files that this attempt wrote and no version names. Otherwise each lost race would cost their size for
    /// a week. Any that stay are left to cleanup.
    async fn discard(&self, outputs: &[Fragment]) {
        for file in outputs.iter().flat_map(|fragment| &fragment.files).filter(|file| file.base_id.is_none()) {
            let path = self.root.base.clone().join("data").join(file.path.as_str());
            if let Err(error) = self.root.store.delete(&path).await {
                tracing::warn!(%error, "could not delete an uncommitted file");
            }
        }
    }
}

/// The group's fragments, if all are still there and can be merged.
fn sources(group: &Group, unclaimed: &mut HashMap<u64, &Fragment>, coverage: &Coverage) -> Option<Vec<Fragment>> {
    let mut fragments: Vec<_> = group.parts.iter().map(|id| unclaimed.remove(&id.0).cloned()).collect::<Option<_>>()?;
    // An index remap pairs old and new rows in order of address.
    fragments.sort_unstable_by_key(|fragment: &Fragment| fragment.id);
    let class = coverage.class(fragments.first()?.id)?;
    fragments.iter().all(|fragment| coverage.class(fragment.id) == Some(class)).then_some(fragments)
}

fn options(dataset: &Dataset) -> CompactionOptions {
    CompactionOptions {
        index_remap_mode: IndexRemapMode::Compact,
        // Lance allows nothing else on a table whose writers turned this feature on.
        defer_index_remap: dataset.manifest().writer_feature_flags & FLAG_FRAGMENT_REUSE_INDEX != 0,
        ..CompactionOptions::default()
    }
}

fn task(dataset: &Dataset, fragments: Vec<Fragment>, files: &Files) -> CompactionTask {
    let bytes: u64 = fragments.iter().map(|fragment| files.fragment_bytes(fragment)).sum();
    let row_bytes =
        |fragment: &Fragment| files.fragment_bytes(fragment) / fragment.physical_rows.unwrap_or(1).max(1) as u64;
    let widest = fragments.iter().map(row_bytes).max().unwrap_or(0).max(1);
    let copies_well = bytes / fragments.len() as u64 >= BINARY_COPY_MIN_BYTES;
    let options = CompactionOptions {
        compaction_mode: Some(if copies_well { CompactionMode::TryBinaryCopy } else { CompactionMode::Reencode }),
        batch_size: Some((BATCH_BYTES / widest).clamp(1, MAX_BATCH_ROWS) as usize),
        // A scan deadlocks if one batch does not fit.
        io_buffer_size: Some(IO_BUFFER_BYTES.max(widest * 4)),
        ..options(dataset)
    };
    CompactionTask { task: TaskData { fragments }, read_version: dataset.version_id(), options }
}

async fn rewrite(dataset: &Dataset, task: CompactionTask) -> lance::Result<RewriteResult> {
    Box::pin(task.execute(dataset)).await
}

async fn commit(
    head: &Head,
    rewritten: Vec<RewriteResult>,
    coverage: &Coverage,
    provenance: &Provenance,
) -> lance::Result<()> {
    let sources: Vec<_> = rewritten.iter().flat_map(|result| result.original_fragments.clone()).collect();
    if sources.iter().any(|fragment| coverage.is_remapped(fragment.id)) {
        let transaction_properties = Some(head.guard.permit_commits(provenance, sources));
        let options = CompactionOptions { transaction_properties, ..options(&head.dataset) };
        let remapper = Arc::new(DatasetIndexRemapperOptions::default());
        return commit_compaction(&mut Dataset::clone(&head.dataset), rewritten, remapper, &options).await.map(drop);
    }
    // Lance's own path first commits a version that reserves the new fragments' ids, which only an index needs.
    let group = |result: RewriteResult| RewriteGroup {
        old_fragments: result.original_fragments,
        new_fragments: result.new_fragments,
    };
    let groups = rewritten.into_iter().map(group).collect();
    let operation = Operation::Rewrite { groups, rewritten_indices: Vec::new(), frag_reuse_index: None };
    head.commit(operation, sources, provenance).await
}
