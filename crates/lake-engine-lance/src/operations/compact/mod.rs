//! Compacts the groups of fragments that a plan chose. Lance does the rewriting, but its planner is not used.

pub(crate) mod dictionaries;
mod isolate;
mod legacy_text;
pub(crate) mod pieces;
mod remap;
pub(super) mod rewrite;
mod slices;
pub(crate) mod split;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lake_engine::{Group, Provenance, Work};
use lance::Dataset;
use lance::dataset::optimize::{CompactionMode, CompactionOptions, IndexRemapMode, RewriteResult, commit_compaction};
use lance::dataset::transaction::{Operation, RewriteGroup};
use lance_table::format::Fragment;
use object_store::ObjectStoreExt;

use self::isolate::RewriteOutcome;
use self::remap::TrackedRemap;
use self::rewrite::Rewrite;
use self::split::Splitter;
use crate::facts::splitting::can_split;
use crate::failure::{AttemptResult, Failure};
use crate::notices::Warning;
use crate::parallel;
use crate::storage::fsync;
use crate::storage::room::Reservation;
use crate::table::LanceTable;
use crate::table::cache::files_of;
use crate::time::field::GivenRules;
use crate::versions::commit_guard::coverage::ids_of;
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

impl LanceTable {
    /// Runs one round of compaction. If another writer changes a group meanwhile, only that group's work is lost, and
    /// the other groups are committed.
    pub(crate) async fn try_compact(
        &mut self,
        groups: &[Group],
        scope: RewriteScope,
        provenance: &Provenance,
    ) -> AttemptResult<CompactionRound> {
        let (mut base, mut coverage) = self.load_with_coverage(groups, scope).await?;
        if Box::pin(self.rebuild_legacy_text_indices(&base, groups, &coverage, provenance)).await? {
            (base, coverage) = self.load_with_coverage(groups, scope).await?;
        }
        let options = CompactionOptions {
            compaction_mode: (scope == RewriteScope::All).then_some(CompactionMode::Reencode),
            index_remap_mode: IndexRemapMode::Compact,
            defer_index_remap: coverage.defers_remaps(),
            ..CompactionOptions::default()
        };
        let mut work = Work::default();
        let (rewrites, _room) = self.plan_rewrites(&base, groups, scope, &coverage, &options, &mut work).await?;
        let mut pending = self.rewrite(&base, rewrites).await?;
        let rewritten = pending.len();
        let committed = Box::pin(self.commit_unchanged(&base, &mut pending, &coverage, &options, provenance)).await;
        if !committed.as_ref().is_ok_and(|committed| *committed) {
            self.discard(&base, outputs(&pending)).await;
            return committed.map(|_| CompactionRound { work, lost_a_race: rewritten > 0 });
        }
        work.parts_compacted = pending.iter().map(|result| result.original_fragments.len() as u64).sum();
        work.bytes_written = base.guard.take_bytes_written();
        self.evict_sources(&pending).await;
        Ok(CompactionRound { work, lost_a_race: pending.len() < rewritten })
    }

    /// Commits the rewrites whose sources are unchanged, and discards the others. Returns false if it has committed none.
    async fn commit_unchanged(
        &mut self,
        base: &Arc<LoadedVersion>,
        pending: &mut Vec<RewriteResult>,
        coverage: &IndexCoverage,
        options: &CompactionOptions,
        provenance: &Provenance,
    ) -> AttemptResult<bool> {
        for _ in 0..COMMITS_PER_ROUND {
            let newest = if base.guard.is_presumed_newest() { base.clone() } else { self.load_for_upkeep().await? };
            let now: HashMap<_, _> = newest.dataset.iter_fragments().map(|fragment| (fragment.id, fragment)).collect();
            let changed = |source: &Fragment| !now.get(&source.id).is_some_and(|now| same_rows(source, now));
            let outdated: Vec<_> =
                pending.extract_if(.., |result| result.original_fragments.iter().any(changed)).collect();
            self.discard(base, outputs(&outdated)).await;
            if pending.is_empty() {
                break;
            }
            let remap = TrackedRemap::default();
            let committed = Box::pin(commit(base, pending.clone(), coverage, options, &remap, provenance)).await;
            let Err(failure) = committed.map_err(Failure::from) else { return Ok(true) };
            self.discard_segments(base, remap.take_written()).await;
            self.discard_refused_segments(base).await;
            if let Some(name) = base.guard.coverage.take_refusal() {
                // The next round leaves this index's fragments alone.
                for segment in coverage.segments(&name) {
                    self.note_unusable(segment, Warning::IndexNotRemapped { name: name.clone() });
                }
                break;
            }
            if !failure.is_conflict() {
                return Err(failure);
            }
            tracing::debug!(?failure, "a compaction lost a race");
            // Lance deletes all the outputs if it loses the race to reserve their fragment ids.
            if !self.has_files_of(&outputs(pending)).await {
                break;
            }
        }
        Ok(false)
    }

    async fn load_with_coverage(
        &mut self,
        groups: &[Group],
        scope: RewriteScope,
    ) -> AttemptResult<(Arc<LoadedVersion>, IndexCoverage)> {
        let base = self.load_for_upkeep().await?;
        let parts = groups.iter().flat_map(|group| &group.parts).map(|part| part.0 as u32).collect();
        let affected = remap::affected(&base.dataset, parts).await?;
        let coverage =
            self.checked_coverage(&base.dataset, |segment| affected.iter().any(|one| one.uuid == segment.uuid)).await?;
        let coverage = match scope {
            RewriteScope::HotOnly => coverage,
            RewriteScope::All => IndexCoverage::before_rebuild(&base.dataset, &self.cache.unusable_segments).await?,
        };
        Ok((base, coverage))
    }

    /// The rewrites of the groups that are still possible, and the room on the disk that they and their indices need. The
    /// others' bytes are added to `work`.
    async fn plan_rewrites(
        &mut self,
        base: &Arc<LoadedVersion>,
        groups: &[Group],
        scope: RewriteScope,
        coverage: &IndexCoverage,
        options: &CompactionOptions,
        work: &mut Work,
    ) -> AttemptResult<(Vec<Rewrite>, Vec<Reservation>)> {
        let files = self.files_for_sizes(base).await?;
        if self.options.pins_rows(&files) {
            self.cache.forget_fingerprint();
            return Ok(Default::default());
        }
        let fragments = base
            .dataset
            .iter_fragments()
            .filter(|fragment| scope == RewriteScope::All || self.cache.may_rewrite(fragment));
        let mut unclaimed: HashMap<_, _> = fragments.map(|fragment| (fragment.id, fragment)).collect();
        let (mut rewrites, mut rooms, mut remapped) = (Vec::new(), Vec::new(), HashSet::new());
        let can_split = can_split(&base.dataset, coverage);
        for group in groups {
            let Some(fragments) = sources(group, &mut unclaimed, coverage) else { continue };
            // The stored times of writes follow rows by their order.
            let may_split = !self.writes.are_kept()
                && fragments.iter().all(|fragment| can_split(fragment, files.fragment_bytes(fragment)));
            let mut segments = remap::affected(&base.dataset, ids_of(&fragments)).await?;
            segments.retain(|segment| !remapped.contains(&segment.uuid));
            let mut rewrite = Rewrite::new(base, &self.store, fragments, &files, options);
            let split = group.split.as_ref().filter(|_| may_split);
            let rules = group.row_rules.as_ref().filter(|_| split.is_some()).map(GivenRules::new);
            rewrite.splitter = split.and_then(|split| Splitter::new(&base.dataset, split, rules.as_ref()));
            rewrite.prunes_dictionaries = scope == RewriteScope::All && dictionaries::can_prune(&base.dataset);
            let bytes = rewrite.bytes() + segments.iter().map(|segment| files.segment_bytes(segment)).sum::<u64>();
            let Some(room) = self.store.reserve(bytes) else {
                work.bytes_awaiting_room += rewrite.bytes();
                continue;
            };
            remapped.extend(segments.iter().map(|segment| segment.uuid));
            rewrites.push(rewrite);
            rooms.push(room);
        }
        Ok((rewrites, rooms))
    }

    /// Writes the new fragments. If it fails, it has discarded them all.
    async fn rewrite(&mut self, base: &LoadedVersion, rewrites: Vec<Rewrite>) -> AttemptResult<Vec<RewriteResult>> {
        if rewrites.is_empty() {
            return Ok(Vec::new());
        }
        // A shallow clone has no data directory of its own at first.
        self.store.create_directory("data").await.map_err(lance::Error::from)?;
        let at_once = if rewrites.iter().any(Rewrite::is_heavy) { 1 } else { REWRITES_AT_ONCE };
        let rewrites = parallel::run(rewrites.into_iter().map(isolate::execute).collect(), at_once);
        let results = match &self.store.directory {
            Some(directory) => fsync::with_write_behind(directory.join("data"), rewrites).await,
            None => rewrites.await,
        };
        let (outcomes, garbage): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        self.discard(base, garbage.concat()).await;
        let (mut done, mut failure) = (Vec::new(), None);
        for outcome in outcomes.into_iter().flatten() {
            match outcome {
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
                RewriteOutcome::Failed(error) => failure = failure.or(Some(error)),
                RewriteOutcome::Unmergeable(sources) => {
                    let files = sources.into_iter().flat_map(|found| found.files);
                    self.cache.unmergeable.extend(files.map(|file| file.path));
                    self.cache.forget_fingerprint();
                }
                RewriteOutcome::Unrewritable(source, cause) => {
                    self.cache.unrewritable.insert(files_of(&source), cause);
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
        base.guard.coverage.set_recipes(remap::recipes(&base.dataset, &sources).await?);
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
