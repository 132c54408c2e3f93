//! Gathers the facts from which lake plans: a table's fragments, versions, indices, sizes and warnings.
//!
//! The facts are cached. For a table that has not changed, they cost two listings, and one request to each cold
//! tier that has its data.

mod current;
mod indices;
pub(crate) mod pages;
pub(crate) mod splitting;
mod usage;

use std::collections::HashSet;
use std::sync::Arc;

use lake_engine::{Expiry, Facts, FactsOptions, Location, Part, PartId, Snapshot, wall_clock};
use lance::Dataset;
use lance_table::format::DataFile;
use object_store::{ObjectMeta, ObjectStoreExt};

use self::splitting::can_split;
use crate::cold::{ColdState, ColdSummary};
use crate::failure::AttemptResult;
use crate::layout::cold::is_cold;
use crate::notices::Warning;
use crate::storage::table_store::History;
use crate::table::LanceTable;
use crate::table::cache::{self, CachedFacts, CachedFragment, TableCache};
use crate::table::listings::Listings;
use crate::time::field::{DueBy, GivenRules, TimeField};
use crate::time::range_cache::FragmentTimes;
use crate::time::stats::{DueRows, TimeStats};
use crate::vectors::drift::Check;
use crate::versions::clones;
use crate::versions::files::{FileListing, ORPHAN_MIN_AGE, named_by};
use crate::versions::holds::holds;
use crate::versions::index_coverage::IndexCoverage;
use crate::versions::refs::{Ref, refs};
use crate::versions::scrub_mark::ScrubMark;
use crate::versions::swept_mark;
use crate::versions::table_id;
use crate::versions::write_times;
use crate::versions::writers::SeenWriters;

/// What a fragment adds to each commit, as bytes to rewrite: 85 bytes of manifest, and its share of a scan that comes once
/// in 64 commits and opens a fragment in the time that it reads 256 KiB.
const FRAGMENT_COST: u64 = 85 + (256 << 10) / 64;
/// What a compaction costs however little it rewrites, in the same unit.
const COMPACTION_COST: u64 = 2 << 20;

impl LanceTable {
    pub(crate) async fn try_facts(&mut self, options: &FactsOptions) -> AttemptResult<Facts> {
        let expiry = options.expiry.as_ref();
        let given = options.row_rules.as_ref().map(GivenRules::new);
        let given = given.as_ref();
        self.current_files = None;
        // List before reading anything else. If the table changes in between, the cached fingerprint will not match
        // next time.
        let Listings { history, ref_files, files } = self.list_together().await?;
        let is_reconciled =
            self.cache.reconciled.as_ref().is_some_and(|at| *at == fingerprint(&history, &ref_files, ""));
        let rules = expiry.and(given).map(|given| (given.identity, &given.rules.optional_columns));
        let request = format!(
            "{:?}",
            (
                expiry.map(|expiry| &expiry.column),
                rules,
                &options.cold_tier,
                options.last_write,
                self.options,
                self.retrains
            )
        );
        let fingerprint = fingerprint(&history, &ref_files, &request);
        if !options.usage
            && !options.overhead
            && !options.unfinished_writes
            && let Some(facts) = self.cached_facts(&history, &fingerprint, (expiry, given), is_reconciled)
            && self.cold_tiers_are_present().await
        {
            return Ok(facts);
        }
        if let Some(records) = self.store.records.as_ref().filter(|_| !self.records_caught_up) {
            records.validate(&history).await?;
        }

        let seen_at = wall_clock();
        let store = self.store.clone();
        // The newest manifest comes with the other new ones, and a bucket's is then at hand for Lance.
        let load = async {
            let read = self.read_new_manifests(&history).await;
            let latest = self.load_latest_in(&history).await?;
            read.map(|()| latest)
        };
        let (latest, files) = futures::join!(load, FileListing::list(&store, files));
        let latest = latest?;
        let dataset = &latest.dataset;
        let field = match expiry {
            Some(expiry) => Some(self.time_field(&latest, &expiry.column, given).await?),
            None => None,
        };
        let files = self.note_files(&latest, files?);
        let (clients, pins_rows) = (self.clients(), self.options.pins_rows(&files));
        self.review_unusable_segments(dataset).await?;
        let (coverage, change_blocker) = (self.coverage(dataset).await?, self.change_blocker().await?);
        let refs = refs(&self.store, dataset, &ref_files).await?;
        let cold =
            Box::pin(ColdState::of(&self.store, &latest, (&refs, &ref_files), options.cold_tier.as_ref())).await?;
        let shut_out = options.cold_tier.as_ref().and(clients.that_cannot_read_a_cold_tier());
        let may_move = cold.summary.may_move && shut_out.is_none() && !pins_rows;
        let times_of = field.as_ref().zip(expiry);
        let (parts, fragment_times) = self.describe_fragments(dataset, &files, &coverage, times_of, may_move).await?;
        // Any file that the current version does not name triggers one cleanup when it is old enough to delete. It may be
        // an orphan by then, whatever names it now.
        let named = named_by(dataset.manifest(), &coverage.stored);
        let deletable_at = files.unnamed(&named).map(|(_, due)| due);
        let mark = ScrubMark::of(dataset.manifest());
        let rows_due = parts.iter().zip(&fragment_times).map(|(part, times)| times.due.count(part.rows)).sum();
        let stays = |(part, times): &(&CachedFragment, &FragmentTimes)| times.due.count(part.rows) < part.rows;
        let staying = parts.iter().zip(&fragment_times).filter(stays).map(|(part, _)| part.id as u32).collect();
        let checks = Box::pin(self.drift(dataset, &coverage, &staying)).await?.checks;
        let expiry_blocker = change_blocker.clone().or(self.expiry_blocker(&files, rows_due).await?);
        let mut warnings = [warnings(self.store.name(), dataset, &coverage, &self.cache), cold.warnings].concat();
        warnings.extend(shut_out.map(|client| Warning::ColdTierTooNew { client }));
        warnings.extend(clients.that_cannot_retry().map(|client| Warning::ClientCannotRetry { client }));
        warnings.extend(expiry_blocker.clone());
        let times = self.writes.loaded().filter(|_| expiry.is_some_and(|expiry| expiry.column.is_written()));
        let put_off = times.and_then(|times| times.rows_put_off(dataset.manifest()));
        warnings.extend(put_off.map(|(rows, until)| Warning::AgesPutOff { rows, until }));
        let last_write = if options.last_write { Some(self.last_write(&history, &files).await?) } else { None };
        // A tier can come back, a blocker can be removed, and a language model can be installed, without any change to
        // the fingerprint.
        let may_change = cold.partial
            || expiry_blocker.is_some()
            || options.last_write && files.last_write_beside_versions().is_some()
            || self.cache.unusable_segments.values().any(Warning::is_of_an_unreadable_index);
        let cached = CachedFacts {
            fingerprint: if may_change { String::new() } else { fingerprint },
            seen_at,
            last_write,
            parts,
            refs,
            scrubbed_below: mark.below,
            needs_scrub: mark.stale_index(&coverage.stored).is_some(),
            indices: coverage.indices.keys().cloned().collect(),
            // The refresh records a training, against which later rows are checked whoever indexes them.
            indices_need_upkeep: coverage.defers_remaps() || checks.values().any(|check| check.is_first),
            has_drifted_index: checks.values().any(Check::has_drifted),
            absent_columns: field.map(|field| field.absent_columns()).unwrap_or_default(),
            warnings,
            sources: clones::lenders(dataset.manifest(), &self.store.location),
            stored_bytes: files.bytes() + cold.summary.stored_bytes,
            cold: cold.summary,
            orphans_due: deletable_at.filter(|due| self.cache.cleaned_at.is_none_or(|at| *due > at)).min(),
        };
        let mut facts =
            self.facts_from(&cached, &history, fragment_times.into_iter().map(|fragment| fragment.due), is_reconciled);
        facts.unread_parts = self.time_ranges.unread().filter(|_| expiry.is_some()).or(cold.missing);
        facts.expiry_blocker = expiry_blocker.map(|blocker| blocker.to_notice());
        facts.change_blocker = change_blocker.map(|blocker| blocker.to_notice());
        facts.unfinished_write_at =
            files.written_after(history.newest().file.last_modified).filter(|_| options.unfinished_writes);
        self.cache.facts = Some(cached);
        if options.overhead {
            Box::pin(pages::add_overhead(dataset, &mut facts.parts)).await?;
            Box::pin(pages::add_history(dataset, &files, &mut facts.parts)).await?;
        }
        if options.usage {
            let files = files.with_cold(cold.sizes);
            let versions = (&history, &self.cache.lifetimes);
            Box::pin(usage::account(
                &mut facts,
                &self.store,
                dataset,
                versions,
                &files,
                expiry.map(|expiry| (expiry, given, self.writes.loaded())),
            ))
            .await?;
        }
        Ok(facts)
    }

    /// The table's facts, with the room on its disk if that is asked for.
    pub(crate) fn with_room(&self, mut facts: Facts, options: &FactsOptions) -> Facts {
        facts.room = options.room.then(|| self.store.room()).flatten();
        facts
    }

    /// Learns which files the unread versions name, and who wrote them, from one read of each manifest.
    pub(crate) async fn read_new_manifests(&mut self, history: &History) -> AttemptResult<()> {
        let read = self.cache.lifetimes.update(&self.store, history).await?;
        if let Some(writers) = SeenWriters::after(&read, history, self.cache.writers.as_ref()) {
            self.cache.writers = Some(writers);
        }
        self.read_writers(history).await
    }

    async fn describe_fragments(
        &mut self,
        dataset: &Dataset,
        files: &FileListing,
        coverage: &IndexCoverage,
        times_of: Option<(&Arc<TimeField>, &Expiry)>,
        may_move: bool,
    ) -> AttemptResult<(Vec<CachedFragment>, Vec<FragmentTimes>)> {
        let (fragments, pins_rows) = (dataset.get_fragments(), self.options.pins_rows(files));
        let fragment_times = match times_of {
            Some((field, expiry)) => self.time_ranges.refresh(&fragments, files, field, expiry.cutoff).await?,
            None => vec![FragmentTimes { key: None, times: TimeStats::default(), due: DueRows::None }; fragments.len()],
        };

        let data_files: HashSet<_> =
            dataset.iter_fragments().flat_map(|found| &found.files).map(|file| &file.path).collect();
        self.cache.unmergeable.retain(|path| data_files.contains(path));
        if !self.cache.unrewritable.is_empty() {
            let present: HashSet<_> = dataset.iter_fragments().map(cache::files_of).collect();
            self.cache.unrewritable.retain(|files, _| present.contains(files));
        }
        let (mut parts, can_split) = (Vec::new(), can_split(dataset, coverage));
        for (fragment, FragmentTimes { key, times, .. }) in fragments.iter().zip(&fragment_times) {
            let (id, deleted_rows) = (fragment.metadata().id, fragment.count_deletions().await? as u64);
            let bytes_where = |is_there: fn(&DataFile) -> bool| -> u64 {
                fragment.metadata().files.iter().filter(|file| is_there(file)).map(|file| files.file_bytes(file)).sum()
            };
            parts.push(CachedFragment {
                id,
                rows: (fragment.physical_rows().await? as u64).saturating_sub(deleted_rows),
                deleted_rows,
                bytes: files.fragment_bytes(fragment.metadata()),
                cold_bytes: bytes_where(is_cold),
                movable_bytes: if may_move { bytes_where(|file| file.base_id.is_none()) } else { 0 },
                class: coverage.class(id).filter(|_| !pins_rows && self.cache.may_rewrite(fragment.metadata())),
                unindexed: coverage.is_unindexed(id),
                remapped: coverage.is_remapped(id),
                can_split: !self.writes.are_kept()
                    && can_split(fragment.metadata(), files.fragment_bytes(fragment.metadata())),
                key: key.clone(),
                times: times.clone(),
            });
        }
        Ok((parts, fragment_times))
    }

    fn cached_facts(
        &self,
        history: &History,
        fingerprint: &str,
        (expiry, given): (Option<&Expiry>, Option<&GivenRules>),
        is_reconciled: bool,
    ) -> Option<Facts> {
        let cached = self.cache.facts.as_ref().filter(|cached| cached.fingerprint == fingerprint)?;
        // A writer that crashes leaves orphans but no new version, so the fingerprint still matches. The cache
        // therefore expires by the time that such an orphan could be deleted.
        if !(cached.seen_at..cached.seen_at + ORPHAN_MIN_AGE).contains(&wall_clock()) {
            return None;
        }
        let due = |part: &CachedFragment| match expiry {
            Some(expiry) => part.key.as_ref().and_then(|_| part.times.due(DueBy::new(expiry.cutoff, given))),
            None => Some(DueRows::None),
        };
        // A file that blocks expiry can appear without a new version, so the table is read before any row counts as due.
        let is_idle = cached.parts.iter().all(|part| matches!(due(part), Some(DueRows::None)));
        is_idle.then(|| self.facts_from(cached, history, std::iter::repeat(DueRows::None), is_reconciled))
    }

    /// Looks for one file in each tier that the cached facts depend on. A disk can be unmounted without any change to
    /// the table.
    async fn cold_tiers_are_present(&self) -> bool {
        for (prefix, path) in self.cache.facts.iter().flat_map(|cached| &cached.cold.samples) {
            let look = async {
                let prefix = self.store.open_other(prefix).await?;
                AttemptResult::Ok(prefix.objects.head(&prefix.path_of(path)?).await?)
            };
            if look.await.is_err() {
                return false;
            }
        }
        true
    }

    fn facts_from(
        &self,
        cached: &CachedFacts,
        history: &History,
        due: impl Iterator<Item = DueRows>,
        is_reconciled: bool,
    ) -> Facts {
        let mut facts = self.facts_of_the_moment(history);
        facts.parts = cached.parts.iter().zip(due).map(|(cached, due)| part(cached, &due)).collect();
        facts.snapshots = self.snapshots(history, &cached.refs, cached.scrubbed_below);
        (facts.holds, facts.needs_scrub) = (holds(&cached.refs), cached.needs_scrub);
        facts.last_scrub = Some(cached.scrubbed_below).filter(|serial| *serial > 0);
        facts.indices.clone_from(&cached.indices);
        facts.indices_need_refresh = cached.indices_need_upkeep || cached.has_drifted_index;
        facts.has_drifted_index = cached.has_drifted_index;
        facts.absent_columns.clone_from(&cached.absent_columns);
        facts.notices = cached.warnings.iter().map(Warning::to_notice).collect();
        facts.stored_bytes = cached.stored_bytes;
        facts.last_write_at = cached.last_write.map(|(at, _)| at);
        facts.is_last_write_a_bound = cached.last_write.is_some_and(|(_, is_a_bound)| is_a_bound);
        facts.manifest_bytes = history.versions().iter().map(|version| version.file.size).sum();
        let ColdSummary { may_delete, has_unfinished_moves, setup_commits, stored_bytes, is_still_needed, .. } =
            cached.cold;
        facts.unreconciled =
            (self.store.records.is_some() || may_delete) && !is_reconciled || may_delete && has_unfinished_moves;
        facts.needs_cold_tier = is_still_needed || cached.parts.iter().any(|part| part.cold_bytes > 0);
        (facts.stored_cold_bytes, facts.snapshots_before_a_move) = (stored_bytes, setup_commits);
        facts.leftovers_due = cached.orphans_due;
        facts
    }

    /// The facts that need no manifest, and so are never cached.
    fn facts_of_the_moment(&self, history: &History) -> Facts {
        let mut facts = Facts::default();
        facts.sweep_mark = self.is_swept.then(|| swept_mark::MARK.to_owned());
        facts.table_id.clone_from(&self.id);
        facts.unattended_blocker = self.unattended_blocker();
        (facts.merge_costs.per_part, facts.merge_costs.per_merge) = (FRAGMENT_COST, COMPACTION_COST);
        facts.shows_writes_coming = self.store.shows_writes_coming();
        facts.changed_at = Some(history.newest().file.last_modified);
        facts
    }

    /// One snapshot for each version in `history`. A version counts as superseded when the next manifest was stored.
    pub(crate) fn snapshots(&self, history: &History, refs: &[Ref], scrubbed_below: u64) -> Vec<Snapshot> {
        let versions = history.versions();
        let snapshot = |position: usize| {
            let (number, newer) = (versions[position].number, (versions.len() - 1 - position) as u64);
            let mut snapshot = Snapshot::default();
            (snapshot.id, snapshot.serial) = (number.to_string(), Some(number));
            snapshot.superseded_at = versions.get(position + 1).map(|next| next.file.last_modified);
            snapshot.spared_for = self.store.engine.policy.retained_versions().saturating_sub(newer);
            snapshot.has_remains = number < scrubbed_below;
            snapshot.pins = refs.iter().filter(|found| found.version == number).map(Ref::pin).collect();
            snapshot
        };
        (0..versions.len()).map(snapshot).collect()
    }
}

fn part(cached: &CachedFragment, due: &DueRows) -> Part {
    let mut part = Part::default();
    part.id = PartId(cached.id);
    part.rows = cached.rows;
    part.deleted_rows = cached.deleted_rows;
    part.bytes = cached.bytes;
    (part.cold_bytes, part.movable_bytes) = (cached.cold_bytes, cached.movable_bytes);
    part.time = cached.times.range();
    part.due_rows = due.count(cached.rows);
    part.null_times = cached.times.nulls;
    part.unreadable_times = cached.times.unreadable;
    part.unindexed_rows = if cached.unindexed { cached.rows } else { 0 };
    part.merge_class = cached.class;
    part.can_split = cached.can_split;
    part.shares = cached.times.shares(due);
    part.extra_snapshots = cached.remapped.into();
    part
}

/// A hash of the listed manifests, tags and branches, and of the text `request`.
pub(crate) fn fingerprint(history: &History, refs: &[ObjectMeta], request: &str) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(request.as_bytes());
    // Nothing that is cached depends on a sweep's marks or on the id, and stored times only repeat what was read.
    let refs = refs.iter().filter(|file| {
        !swept_mark::is_left_by_a_sweep(file)
            && !table_id::is_id(file)
            && !crate::table::stored_cache::is_stored_cache(file)
            && write_times::version_in(file).is_none()
    });
    for file in history.versions().iter().map(|version| &version.file).chain(refs) {
        hasher.update(file.location.as_ref().as_bytes());
        hasher.update(file.e_tag.as_deref().unwrap_or_default().as_bytes());
        hasher.update(&file.size.to_le_bytes());
        hasher.update(&file.last_modified.timestamp_micros().to_le_bytes());
    }
    hasher.finalize().to_hex().to_string()
}

/// Why some indices are not updated, or some fragments are not compacted.
fn left_alone(dataset: &Dataset, coverage: &IndexCoverage, cache: &TableCache) -> Vec<Warning> {
    let mut warnings: Vec<_> = coverage.left_alone.values().cloned().collect();
    if !cache.unmergeable.is_empty() {
        warnings.push(Warning::DictionaryOverflow);
    }
    let candidates = dataset.iter_fragments().filter(|_| !cache.unrewritable.is_empty());
    let (fragments, causes): (Vec<_>, Vec<_>) = candidates
        .filter_map(|fragment| Some((fragment.id, cache.unrewritable.get(&cache::files_of(fragment))?)))
        .unzip();
    warnings.extend(causes.first().map(|cause| Warning::NotRewritable { fragments, cause: (*cause).clone() }));
    warnings
}

fn warnings(location: &Location, dataset: &Dataset, coverage: &IndexCoverage, cache: &TableCache) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if dataset.config().contains_key("lance.auto_cleanup.interval") {
        warnings.push(Warning::AutoCleanup);
    }
    warnings.extend(left_alone(dataset, coverage, cache));
    let bases: HashSet<_> =
        dataset.iter_fragments().flat_map(|fragment| &fragment.files).map(|file| file.base_id).collect();
    if bases.into_iter().any(|base| clones::is_borrowed(dataset.manifest(), location, base)) {
        warnings.extend(clones::sources(dataset.manifest()).into_iter().map(|source| Warning::ShallowClone { source }));
    }
    warnings
}
