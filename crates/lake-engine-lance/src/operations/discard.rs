//! Deletes the files that an attempt wrote and did not commit. Otherwise every lost race would leave orphans, which take
//! up space and block erasure for a week.
//!
//! A file is never discarded while a commit that names it may have succeeded.

use lance::index::DatasetIndexExt;
use lance_table::format::Fragment;
use uuid::Uuid;

use crate::table::LanceTable;
use crate::versions::files::data_entry;
use crate::versions::loaded::LoadedVersion;

impl LanceTable {
    /// Discards the data files of fragments that this attempt wrote.
    pub(super) async fn discard(&self, base: &LoadedVersion, outputs: Vec<Fragment>) {
        let files = outputs.iter().flat_map(|fragment| &fragment.files).filter(|file| file.base_id.is_none());
        self.discard_files(base, files.filter_map(data_entry).collect()).await;
    }

    /// Discards files, given by their paths in the table.
    pub(super) async fn discard_files(&self, base: &LoadedVersion, paths: Vec<String>) {
        let unsent = paths.iter().filter(|path| !base.guard.has_sent(path));
        self.store.discard(unsent.filter_map(|path| self.store.path_of(path).ok()).collect()).await;
    }

    /// Discards the index segments that this attempt's commits have offered to the table in vain.
    pub(super) async fn discard_refused_segments(&self, base: &LoadedVersion) {
        self.discard_segments(base, base.guard.coverage.take_written()).await;
    }

    /// Discards index segments that this attempt wrote.
    pub(super) async fn discard_segments(&self, base: &LoadedVersion, segments: Vec<Uuid>) {
        // Lance hands back a segment that needed no change as if it had written it.
        let Ok(in_use) = base.dataset.load_indices().await else { return };
        let unused = segments.iter().filter(|id| in_use.iter().all(|segment| segment.uuid != **id));
        let directories = unused.map(|id| format!("_indices/{id}"));
        for directory in directories.filter(|directory| !base.guard.has_sent(directory)) {
            let files = self.store.list(Some(&directory)).await.unwrap_or_default();
            self.store.discard(files.into_iter().map(|file| file.location).collect()).await;
        }
    }
}
