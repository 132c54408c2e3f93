//! Transfers fragments' data files to or from a cold tier. It copies the files, verifies the copies, and then makes one
//! commit that refers to them.
//!
//! The commit is an `Update` of whole fragments. Unlike Lance's other operations, that keeps fragment ids, row ids,
//! deletion files and index coverage. The copies get new names, because Lance's cleanup identifies files by name alone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::{Provenance, Timestamp, Work, wall_clock};
use lance::dataset::fragment::FileFragment;
use lance::dataset::transaction::Operation;
use lance_table::format::{DataFile, Fragment};
use object_store::ObjectStoreExt;

use crate::cold::blobs;
use crate::cold::copy::{StoreFile, copy};
use crate::failure::{AttemptResult, Failure, stale};
use crate::layout::cold::MoveId;
use crate::storage::fsync;
use crate::storage::table_store::TableStore;
use crate::table::LanceTable;
use crate::versions::commit_guard::same_rows;
use crate::versions::loaded::LoadedVersion;

/// A transfer that takes longer than this is not committed. That leaves a wide margin before its copies are deleted as
/// orphans, after seven days.
const GIVE_UP_AFTER: TimeDelta = TimeDelta::days(1);
const COPIES_AT_ONCE: usize = 4;
const COMMIT_ATTEMPTS: usize = 8;

/// A place that holds data files: the table's own directory, or a cold prefix.
#[derive(Clone)]
pub(crate) struct DataLocation {
    pub(crate) base: Option<u32>,
    pub(crate) store: TableStore,
}

fn data(name: &str) -> String {
    format!("data/{name}")
}

struct FileCopy {
    from: TableStore,
    source: String,
    target: String,
    bytes: u64,
    /// True for a managed blob. It keeps its name, and other fragments may need the same file.
    shared: bool,
}

struct Transfer {
    id: MoveId,
    to: DataLocation,
    jobs: Vec<FileCopy>,
    /// The new name of each data file, keyed by its old base and name.
    renamed: HashMap<(Option<u32>, String), String>,
    deadline: Timestamp,
}

impl Transfer {
    async fn plan(
        latest: &LoadedVersion,
        fragments: &[Fragment],
        from: &[DataLocation],
        to: DataLocation,
    ) -> AttemptResult<Self> {
        let deadline = wall_clock() + GIVE_UP_AFTER;
        let mut transfer = Self { id: MoveId::random(), to, jobs: Vec::new(), renamed: HashMap::new(), deadline };
        let location_of = |base| from.iter().find(|location| location.base == base);
        let has_sidecars = latest.dataset.schema().fields_pre_order().any(|field| field.is_blob_v2());
        let mut managed = BTreeSet::new();
        for fragment in fragments {
            for (file, location) in fragment.files.iter().filter_map(|file| Some((file, location_of(file.base_id)?))) {
                transfer.add_data_file(file, location, has_sidecars).await?;
            }
            managed.extend(blobs::of_fragment(&FileFragment::new(latest.dataset.clone(), fragment.clone())).await?);
        }
        for (blob, location) in managed
            .into_iter()
            .filter(|blob| !blob.names_its_base)
            .filter_map(|blob| location_of(blob.base).map(|location| (blob, location)))
        {
            let bytes = location.store.objects.head(&location.store.path_of(&blob.path)?).await?.size;
            transfer.jobs.push(FileCopy {
                from: location.store.clone(),
                source: blob.path.clone(),
                target: blob.path,
                bytes,
                shared: true,
            });
        }
        Ok(transfer)
    }

    async fn add_data_file(&mut self, file: &DataFile, from: &DataLocation, has_sidecars: bool) -> AttemptResult<()> {
        let source = data(&file.path);
        let size = from.store.objects.head(&from.store.path_of(&source)?).await?.size;
        if file.file_size_bytes.get().is_some_and(|recorded| recorded.get() != size) {
            return Err(lance::Error::corrupt_file_named(&source, "its size is not the one in the manifest").into());
        }
        let directory = source.trim_end_matches(".lance").to_owned();
        let mut pieces = vec![(".lance".to_owned(), size)];
        if has_sidecars {
            let listed: Vec<_> = from.store.objects.list(Some(&from.store.path_of(&directory)?)).try_collect().await?;
            let ends = listed
                .iter()
                .map(|sidecar| (from.store.relative(&sidecar.location)[directory.len()..].to_owned(), sidecar.size));
            pieces.extend(ends.filter(|(end, _)| end.ends_with(".blob")));
        }
        let stem = match self.to.base {
            Some(_) => self.id.cold_stem(self.renamed.len(), pieces.iter().map(|(_, bytes)| bytes).sum()),
            None => self.id.hot_stem(self.renamed.len()),
        };
        for (position, (end, bytes)) in pieces.into_iter().enumerate() {
            let source = if position == 0 { source.clone() } else { format!("{directory}{end}") };
            let target = data(&format!("{stem}{end}"));
            self.jobs.push(FileCopy { from: from.store.clone(), source, target, bytes, shared: false });
        }
        self.renamed.insert((file.base_id, file.path.clone()), format!("{stem}.lance"));
        Ok(())
    }

    async fn copy(&self) -> lance::Result<()> {
        let copy_one = |(number, job): (usize, &FileCopy)| {
            // A blob is staged under a data file's name, so that a later cleanup deletes it if the copy is interrupted.
            let stem = self.id.cold_stem(self.renamed.len() + number, 0);
            let staging = if job.shared { data(&format!("{stem}.lance")) } else { job.target.clone() };
            let (from, to, source, target, bytes) =
                (job.from.clone(), &self.to.store, job.source.clone(), job.target.clone(), job.bytes);
            async move {
                tracing::debug!(source, target, "copying");
                copy(StoreFile { store: &from, path: &source }, StoreFile { store: to, path: &target }, &staging, bytes)
                    .await
            }
        };
        let copies: Vec<_> = self.jobs.iter().enumerate().map(copy_one).collect();
        stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;
        if let Some(directory) = &self.to.store.directory {
            fsync::sync_directories(directory, self.jobs.iter().map(|job| job.target.as_str()).collect()).await?;
        }
        Ok(())
    }

    /// Returns `fragment` with its files replaced by their copies, or `None` if none of them was copied. The fragment
    /// keeps its present deletion file.
    fn apply(&self, fragment: &Fragment) -> Option<Fragment> {
        let mut moved = fragment.clone();
        for file in &mut moved.files {
            if let Some(name) = self.renamed.get(&(file.base_id, file.path.clone())) {
                (file.base_id, file.path) = (self.to.base, name.clone());
            }
        }
        (moved.files != fragment.files).then_some(moved)
    }

    /// Deletes the copies, unless a commit that refers to them may have succeeded. A later cleanup deletes any that
    /// stay.
    async fn discard(&self, tried: &[Arc<LoadedVersion>]) {
        let entry = |name: &String| if self.to.base.is_some() { format!("cold/{name}") } else { data(name) };
        if self.renamed.values().map(entry).any(|entry| tried.iter().any(|latest| latest.guard.has_sent(&entry))) {
            return;
        }
        let own = self.jobs.iter().filter(|job| !job.shared);
        self.to.store.discard(own.filter_map(|job| self.to.store.path_of(&job.target).ok()).collect()).await;
    }
}

impl LanceTable {
    /// Transfers to `to` those files of `fragments` that are in one of the locations `from`. It leaves out the fragments
    /// that would leave a disk nearly full.
    pub(crate) async fn transfer(
        &mut self,
        latest: &LoadedVersion,
        fragments: &[Fragment],
        from: &[DataLocation],
        to: DataLocation,
        provenance: &Provenance,
    ) -> AttemptResult<Work> {
        let files = self.recent_files(latest).await?;
        let (mut fitting, mut rooms, mut waiting) = (Vec::new(), Vec::new(), 0);
        for fragment in fragments {
            let bytes = files.fragment_bytes(fragment);
            match to.store.reserve(bytes) {
                Some(room) => {
                    fitting.push(fragment.clone());
                    rooms.push(room);
                }
                None => waiting += bytes,
            }
        }
        let mut work = Work::default();
        if !fitting.is_empty() {
            work = self.copy_and_commit(latest, &fitting, from, to, provenance).await?;
        }
        work.bytes_awaiting_room = waiting;
        Ok(work)
    }

    async fn copy_and_commit(
        &mut self,
        latest: &LoadedVersion,
        fragments: &[Fragment],
        from: &[DataLocation],
        to: DataLocation,
        provenance: &Provenance,
    ) -> AttemptResult<Work> {
        let transfer = Transfer::plan(latest, fragments, from, to).await?;
        let mut tried = Vec::new();
        let result = match transfer.copy().await {
            Ok(()) => self.commit_transfer(&transfer, latest, fragments, provenance, &mut tried).await,
            // Another program's cleanup may have deleted a source. The error stays a Lance error so that it is retried.
            Err(error) if error.is_not_found() => Err(error.into()),
            Err(error) => Err(transfer.to.store.name_in_error(error.into())),
        };
        if !result.as_ref().is_ok_and(|work| work.parts_moved > 0) {
            transfer.discard(&tried).await;
        }
        result
    }

    /// Commits the copies. After a conflict only the commit is repeated, with the same copies and the fragments as they
    /// are by then.
    async fn commit_transfer(
        &mut self,
        transfer: &Transfer,
        planned_on: &LoadedVersion,
        planned: &[Fragment],
        provenance: &Provenance,
        tried: &mut Vec<Arc<LoadedVersion>>,
    ) -> AttemptResult<Work> {
        let base =
            |latest: &LoadedVersion| transfer.to.base.map(|id| latest.dataset.manifest().base_paths.get(&id).cloned());
        let mut lost = None;
        for _ in 0..COMMIT_ATTEMPTS {
            let history = self.list_versions().await?;
            let latest = self.load_latest_in(&history).await?;
            if history.find(planned_on.version.number) != Some(&planned_on.version) || base(&latest) != base(planned_on)
            {
                return Err(stale(planned_on.version.number, "the table was replaced during the copy").into());
            }
            // Only the managed blobs of live rows were copied, so a fragment whose rows have changed may lack some.
            let fits = |now: &Fragment| {
                !latest.dataset.manifest().has_managed_blobs() || planned.iter().any(|then| same_rows(then, now))
            };
            let pairs = latest
                .dataset
                .iter_fragments()
                .filter_map(|now| Some((now.clone(), transfer.apply(now).filter(|_| fits(now))?)));
            let (sources, updated_fragments): (Vec<_>, Vec<_>) = pairs.unzip();
            let mut work = Work::default();
            if sources.is_empty() {
                return Ok(work);
            }
            work.parts_moved = sources.len() as u64;
            let stems: HashSet<_> = updated_fragments
                .iter()
                .flat_map(|fragment| &fragment.files)
                .map(|file| data(file.path.trim_end_matches(".lance")))
                .collect();
            let is_used = |job: &&FileCopy| {
                job.shared
                    || stems.contains(
                        job.target
                            .strip_suffix(".lance")
                            .or(job.target.rsplit_once('/').map(|(stem, _)| stem))
                            .unwrap_or_default(),
                    )
            };
            work.bytes_moved = transfer.jobs.iter().filter(is_used).map(|job| job.bytes).sum();
            for (old, new) in sources.iter().zip(&updated_fragments) {
                self.time_ranges.derive(std::slice::from_ref(old), new);
            }

            tried.push(latest.clone());
            match Box::pin(latest.commit_tiering(update(updated_fragments), sources, provenance, transfer.deadline))
                .await
                .map_err(Failure::from)
            {
                Ok(()) => return Ok(work),
                Err(failure) if failure.is_conflict() => lost = Some(failure),
                Err(failure) => return Err(failure),
            }
        }
        // Report a final error. A conflict would be retried from the start, which would copy everything again.
        Err(lost.map_or_else(
            || lance::Error::internal("no commit was tried").into(),
            |failure| failure.into_error(self.store.name()).into(),
        ))
    }
}

fn update(updated_fragments: Vec<Fragment>) -> Operation {
    Operation::Update {
        updated_fragments,
        removed_fragment_ids: Vec::new(),
        new_fragments: Vec::new(),
        fields_modified: Vec::new(),
        compacted_sstables: Vec::new(),
        fields_for_preserving_frag_bitmap: Vec::new(),
        update_mode: None,
        inserted_rows_filter: None,
        updated_fragment_offsets: None,
    }
}
