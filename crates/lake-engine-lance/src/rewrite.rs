//! Writes the rows of some fragments to a new one, in bounded memory. It commits nothing.

use arrow_schema::DataType;
use futures::{StreamExt, TryStreamExt};
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance::dataset::optimize::{CompactionMode, CompactionOptions, CompactionTask, TaskData};
use lance_table::format::Fragment;

use crate::files::Files;
use crate::head::Head;

/// Lance sizes its batches in rows, so wide rows need a smaller count to stay near this many bytes.
const BATCH_BYTES: u64 = 8 << 20;
const MAX_BATCH_ROWS: u64 = 8192;
const IO_BUFFER_BYTES: u64 = 64 << 20;
/// A binary copy keeps each source's pages. Below this mean size of a source they would be too small to scan well.
const BINARY_COPY_MIN_BYTES: u64 = 1 << 20;

fn widest_row(fragments: &[Fragment], files: &Files) -> u64 {
    let row_bytes =
        |fragment: &Fragment| files.fragment_bytes(fragment) / fragment.physical_rows.unwrap_or(1).max(1) as u64;
    fragments.iter().map(row_bytes).max().unwrap_or(0).max(1)
}

pub(crate) fn batch_rows(fragments: &[Fragment], files: &Files) -> usize {
    (BATCH_BYTES / widest_row(fragments, files)).clamp(1, MAX_BATCH_ROWS) as usize
}

pub(crate) fn task(
    head: &Head,
    fragments: Vec<Fragment>,
    files: &Files,
    options: &CompactionOptions,
) -> CompactionTask {
    let bytes: u64 = fragments.iter().map(|fragment| files.fragment_bytes(fragment)).sum();
    let widest = widest_row(&fragments, files);
    let copies_well = bytes / fragments.len() as u64 >= BINARY_COPY_MIN_BYTES;
    let options = CompactionOptions {
        compaction_mode: options.compaction_mode.or(Some(if copies_well {
            CompactionMode::TryBinaryCopy
        } else {
            CompactionMode::Reencode
        })),
        batch_size: Some(batch_rows(&fragments, files)),
        // A scan deadlocks if one batch does not fit.
        io_buffer_size: Some(IO_BUFFER_BYTES.max(widest * 4)),
        ..options.clone()
    };
    CompactionTask { task: TaskData { fragments }, read_version: head.version.number, options }
}

/// The ids of the dictionary columns whose keys are narrow enough for a merge to outgrow them.
pub(crate) fn narrow_dictionaries(dataset: &Dataset) -> Vec<i32> {
    let is_narrow = |data_type| matches!(data_type, DataType::Dictionary(key, _) if key.primitive_width() < Some(4));
    dataset.schema().fields_pre_order().filter(|field| is_narrow(field.data_type())).map(|field| field.id).collect()
}

/// Reads these columns of new fragments. Lance writes a dictionary that has outgrown its keys, but cannot read it.
pub(crate) async fn read_back(head: &Head, fragments: &[Fragment], columns: &[i32]) -> lance::Result<()> {
    let projection = head.dataset.schema().project_by_ids(columns, true);
    for fragment in fragments.iter().filter(|_| !columns.is_empty()) {
        let fragment = FileFragment::new(head.dataset.clone(), fragment.clone());
        let reader = fragment.open(&projection, FragReadConfig::default()).await?;
        // One batch for the whole fragment, as the widest scan would read it.
        let batches = reader.read_all(u32::MAX).await?.buffered(1);
        batches.try_for_each(|_| async { Ok(()) }).await?;
    }
    Ok(())
}
