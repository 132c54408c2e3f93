//! Reads the sizes of a data file's pages.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::Part;
use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance_file::reader::CachedFileMetadata;
use lance_file::version::ConcreteFileVersion;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_table::format::DataFile;
use lance_table::format::overlay::TOMBSTONE_FIELD_ID;
use object_store::path::Path;

use crate::columns::{SCANS_AT_ONCE, naming_damage};
use crate::versions::files::FileListing;

/// A fragment cannot be read whole if the largest pages of its columns add up to more than this.
pub(crate) const MAX_PAGES_BYTES: u64 = 128 << 20;
/// The metadata of a larger fragment is too small a share of it to be worth reading.
const SMALL_BYTES: u64 = 1 << 20;

/// The legacy format has no pages.
pub(crate) fn is_paged(dataset: &Dataset) -> bool {
    dataset.manifest().data_storage_format.lance_file_format() != ConcreteFileVersion::V1
}

/// For each column of each of the fragment's files, the bytes of each page.
pub(crate) async fn page_sizes(fragment: &FileFragment) -> lance::Result<Vec<Vec<u64>>> {
    let mut columns = Vec::new();
    for file in &fragment.metadata().files {
        let metadata = file_metadata(fragment, file).await?;
        for column in &metadata.column_infos {
            let pages = column.page_infos.iter();
            columns.push(pages.map(|page| page.buffer_offsets_and_sizes.iter().map(|(_, size)| size).sum()).collect());
        }
    }
    Ok(columns)
}

/// The footer of one of the fragment's files, which must be [paged](is_paged).
pub(crate) async fn file_metadata(fragment: &FileFragment, file: &DataFile) -> lance::Result<Arc<CachedFileMetadata>> {
    let store = fragment.dataset().object_store(file.base_id).await?;
    let scheduler = ScanScheduler::new(store.clone(), SchedulerConfig::max_bandwidth(&store));
    let path = directory_of(fragment.dataset(), file)?.join(file.path.as_str());
    let opened = scheduler.open_file(&path, &file.file_size_bytes).await?;
    naming_damage(fragment.metadata(), fragment.get_file_metadata(&opened)).await
}

fn directory_of(dataset: &Dataset, file: &DataFile) -> lance::Result<Path> {
    let Some(base) = file.base_id.and_then(|id| dataset.manifest().base_paths.get(&id)) else {
        return Ok(dataset.data_dir());
    };
    let path = base.extract_path(dataset.session().store_registry())?;
    Ok(if base.is_dataset_root { path.join("data") } else { path })
}

/// Fills in the bytes that each small fragment has outside its pages. `parts` describes the dataset's fragments, in order.
pub(super) async fn add_overhead(dataset: &Dataset, parts: &mut [Part]) -> lance::Result<()> {
    let is_small = |part: &Part| is_paged(dataset) && part.bytes < SMALL_BYTES && part.merge_class.is_some();
    let fragments = dataset.get_fragments();
    let small = fragments.iter().zip(&*parts).filter(|(_, part)| is_small(part));
    let reads: Vec<_> = small.map(|(fragment, _)| Box::pin(page_sizes(fragment))).collect();
    let sizes: Vec<_> = stream::iter(reads).buffered(SCANS_AT_ONCE).try_collect().await?;
    for (part, pages) in parts.iter_mut().filter(|part| is_small(part)).zip(sizes) {
        part.overhead_bytes = part.bytes.saturating_sub(pages.iter().flatten().sum());
    }
    Ok(())
}

/// Fills in when each fragment was written, and the bytes of its dropped columns.
pub(super) async fn add_history(dataset: &Dataset, files: &FileListing, parts: &mut [Part]) -> lance::Result<()> {
    let live: HashSet<_> = dataset.schema().fields_pre_order().map(|field| field.id).collect();
    let is_dead = |id: &i32| *id == TOMBSTONE_FIELD_ID || *id >= 0 && !live.contains(id);
    for (fragment, part) in dataset.get_fragments().iter().zip(parts) {
        let own = &fragment.metadata().files;
        part.written_at = own.iter().filter_map(|file| files.data_file(file)).map(|stored| stored.modified).min();
        for file in own.iter().filter(|file| is_paged(dataset) && file.fields.iter().any(is_dead)) {
            let metadata = file_metadata(fragment, file).await?;
            let dead = file.fields.iter().zip(file.column_indices.iter()).filter(|(id, _)| is_dead(id));
            let columns = dead.filter_map(|(_, column)| metadata.column_infos.get(usize::try_from(*column).ok()?));
            let buffers = columns
                .flat_map(|column| column.page_infos.iter())
                .flat_map(|page| page.buffer_offsets_and_sizes.iter());
            part.dropped_bytes += buffers.map(|(_, size)| size).sum::<u64>();
        }
    }
    Ok(())
}
