//! An open table: what it has loaded and cached. Operations are methods of it, and have their own files.

pub(crate) mod cache;
mod clients;
pub(crate) mod drift;
pub(crate) mod listings;
pub(crate) mod stored_cache;
mod write_times;

use std::sync::Arc;
use std::time::SystemTime;

use lake_engine::internal::notices::disk_nearly_full;
use lake_engine::{Cache, Error, Location, OpenOptions};
use object_store::ObjectMeta;

use self::cache::TableCache;
use self::write_times::KnownWrites;
use crate::clients::ClientOptions;
use crate::cold::prefix_records;
use crate::failure::{AttemptResult, Failure};
use crate::releases::LanceRelease;
use crate::storage::engine_state::EngineState;
use crate::storage::table_store::{History, TableStore, Version};
use crate::time::range_cache::TimeRangeCache;
use crate::versions::commit_log::CommitLog;
use crate::versions::files::FileListing;
use crate::versions::loaded::LoadedVersion;
use crate::versions::{managed_mark, swept_mark, table_id, write_times as stored_times, writers};

pub(crate) struct LanceTable {
    pub(crate) store: TableStore,
    pub(crate) cache: TableCache,
    pub(crate) time_ranges: TimeRangeCache,
    pub(crate) commit_log: CommitLog,
    pub(crate) writes: KnownWrites,
    /// The cache as it was passed to `open`. It is handed back unchanged unless a version has been loaded.
    pub(crate) unchanged: Option<Cache>,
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
    /// See [`OpenOptions::retrains_indices`].
    pub(crate) retrains: bool,
    /// The oldest writer that was recorded in the table when its refs were last listed.
    pub(crate) recorded_writer: Option<LanceRelease>,
    /// Whether it had a record of a cold prefix then.
    pub(crate) has_prefix_records: bool,
    /// Whether it had the mark of a sweep then.
    pub(crate) is_swept: bool,
    /// Whether it had the mark of a namespace that manages its versions then.
    pub(crate) is_managed: bool,
    /// The id that it had then.
    pub(crate) id: Option<String>,
    /// Whether the writers in the cache have been checked against the table since it was opened.
    pub(crate) has_read_writers: bool,
    /// When the running call last found the table ready for a change, if it has.
    pub(crate) changing_since: Option<SystemTime>,
    /// Whether another writer has committed since the table was first loaded.
    is_busy: bool,
}

impl LanceTable {
    pub(crate) async fn open(engine: &EngineState, location: &Location, options: OpenOptions) -> AttemptResult<Self> {
        let OpenOptions { cache: stored, engine_options, gate, retrains_indices: retrains, .. } = options;
        let (options, mut store) = (
            ClientOptions::parse(&engine_options)?,
            TableStore::of_table(engine, location).await?.with_quick_small_reads().await,
        );
        store.gate = gate;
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
            commit_log: CommitLog::default(),
            writes: KnownWrites::default(),
            unchanged: stored,
            latest: None,
            files: None,
            current_files: None,
            history,
            records_caught_up: false,
            options,
            recorded_writer: None,
            has_prefix_records: false,
            is_swept: false,
            is_managed: false,
            retrains,
            id: None,
            has_read_writers: false,
            changing_since: None,
            is_busy: false,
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
        Ok(self.note_refs(files))
    }

    fn note_refs(&mut self, files: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
        self.recorded_writer = Some(writers::recorded(&self.store, &files));
        self.has_prefix_records = prefix_records::has_any(&self.store, &files);
        self.is_swept = files.iter().any(swept_mark::is_mark);
        self.is_managed = managed_mark::is_among(&self.store, &files);
        self.id = table_id::among(&files);
        self.writes.file = stored_times::file_among(&files);
        files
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
        self.is_busy |= self.latest.is_some() && !self.knows(history.newest());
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
        // A maintainer times its commits by the other writers'.
        if !self.is_busy && self.current_files.is_none() {
            latest.guard.presume_newest();
        }
        Ok(latest)
    }

    /// Whether this version is the one that was last loaded, or one that was committed on top of that.
    fn knows(&self, version: &Version) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.version == *version || latest.guard.has_committed(version))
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
        let files = FileListing::list(&self.store, None).await?;
        Ok(self.note_files(latest, files))
    }

    /// `files` must have been listed after `latest` was committed.
    pub(crate) fn note_files(&mut self, latest: &LoadedVersion, files: FileListing) -> Arc<FileListing> {
        self.files.insert((latest.version.clone(), Arc::new(files))).1.clone()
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
    pub(crate) async fn after_a_call(&mut self) {
        if let Some(since) = self.changing_since.take() {
            self.store.remove_remnants(since).await;
        }
    }

    pub(crate) fn refusal(&self, reason: String) -> Failure {
        Error::Refused { location: self.store.name().to_string(), reason }.into()
    }

    /// For a step that cannot do a part of its work and leave the rest.
    pub(crate) fn lacks_room(&self, bytes: u64) -> Failure {
        self.refusal(disk_nearly_full(bytes).message)
    }

    pub(crate) async fn has_new_history(&self) -> bool {
        self.store.history().await.is_ok_and(|history| Some(history) != self.history)
    }
}
