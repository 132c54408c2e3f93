//! Compacts the groups of fragments that a plan chose. Lance does the rewriting, but its planner is not used.

mod legacy_text;
pub(crate) mod pieces;
mod remap;
pub(super) mod rewrite;
mod slices;
pub(crate) mod split;

use std::collections::HashMap;
use std::sync::Arc;

use lake_engine::{Group, Provenance, Work};
use lance::Dataset;
use lance::dataset::optimize::{
    CompactionMetrics, CompactionMode, CompactionOptions, IndexRemapMode, RewriteResult, commit_compaction,
};
use lance::dataset::transaction::{Operation, RewriteGroup};
use lance_table::format::Fragment;
use object_store::ObjectStoreExt;

use self::remap::TrackedRemap;
use self::rewrite::Rewrite;
use self::split::{Piece, Splitter};
use crate::facts::splitting::can_split;
use crate::failure::{AttemptResult, Failure};
use crate::parallel;
use crate::storage::fsync;
use crate::table::LanceTable;
use crate::versions::commit_guard::same_rows;
use crate::versions::index_coverage::IndexCoverage;
use crate::versions::loaded::LoadedVersion;

/// How many times a group is rewritten before lake gives up because other writers keep changing it.
pub(crate) const COMPACTION_ROUNDS: usize = 4;
/// How many times a round tries to commit the rewrites whose sources are still unchanged.
const COMMITS_PER_ROUND: usize = 5;
const REWRITES_AT_ONCE: usize = 2;

/// Which fragments may be rewritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RewriteScope {
    /// Hot fragments only, except those known to be unmergeable.
    HotOnly,
    /// Any fragment. Rows are re-encoded, so that only live values are copied.
    All,
}

pub(crate) struct CompactionRound {
    pub(crate) work: Work,
    pub(crate) lost_a_race: bool,
}

enum RewriteOutcome {
    /// With the pieces of a split, and the identity of the time field that their times were read with.
    Done(Box<RewriteResult>, Vec<Piece>, String),
    /// Merging these sources gives a file that Lance cannot read. The outputs must be discarded.
    Unmergeable {
        sources: Vec<Fragment>,
        outputs: Vec<Fragment>,
    },
    Failed {
        error: lance::Error,
        outputs: Vec<Fragment>,
    },
}

impl LanceTable {
    /// Runs one round of compaction. If another writer changes a group meanwhile, only that group's work is lost, and
    /// the other groups are committed.
    pub(crate) async fn try_compact(
        &mut self,
        groups: &[Group],
        scope: RewriteScope,
        provenance: &Provenance,
    ) -> AttemptResult<CompactionRound> {
        let (mut base, mut coverage) = self.load_with_coverage(scope).await?;
        if Box::pin(self.rebuild_legacy_text_indices(&base, groups, &coverage, provenance)).await? {
            (base, coverage) = self.load_with_coverage(scope).await?;
        }
        let options = CompactionOptions {
            compaction_mode: (scope == RewriteScope::All).then_some(CompactionMode::Reencode),
            index_remap_mode: IndexRemapMode::Compact,
            defer_index_remap: coverage.defers_remaps(),
            ..CompactionOptions::default()
        };
        let mut pending = self.rewrite_groups(&base, groups, scope, &coverage, &options).await?;

        let (rewritten, mut work) = (pending.len(), Work::default());
        for _ in 0..COMMITS_PER_ROUND {
            let newest = self.load_for_upkeep().await?;
            let now: HashMap<_, _> = newest.dataset.iter_fragments().map(|fragment| (fragment.id, fragment)).collect();
            let changed = |source: &Fragment| !now.get(&source.id).is_some_and(|now| same_rows(source, now));
            let outdated: Vec<_> =
                pending.extract_if(.., |result| result.original_fragments.iter().any(changed)).collect();
            self.discard(&base, outputs(&outdated)).await;
            if pending.is_empty() {
                break;
            }
            let remap = TrackedRemap::default();
            let committed = Box::pin(commit(&base, pending.clone(), &coverage, &options, &remap, provenance)).await;
            if committed.is_err() {
                self.discard_segments(&base, remap.take_written()).await;
            }
            match committed.map_err(Failure::from) {
                Ok(()) => {
                    work.parts_compacted = pending.iter().map(|result| result.original_fragments.len() as u64).sum();
                    work.bytes_written = base.guard.take_bytes_written();
                    self.evict_sources(&pending).await;
                    return Ok(CompactionRound { work, lost_a_race: pending.len() < rewritten });
                }
                Err(failure) if failure.is_conflict() => {
                    tracing::debug!(?failure, "a compaction lost a race");
                    // Lance deletes all the outputs if it loses the race to reserve their fragment ids.
                    if !self.has_files_of(&outputs(&pending)).await {
                        break;
                    }
                }
                Err(failure) => {
                    self.discard(&base, outputs(&pending)).await;
                    return Err(failure);
                }
            }
        }
        self.discard(&base, outputs(&pending)).await;
        Ok(CompactionRound { work, lost_a_race: rewritten > 0 })
    }

    async fn load_with_coverage(&mut self, scope: RewriteScope) -> AttemptResult<(Arc<LoadedVersion>, IndexCoverage)> {
        let base = self.load_for_upkeep().await?;
        let coverage = match scope {
            RewriteScope::HotOnly => IndexCoverage::of(&base.dataset, &self.clients()).await?,
            RewriteScope::All => IndexCoverage::before_rebuild(&base.dataset).await?,
        };
        Ok((base, coverage))
    }

    async fn rewrite_groups(
        &mut self,
        base: &Arc<LoadedVersion>,
        groups: &[Group],
        scope: RewriteScope,
        coverage: &IndexCoverage,
        options: &CompactionOptions,
    ) -> AttemptResult<Vec<RewriteResult>> {
        let files = match self.current_files.clone() {
            Some(files) => files,
            None => self.recent_files(base).await?,
        };
        if self.options.pins_rows(&files) {
            self.cache.forget_fingerprint();
            return Ok(Vec::new());
        }
        // A shallow clone has no data directory of its own at first.
        self.store.create_directory("data").await.map_err(lance::Error::from)?;
        let fragments = base
            .dataset
            .iter_fragments()
            .filter(|fragment| scope == RewriteScope::All || self.cache.may_rewrite(fragment));
        let mut unclaimed: HashMap<_, _> = fragments.map(|fragment| (fragment.id, fragment)).collect();
        let can_split = can_split(&base.dataset, coverage);
        let rewrite = |group: &Group| {
            let fragments = sources(group, &mut unclaimed, coverage)?;
            let may_split = fragments.iter().all(|fragment| can_split(fragment, files.fragment_bytes(fragment)));
            let mut rewrite = Rewrite::new(base, &self.store, fragments, &files, options);
            let split = group.split.as_ref().filter(|_| may_split);
            rewrite.splitter = split.and_then(|split| Splitter::new(&base.dataset, split, self.row_rules.as_ref()));
            Some(rewrite)
        };
        let rewrites: Vec<_> = groups.iter().filter_map(rewrite).collect();
        let at_once = if rewrites.iter().any(Rewrite::is_heavy) { 1 } else { REWRITES_AT_ONCE };
        let tasks = rewrites.into_iter().map(|rewrite| execute(base.clone(), rewrite)).collect();

        let (mut done, mut failure) = (Vec::new(), None);
        let rewrites = parallel::run(tasks, at_once);
        let results = match &self.store.directory {
            Some(directory) => fsync::with_write_behind(directory.join("data"), rewrites).await,
            None => rewrites.await,
        };
        for result in results {
            match result {
                RewriteOutcome::Done(result, pieces, field) => {
                    if let [merged] = &result.new_fragments[..] {
                        self.time_ranges.derive(&result.original_fragments, merged);
                    }
                    for (fragments, times) in pieces {
                        if let [piece] = &fragments[..] {
                            self.time_ranges.note_written(piece, &field, times);
                        }
                    }
                    done.push(*result);
                }
                RewriteOutcome::Failed { error, outputs } => {
                    self.discard(base, outputs).await;
                    failure = failure.or(Some(error));
                }
                RewriteOutcome::Unmergeable { sources, outputs } => {
                    self.discard(base, outputs).await;
                    self.cache
                        .unmergeable
                        .extend(sources.into_iter().flat_map(|found| found.files).map(|file| file.path));
                    self.cache.forget_fingerprint();
                }
            }
        }
        if let Some(failure) = failure {
            self.discard(base, outputs(&done)).await;
            return Err(failure.into());
        }
        Ok(done)
    }

    async fn has_files_of(&self, fragments: &[Fragment]) -> bool {
        for file in fragments.iter().flat_map(|fragment| &fragment.files) {
            if self.store.objects.head(&self.store.base.clone().join("data").join(file.path.as_str())).await.is_err() {
                return false;
            }
        }
        true
    }

    async fn evict_sources(&self, committed: &[RewriteResult]) {
        let Some(directory) = &self.store.directory else { return };
        let files = committed.iter().flat_map(|result| &result.original_fragments).flat_map(|source| &source.files);
        let own = files.filter(|file| file.base_id.is_none()).map(|file| directory.join("data").join(&file.path));
        fsync::evict(own.collect()).await;
    }
}

fn outputs(results: &[RewriteResult]) -> Vec<Fragment> {
    results.iter().flat_map(|result| result.new_fragments.clone()).collect()
}

/// The group's fragments, if they can be merged with each other. A small group must still have all of them. A large one
/// goes on without those that are gone, since each upsert of a one-row fragment removes it.
fn sources(group: &Group, unclaimed: &mut HashMap<u64, &Fragment>, coverage: &IndexCoverage) -> Option<Vec<Fragment>> {
    let mut fragments: Vec<_> = group.parts.iter().filter_map(|id| unclaimed.remove(&id.0).cloned()).collect();
    if fragments.len() < group.parts.len().min(pieces::SMALLEST) {
        return None;
    }
    // An index remap pairs old and new rows in order of address.
    fragments.sort_unstable_by_key(|fragment: &Fragment| fragment.id);
    let class = coverage.class(fragments.first()?.id)?;
    fragments.iter().all(|fragment| coverage.class(fragment.id) == Some(class)).then_some(fragments)
}

async fn execute(base: Arc<LoadedVersion>, rewrite: Rewrite) -> RewriteOutcome {
    let dictionaries = rewrite::narrow_dictionaries(&base.dataset);
    let mut result = RewriteResult {
        metrics: CompactionMetrics::default(),
        new_fragments: Vec::new(),
        read_version: base.version.number,
        original_fragments: Vec::new(),
        row_addrs: None,
    };
    let mut pieces = Vec::new();
    let checked = match Box::pin(rewrite.execute(&mut result, &mut pieces)).await {
        Ok(()) => Box::pin(rewrite::read_back(&base, &result.new_fragments, &dictionaries)).await,
        failed => failed,
    };
    let Err(error) = checked else {
        let field = rewrite.splitter.map(|splitter| splitter.field.identity).unwrap_or_default();
        return RewriteOutcome::Done(Box::new(result), pieces, field);
    };
    if dictionaries.is_empty() || !error.to_string().to_lowercase().contains("dictionary") {
        return RewriteOutcome::Failed { error, outputs: result.new_fragments };
    }
    tracing::info!(%error, "leaving some fragments unmerged");
    RewriteOutcome::Unmergeable { sources: rewrite.into_sources(), outputs: result.new_fragments }
}

async fn commit(
    base: &LoadedVersion,
    rewritten: Vec<RewriteResult>,
    coverage: &IndexCoverage,
    options: &CompactionOptions,
    remap: &TrackedRemap,
    provenance: &Provenance,
) -> lance::Result<()> {
    let sources: Vec<_> = rewritten.iter().flat_map(|result| result.original_fragments.clone()).collect();
    if sources.iter().any(|fragment| coverage.is_remapped(fragment.id)) {
        let transaction_properties = Some(base.guard.allow_commits(provenance, sources));
        let options = CompactionOptions { transaction_properties, ..options.clone() };
        let remapper = Arc::new(remap.clone());
        return commit_compaction(&mut Dataset::clone(&base.dataset), rewritten, remapper, &options).await.map(drop);
    }
    // `commit_compaction` first commits an extra version to reserve the new fragments' ids. Only an index needs that,
    // so this commits directly.
    let group = |result: RewriteResult| RewriteGroup {
        old_fragments: result.original_fragments,
        new_fragments: result.new_fragments,
    };
    let groups = rewritten.into_iter().map(group).collect();
    let operation = Operation::Rewrite { groups, rewritten_indices: Vec::new(), frag_reuse_index: None };
    base.commit_between_writes(operation, sources, provenance).await
}
