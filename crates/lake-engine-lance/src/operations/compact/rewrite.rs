//! Writes the live rows of a group of fragments to a new fragment, in bounded memory. It commits nothing.

use std::mem::{swap, take};
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use futures::{StreamExt, TryStreamExt};
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance::dataset::optimize::{CompactionMode, CompactionOptions, CompactionTask, RewriteResult, TaskData};
use lance_table::format::{DeletionFile, Fragment};
use lance_table::io::deletion::relative_deletion_file_path;
use roaring::RoaringTreemap;

use super::split::{Piece, Splitter};
use super::{dictionaries, slices};
use crate::failure::message_of;
use crate::storage::bucket;
use crate::storage::table_store::TableStore;
use crate::versions::files::{FileListing, data_entry};
use crate::versions::loaded::LoadedVersion;

/// Lance sizes its batches in rows, so wide rows need a smaller count to stay near this many bytes.
const BATCH_BYTES: u64 = 8 << 20;
const MAX_BATCH_ROWS: u64 = 8192;
const IO_BUFFER_BYTES: u64 = 64 << 20;
/// A binary copy keeps each source's pages. If the sources are smaller than this on average, those pages would scan
/// slowly.
const BINARY_COPY_MIN_BYTES: u64 = 1 << 20;
const HEAVY_BYTES: u64 = 128 << 20;

fn widest_row(fragments: &[Fragment], files: &FileListing) -> u64 {
    let row_bytes =
        |fragment: &Fragment| files.fragment_bytes(fragment) / fragment.physical_rows.unwrap_or(1).max(1) as u64;
    fragments.iter().map(row_bytes).max().unwrap_or(0).max(1)
}

pub(crate) fn batch_rows(fragments: &[Fragment], files: &FileListing) -> usize {
    (BATCH_BYTES / widest_row(fragments, files)).clamp(1, MAX_BATCH_ROWS) as usize
}

/// The rewrite of one group of fragments.
pub(crate) struct Rewrite {
    pub(super) base: Arc<LoadedVersion>,
    store: TableStore,
    /// The source fragments in order of id, each with its size in bytes.
    sources: Vec<(Fragment, u64)>,
    options: CompactionOptions,
    pub(super) splitter: Option<Splitter>,
    pub(super) prunes_dictionaries: bool,
}

impl Rewrite {
    pub(crate) fn new(
        base: &Arc<LoadedVersion>,
        store: &TableStore,
        fragments: Vec<Fragment>,
        files: &FileListing,
        options: &CompactionOptions,
    ) -> Self {
        let sizes: Vec<_> = fragments.iter().map(|fragment| files.fragment_bytes(fragment)).collect();
        let copies_well = sizes.iter().sum::<u64>() / sizes.len() as u64 >= BINARY_COPY_MIN_BYTES
            && fragments.iter().all(|fragment| fragment.deletion_file.is_none());
        let options = CompactionOptions {
            compaction_mode: options.compaction_mode.or(Some(if copies_well {
                CompactionMode::TryBinaryCopy
            } else {
                CompactionMode::Reencode
            })),
            batch_size: Some(batch_rows(&fragments, files)),
            // A scan deadlocks if one batch does not fit in the buffer.
            io_buffer_size: Some(IO_BUFFER_BYTES.max(widest_row(&fragments, files) * 4)),
            ..options.clone()
        };
        let sources = fragments.into_iter().zip(sizes).collect();
        Self { base: base.clone(), store: store.clone(), sources, options, splitter: None, prunes_dictionaries: false }
    }

    pub(crate) fn into_sources(self) -> Vec<Fragment> {
        self.sources.into_iter().map(|(fragment, _)| fragment).collect()
    }

    /// The two rewrites of half the sources each, if there are several. They split no rows.
    pub(super) fn halves(&self) -> Option<[Self; 2]> {
        let halves = self.sources.split_at(self.sources.len() / 2);
        let half = |sources: &[(Fragment, u64)]| {
            let (base, store, options) = (self.base.clone(), self.store.clone(), self.options.clone());
            Self {
                base,
                store,
                sources: sources.to_vec(),
                options,
                splitter: None,
                prunes_dictionaries: self.prunes_dictionaries,
            }
        };
        (!halves.0.is_empty()).then(|| [half(halves.0), half(halves.1)])
    }

    /// Reads every live row of the sources. If that fails, they are damaged.
    pub(super) async fn read_sources(&self) -> lance::Result<()> {
        let mut scan = self.base.dataset.scan();
        scan.with_fragments(self.sources.iter().map(|(source, _)| source.clone()).collect());
        scan.batch_size(self.options.batch_size.unwrap_or(1));
        let read = async { scan.try_into_stream().await?.try_for_each(|_| async { Ok(()) }).await };
        read.await.map_err(|error| match self.sources.first().and_then(|(source, _)| source.files.first()) {
            Some(file) if !bucket::is_of_a_store(&error) && !error.is_not_found() => {
                lance::Error::corrupt_file_named(&format!("data/{}", file.path), message_of(&error))
            }
            _ => error,
        })
    }

    /// About how many bytes the new fragments will take.
    pub(super) fn bytes(&self) -> u64 {
        let live_bytes = |(source, bytes): &(Fragment, u64)| match source.num_rows().zip(source.physical_rows) {
            Some((live, stored @ 1..)) => (u128::from(*bytes) * live as u128 / stored as u128) as u64,
            _ => *bytes,
        };
        self.sources.iter().map(live_bytes).sum()
    }

    /// Whether this rewrite may need too much memory to run at the same time as another.
    pub(crate) fn is_heavy(&self) -> bool {
        // A source may be a single page. Lance needs twice a page's size to copy it, and four times its size to
        // re-encode it.
        let is_copied = self.options.compaction_mode == Some(CompactionMode::TryBinaryCopy) && self.splitter.is_none();
        let times = if is_copied { 2 } else { 4 };
        self.sources.iter().any(|(_, bytes)| bytes * times > HEAVY_BYTES)
    }

    /// Adds each new fragment to `done` at once, so that after a failure `done` lists the files to discard.
    ///
    /// The result is one fragment, unless a source has to be read in [`slices`]. Each slice then becomes a fragment.
    /// So does each piece of a split, which is also added to `pieces`.
    pub(super) async fn execute(&self, done: &mut RewriteResult, pieces: &mut Vec<Piece>) -> lance::Result<()> {
        if let Some(splitter) = &self.splitter {
            done.original_fragments = self.sources.iter().map(|(source, _)| source.clone()).collect();
            let written = splitter.write(&self.base.dataset, &done.original_fragments, &self.options, pieces).await;
            done.new_fragments.extend(pieces.iter().flat_map(|(fragments, _)| fragments.clone()));
            return written;
        }
        let mut together = Vec::new();
        for (source, bytes) in &self.sources {
            let fragment = FileFragment::new(self.base.dataset.clone(), source.clone());
            let slices = slices::of(&fragment, *bytes).await?;
            if slices.is_empty() {
                together.push(source.clone());
            } else {
                self.write_whole(take(&mut together), done).await?;
                self.write_in_slices(&fragment, slices, done).await?;
            }
        }
        self.write_whole(together, done).await
    }

    async fn write_whole(&self, sources: Vec<Fragment>, done: &mut RewriteResult) -> lance::Result<()> {
        let sources = self.write(sources, done).await?;
        done.original_fragments.extend(sources);
        Ok(())
    }

    /// Gives Lance the fragment once for each slice, with all other rows marked as deleted. That way Lance preserves
    /// the row ids and blobs, and reports the rows' true addresses for the index remap.
    async fn write_in_slices(
        &self,
        fragment: &FileFragment,
        slices: Vec<Range<u32>>,
        done: &mut RewriteResult,
    ) -> lance::Result<()> {
        let (source, earlier) = (fragment.metadata(), done.new_fragments.len());
        self.store.create_directory("_deletions").await?;
        for slice in slices {
            let Some(masked) = slices::mask_outside(fragment, slice).await? else { continue };
            let written = self.write(vec![masked.metadata().clone()], done).await;
            if let Some(mask) = masked.metadata().deletion_file.as_ref().filter(|mask| is_new(mask, source)) {
                self.store.discard(vec![self.store.path_of(&relative_deletion_file_path(source.id, mask))?]).await;
            }
            written?;
        }
        let rows: Option<usize> = done.new_fragments[earlier..].iter().map(Fragment::num_rows).sum();
        if rows != source.num_rows() {
            return Err(lance::Error::internal(format!("the slices of fragment {} do not add up to it", source.id)));
        }
        done.original_fragments.push(source.clone());
        Ok(())
    }

    /// Rewrites `fragments`, and returns them with the row counts that an old table lacks filled in.
    async fn write(&self, fragments: Vec<Fragment>, done: &mut RewriteResult) -> lance::Result<Vec<Fragment>> {
        let (read_version, options) = (self.base.version.number, self.options.clone());
        let task = CompactionTask { task: TaskData { fragments }, read_version, options };
        let result = Box::pin(task.execute(&self.base.dataset)).await?;
        let earlier = done.new_fragments.len();
        done.new_fragments.extend(result.new_fragments);
        for fragment in done.new_fragments[earlier..].iter_mut().filter(|_| self.prunes_dictionaries) {
            Box::pin(self.prune(fragment)).await?;
        }
        done.row_addrs = match (done.row_addrs.take(), result.row_addrs) {
            (Some(earlier), Some(more)) => Some(union(&earlier, &more)?),
            (earlier, more) => earlier.or(more),
        };
        Ok(result.original_fragments)
    }

    /// Gives a new fragment a file whose dictionaries have only the values of its rows, and deletes the other.
    async fn prune(&self, fragment: &mut Fragment) -> lance::Result<()> {
        let mut copies =
            dictionaries::prune(&self.base.dataset, fragment, self.options.batch_size.unwrap_or(1)).await?;
        let swapped = match &mut copies[..] {
            [copy] if copy.physical_rows == fragment.physical_rows => {
                swap(&mut copy.files, &mut fragment.files);
                Ok(())
            }
            _ => Err(lance::Error::internal("a fragment with pruned dictionaries has other rows")),
        };
        let unused = copies.iter().flat_map(|copy| &copy.files).filter_map(data_entry);
        self.store.discard(unused.filter_map(|path| self.store.path_of(&path).ok()).collect()).await;
        swapped
    }
}

/// Whether `mask` is a new deletion file. Lance does not promise to write one, and deleting the source's own file would
/// damage the table.
fn is_new(mask: &DeletionFile, source: &Fragment) -> bool {
    source.deletion_file.as_ref().is_none_or(|own| own.id != mask.id)
}

/// The union of two serialised sets of row addresses.
fn union(a: &[u8], b: &[u8]) -> lance::Result<Vec<u8>> {
    let mut both = Vec::new();
    (RoaringTreemap::deserialize_from(a)? | RoaringTreemap::deserialize_from(b)?).serialize_into(&mut both)?;
    Ok(both)
}

/// The ids of the dictionary columns whose keys are so narrow that a merge could overflow them.
pub(crate) fn narrow_dictionaries(dataset: &Dataset) -> Vec<i32> {
    let is_narrow = |data_type| matches!(data_type, DataType::Dictionary(key, _) if key.primitive_width() < Some(4));
    dataset.schema().fields_pre_order().filter(|field| is_narrow(field.data_type())).map(|field| field.id).collect()
}

/// Checks that these columns of the new fragments can be read. Lance writes a dictionary that has overflowed its keys,
/// but cannot read it.
pub(crate) async fn read_back(base: &LoadedVersion, fragments: &[Fragment], columns: &[i32]) -> lance::Result<()> {
    let projection = base.dataset.schema().project_by_ids(columns, true);
    for fragment in fragments.iter().filter(|_| !columns.is_empty()) {
        let fragment = FileFragment::new(base.dataset.clone(), fragment.clone());
        let reader = fragment.open(&projection, FragReadConfig::default()).await?;
        // Read the whole fragment as one batch, which is the worst case for a scan.
        let batches = reader.read_all(u32::MAX).await?.buffered(1);
        batches.try_for_each(|_| async { Ok(()) }).await?;
    }
    Ok(())
}
