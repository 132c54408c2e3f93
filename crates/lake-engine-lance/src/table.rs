use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use lake_engine::{
    Cache, Changes, Column, Error, Expired, Expiry, Facts, FactsOptions, Gate, Group, Inspection, Location, Notice,
    PartId, Provenance, Result, RowFilter, RowRules, Selector, Share, SweepGroups, Table, TimeColumn, Timestamp,
    Traces, Work,
};
use lance::Dataset;
use object_store::ObjectMeta;

use crate::LanceEngine;
use crate::clients::ClientOptions;
use crate::cold::prefix_records;
use crate::facts::cache::TableCache;
use crate::failure::{AttemptResult, Failure, retrying};
use crate::filter;
use crate::operations::compact::{COMPACTION_ROUNDS, CompactionRound, RewriteScope, pieces};
use crate::operations::expire::BusyFragments;
use crate::storage::table_store::{History, TableStore, Version};
use crate::time::column;
use crate::time::field::{GivenRules, TimeField};
use crate::time::range_cache::TimeRangeCache;
use crate::versions::clones;
use crate::versions::commit_log::CommitLog;
use crate::versions::files::FileListing;
use crate::versions::loaded::LoadedVersion;
use crate::versions::swept_mark;
use crate::versions::writers::{self, LanceRelease};

/// An open table. Each operation is one attempt on the newest version, and has its own file in `operations`.
pub(crate) struct LanceTable {
    pub(crate) store: TableStore,
    pub(crate) cache: TableCache,
    pub(crate) time_ranges: TimeRangeCache,
    pub(crate) row_rules: Option<GivenRules>,
    /// The shares of the fragments that have lost rows to expiry since the row rules were set.
    pub(crate) expired_shares: Vec<Share>,
    pub(crate) commit_log: CommitLog,
    /// The cache as it was passed to `open`. It is handed back unchanged unless a version has been loaded.
    unchanged: Option<Cache>,
    latest: Option<Arc<LoadedVersion>>,
    /// The last listing of all files, and the version that was the newest at that time.
    files: Option<(Version, Arc<FileListing>)>,
    /// The files of the version that `current_facts` last described, until `facts` is called. While it is set,
    /// compaction and index refresh list only the recent versions too.
    pub(crate) current_files: Option<Arc<FileListing>>,
    /// The versions that the last attempt worked from.
    pub(crate) history: Option<History>,
    /// Whether the table's external records have been checked and brought up to date.
    pub(crate) records_caught_up: bool,
    pub(crate) options: ClientOptions,
    /// The oldest writer that was recorded in the table when its refs were last listed.
    pub(crate) recorded_writer: Option<LanceRelease>,
    /// Whether it had a record of a cold prefix then.
    pub(crate) has_prefix_records: bool,
    /// Whether it had the mark of a sweep then.
    pub(crate) is_swept: bool,
    /// Whether the writers in the cache have been checked against the table since it was opened.
    pub(crate) has_read_writers: bool,
    /// When the running call last found the table ready for a change, if it has.
    pub(crate) changing_since: Option<SystemTime>,
}

impl LanceTable {
    pub(crate) async fn open(engine: &LanceEngine, location: &Location, stored: Option<Cache>) -> AttemptResult<Self> {
        let store = TableStore::open(engine, location).await?;
        // A table that has a cache is known to have existed. Skipping the check saves a listing for every idle table.
        let history = match stored {
            Some(_) => None,
            None => Some(store.history().await?),
        };
        let cache = stored.as_ref().and_then(TableCache::decode).unwrap_or_default();
        let parts = cache.facts.iter().flat_map(|cached| &cached.parts);
        let time_ranges =
            TimeRangeCache::with_cached(parts.filter_map(|part| Some((part.key.clone()?, part.times.clone()))));
        Ok(Self {
            store,
            cache,
            time_ranges,
            row_rules: None,
            expired_shares: Vec::new(),
            commit_log: CommitLog::default(),
            unchanged: stored,
            latest: None,
            files: None,
            current_files: None,
            history,
            records_caught_up: false,
            options: ClientOptions::default(),
            recorded_writer: None,
            has_prefix_records: false,
            is_swept: false,
            has_read_writers: false,
            changing_since: None,
        })
    }

    pub(crate) async fn list_versions(&mut self) -> AttemptResult<History> {
        Ok(self.history.insert(self.store.history().await?).clone())
    }

    /// At least the versions from the last one whose writer has been read. External records are checked against all.
    pub(crate) async fn list_unseen_versions(&mut self) -> AttemptResult<History> {
        if let Some(seen) = self.cache.writers.as_ref().filter(|_| self.store.records.is_none()) {
            let loaded = self.latest.as_ref().map_or(u64::MAX, |latest| latest.version.number);
            let recent = self.store.history_from(seen.up_to.0.min(loaded)).await?;
            if seen.continues_in(&recent) {
                return Ok(recent);
            }
        }
        self.list_versions().await
    }

    pub(crate) async fn list_refs(&mut self) -> AttemptResult<Vec<ObjectMeta>> {
        let files = self.store.list_refs().await?;
        self.recorded_writer = Some(writers::recorded(&self.store, &files));
        self.has_prefix_records = prefix_records::has_any(&self.store, &files);
        self.is_swept = files.iter().any(swept_mark::is_mark);
        Ok(files)
    }

    /// Lists the table's versions. If the table has external records, this also checks that they belong to it, and that
    /// the newest version has one.
    pub(crate) async fn catch_up_records(&mut self) -> AttemptResult<History> {
        let Some(records) = self.store.records.clone() else { return self.list_versions().await };
        let history = records.catch_up(&self.store).await?;
        self.records_caught_up = true;
        Ok(self.history.insert(history).clone())
    }

    /// Loads the newest version in `history`, unless it is already loaded.
    pub(crate) async fn load_latest_in(&mut self, history: &History) -> AttemptResult<Arc<LoadedVersion>> {
        let will_do = |latest: &&Arc<LoadedVersion>| {
            latest.version == *history.newest() && (latest.has_whole_history || !history.is_whole)
        };
        if let Some(latest) = self.latest.as_ref().filter(will_do) {
            return Ok(latest.clone());
        }
        self.unchanged = None;
        if self.latest.take().is_none_or(|old| history.find(old.version.number) != Some(&old.version)) {
            self.time_ranges.forget_contents();
        }
        let latest = Box::pin(LoadedVersion::load(&self.store, history)).await?;
        Ok(self.latest.insert(Arc::new(latest)).clone())
    }

    pub(crate) async fn load_latest(&mut self) -> AttemptResult<Arc<LoadedVersion>> {
        let history = self.list_versions().await?;
        self.load_latest_in(&history).await
    }

    /// The version that was last loaded, which may be out of date, or else the newest.
    pub(crate) async fn latest_known(&mut self) -> AttemptResult<Arc<LoadedVersion>> {
        match &self.latest {
            Some(latest) => Ok(latest.clone()),
            None => self.load_latest().await,
        }
    }

    pub(crate) fn last_loaded(&self) -> Option<&LoadedVersion> {
        self.latest.as_deref()
    }

    /// Loads the newest version for an operation that commits, after bringing any external records up to date.
    pub(crate) async fn load_for_commit(&mut self) -> AttemptResult<Arc<LoadedVersion>> {
        let history =
            if self.records_caught_up { self.list_versions().await? } else { self.catch_up_records().await? };
        let latest = self.load_latest_in(&history).await?;
        self.prepare_to_change(&history).await?;
        Ok(latest)
    }

    /// Loads the newest version for a commit that reads no older one.
    pub(crate) async fn load_for_upkeep(&mut self) -> AttemptResult<Arc<LoadedVersion>> {
        if self.current_files.is_none() || self.store.records.is_some() {
            return self.load_for_commit().await;
        }
        let history = self.list_unseen_versions().await?;
        let latest = self.load_latest_in(&history).await?;
        self.prepare_to_change(&history).await?;
        Ok(latest)
    }

    pub(crate) async fn list_files(&mut self, latest: &LoadedVersion) -> AttemptResult<Arc<FileListing>> {
        let files = Arc::new(FileListing::list(&self.store).await?);
        self.files = Some((latest.version.clone(), files.clone()));
        Ok(files)
    }

    /// A listing that includes every file of `latest`.
    pub(crate) async fn files_of(&mut self, latest: &LoadedVersion) -> AttemptResult<Arc<FileListing>> {
        match &self.files {
            Some((version, files)) if *version == latest.version => Ok(files.clone()),
            _ => self.list_files(latest).await,
        }
    }

    /// A listing that may be out of date. That is good enough for sizes, because manifests record them too.
    pub(crate) async fn recent_files(&mut self, latest: &LoadedVersion) -> AttemptResult<Arc<FileListing>> {
        match &self.files {
            Some((_, files)) => Ok(files.clone()),
            None => self.list_files(latest).await,
        }
    }

    /// Like [`Self::recent_files`], but it lists nothing for a caller that reads only the current version.
    pub(crate) async fn files_for_sizes(&mut self, latest: &LoadedVersion) -> AttemptResult<Arc<FileListing>> {
        match self.current_files.clone() {
            Some(files) => Ok(files),
            None => self.recent_files(latest).await,
        }
    }

    /// Ends a call. If the table was dropped meanwhile, nothing of the call stays where the table was.
    async fn after_a_call(&mut self) {
        if let Some(since) = self.changing_since.take() {
            self.store.remove_remnants(since).await;
        }
    }

    pub(crate) fn time_field(&self, dataset: &Dataset, column: &TimeColumn) -> Result<Arc<TimeField>> {
        TimeField::find(dataset.manifest(), column, self.row_rules.as_ref()).map(Arc::new)
    }

    pub(crate) fn refusal(&self, reason: String) -> Failure {
        Error::Refused { location: self.store.location.to_string(), reason }.into()
    }

    /// For a step that cannot do a part of its work and leave the rest.
    pub(crate) fn lacks_room(&self, bytes: u64) -> Failure {
        self.refusal(Notice::disk_nearly_full(bytes).message)
    }

    async fn has_new_history(&self) -> bool {
        self.store.history().await.is_ok_and(|history| Some(history) != self.history)
    }
}

#[async_trait]
impl Table for LanceTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        let latest = retrying!(self, self.load_latest())?;
        Ok(column::columns(latest.dataset.schema()))
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        retrying!(self, self.try_facts(options)).map(|facts| self.with_room(facts, options))
    }

    async fn current_facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        retrying!(self, self.try_current_facts(options)).map(|facts| self.with_room(facts, options))
    }

    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work> {
        let mut busy = BusyFragments::default();
        let mut total = retrying!(self, self.try_expire(expiry, provenance, &mut busy))?;
        if !busy.is_empty() {
            match retrying!(self, self.try_expire(expiry, provenance, &mut BusyFragments::default())) {
                Err(Error::Conflict { .. }) if total.rows_expired > 0 => {}
                rest => total += rest?,
            }
        }
        Ok(total)
    }

    async fn compact(&mut self, groups: &[Group], provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        if self.last_loaded().is_none_or(|latest| latest.dataset.manifest().index_section.is_some()) {
            total += retrying!(self, Box::pin(self.drain_reuse_index(provenance)))?;
        }
        for round in 0..COMPACTION_ROUNDS {
            let groups = pieces::for_round(round, groups, self.last_loaded());
            let CompactionRound { work, lost_a_race } =
                retrying!(self, self.try_compact(&groups, RewriteScope::HotOnly, provenance))?;
            // Each round meets the same groups that do not fit.
            total.bytes_awaiting_room = 0;
            total += work;
            if !lost_a_race {
                break;
            }
        }
        Ok(total)
    }

    async fn refresh_indices(&mut self, provenance: &Provenance) -> Result<Work> {
        retrying!(self, self.try_refresh_indices(provenance))
    }

    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, provenance: &Provenance) -> Result<Work> {
        retrying!(self, self.try_move(parts, tier, provenance))
    }

    async fn recall(&mut self, provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        while let Some(work) = retrying!(self, self.try_recall(provenance))? {
            total += work;
        }
        Ok(total)
    }

    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool> {
        retrying!(self, self.try_adopt(provenance))
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        retrying!(self, self.try_clean_up(grace, false))
    }

    async fn reconcile(&mut self) -> Result<Work> {
        retrying!(self, self.try_reconcile())
    }

    async fn hold(&mut self, name: &str) -> Result<()> {
        retrying!(self, self.try_hold(name))
    }

    async fn release(&mut self, name: &str) -> Result<bool> {
        retrying!(self, self.try_release(name))
    }

    async fn expiries(&mut self) -> Result<Vec<Expired>> {
        retrying!(self, self.try_expiries())
    }

    async fn undo(&mut self, expired: &Expired) -> Result<u64> {
        retrying!(self, self.try_undo(expired, &[]))
    }

    async fn scrub(&mut self, provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        retrying!(self, self.try_scrub(provenance, &mut total)).map(|()| total)
    }

    async fn erase(&mut self, grace: Duration) -> Result<Work> {
        retrying!(self, self.try_clean_up(grace, true))
    }

    async fn remains(&mut self) -> Result<Vec<String>> {
        let remains = retrying!(self, self.try_remains())?;
        Ok(remains.iter().map(ToString::to_string).collect())
    }

    async fn changes_since(&mut self, serial: u64) -> Result<Changes> {
        retrying!(self, self.try_changes_since(serial))
    }

    async fn scrub_has_lasted(&mut self, serial: u64) -> Result<bool> {
        retrying!(self, self.try_scrub_has_lasted(serial))
    }

    async fn find(&mut self, selector: &Selector) -> Result<u64> {
        retrying!(self, self.try_find(selector))
    }

    async fn forget(&mut self, selectors: &[Selector], provenance: &Provenance) -> Result<Vec<u64>> {
        retrying!(self, self.try_forget(selectors, provenance))
    }

    async fn traces(&mut self, selectors: &[Selector]) -> Result<Vec<Traces>> {
        retrying!(self, self.try_traces(selectors))
    }

    async fn undo_except(&mut self, expired: &Expired, forgotten: &[Selector]) -> Result<u64> {
        retrying!(self, self.try_undo(expired, forgotten))
    }

    fn set_row_rules(&mut self, rules: Arc<RowRules>) -> Result<()> {
        (self.row_rules, self.expired_shares) = (Some(GivenRules::new(rules)), Vec::new());
        Ok(())
    }

    async fn check_filter(&mut self, row_filter: &RowFilter) -> Result<()> {
        filter::check(retrying!(self, self.load_latest())?.dataset.schema(), row_filter)
    }

    async fn due_times(&mut self, part: PartId, expiry: &Expiry, older_than: Timestamp) -> Result<Vec<Timestamp>> {
        retrying!(self, self.try_due_times(part, expiry, older_than))
    }

    fn expired_shares(&self) -> Result<Vec<Share>> {
        Ok(Share::sum(self.expired_shares.clone()))
    }

    async fn find_held(&mut self, selector: &Selector) -> Result<Vec<u64>> {
        retrying!(self, self.try_find_held(selector))
    }

    async fn lineage(&mut self) -> Result<Vec<u64>> {
        retrying!(self, self.try_lineage())
    }

    async fn inspect(&mut self) -> Result<Inspection> {
        retrying!(self, self.try_inspect())
    }

    async fn sources(&mut self) -> Result<Vec<Location>> {
        // A sweep asks this of every table after its facts, so an idle table must not be loaded for it.
        let sources = match (&self.latest, &self.cache.facts) {
            (Some(latest), _) => clones::sources(latest.dataset.manifest()),
            (None, Some(cached)) if self.recorded_writer.is_some() => cached.sources.clone(),
            _ => clones::sources(retrying!(self, self.load_latest())?.dataset.manifest()),
        };
        Ok(sources.into_iter().map(Location::new).collect())
    }

    async fn protect_source(&mut self, source: &Location) -> Result<()> {
        retrying!(self, clones::protect(&self.store, source.as_str()))
    }

    async fn mark_as_swept(&mut self) -> Result<()> {
        swept_mark::write(&self.store).await.map_err(|error| Failure::from(error).into_error(&self.store.location))
    }

    async fn record_sweep_groups(&mut self, groups: &SweepGroups) -> Result<()> {
        retrying!(self, async { AttemptResult::Ok(swept_mark::write_groups(&self.store, groups).await?) })
    }

    async fn sweep_groups(&mut self) -> Result<Option<SweepGroups>> {
        retrying!(self, async { AttemptResult::Ok(swept_mark::read_groups(&self.store).await?) })
    }

    fn set_option(&mut self, name: &str, value: &str) -> Result<()> {
        self.options.set(name, value)
    }

    fn set_gate(&mut self, gate: Arc<dyn Gate>) {
        self.store.set_gate(gate);
    }

    fn cache(&self) -> Option<Cache> {
        self.unchanged.clone().or_else(|| self.cache.encode())
    }
}
