//! Finds the files that hold blobs. Only rows refer to these files; manifests do not list them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt8Type, UInt32Type, UInt64Type};
use arrow_array::{Array, StructArray, UInt32Array};
use futures::TryStreamExt;
use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance::deps::datafusion::arrow::compute::take;
use lance_core::ROW_ADDR;
use lance_core::datatypes::{BlobKind, Field};
use lance_core::utils::blob::blob_path;
use lance_table::format::DataFile;
use roaring::RoaringBitmap;

/// A file that holds blobs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Blob {
    /// The id of the file's base, or `None` for the table's own directory.
    pub(crate) base: Option<u32>,
    pub(crate) path: String,
    /// Whether the row itself names the base. If it does not, Lance looks in the base of the row's data file.
    pub(crate) names_its_base: bool,
}

/// The positions and sizes of the blobs in each file.
type Spans = BTreeMap<Blob, BTreeSet<(u64, u64)>>;

/// The name of a legacy blob column, if the table has one. Such a table cannot move to a cold tier, because Lance looks
/// for these blobs in the table's directory wherever their data file is.
pub(crate) fn immovable_column(dataset: &Dataset) -> Option<&str> {
    let mut fields = dataset.schema().fields_pre_order();
    fields.find(|field| field.is_blob() && !field.is_blob_v2()).map(|field| field.name.as_str())
}

fn blob_field(field: &Field) -> Option<&Field> {
    field.is_blob_v2().then_some(field).or_else(|| field.children.iter().find_map(blob_field))
}

/// The managed blobs of a fragment's live rows.
pub(crate) async fn of_fragment(fragment: &FileFragment) -> lance::Result<BTreeSet<Blob>> {
    Ok(spans(fragment, WantedBlobs::Managed).await?.into_keys().collect())
}

/// How many bytes of each managed blob file live rows use, keyed by the URI of the file's base and its path.
pub(crate) async fn managed_bytes(dataset: &Dataset) -> lance::Result<BTreeMap<(Option<String>, String), u64>> {
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for fragment in dataset.get_fragments() {
        for (blob, spans) in spans(&fragment, WantedBlobs::Managed).await? {
            let base = blob.base.and_then(|id| dataset.manifest().base_paths.get(&id)).map(|base| base.path.clone());
            files.entry((base, blob.path)).or_default().extend(spans);
        }
    }
    Ok(files.into_iter().map(|(file, spans)| (file, spans.iter().map(|(_, size)| size).sum())).collect())
}

/// The sidecar files that a fragment's live rows need, each with its base, its path and its minimum size.
pub(crate) async fn sidecars(fragment: &FileFragment) -> lance::Result<Vec<(Option<u32>, String, u64)>> {
    spans(fragment, WantedBlobs::Sidecars).await.map(with_sizes)
}

/// The same for its managed blobs.
pub(crate) async fn managed_files(fragment: &FileFragment) -> lance::Result<Vec<(Option<u32>, String, u64)>> {
    spans(fragment, WantedBlobs::Managed).await.map(with_sizes)
}

fn with_sizes(files: Spans) -> Vec<(Option<u32>, String, u64)> {
    let end = |spans: BTreeSet<(u64, u64)>| spans.iter().map(|(position, size)| position + size).max().unwrap_or(0);
    files.into_iter().map(|(blob, spans)| (blob.base, blob.path, end(spans))).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WantedBlobs {
    Managed,
    Sidecars,
}

async fn spans(fragment: &FileFragment, wanted: WantedBlobs) -> lance::Result<Spans> {
    let mut blobs = Spans::new();
    if wanted == WantedBlobs::Managed && !fragment.dataset().manifest().has_managed_blobs() {
        return Ok(blobs);
    }
    for column in &fragment.dataset().schema().fields {
        let Some(file) = blob_field(column).and_then(|field| fragment.data_file_for_field(field.id as u32)) else {
            continue;
        };
        let name = format!("`{}`", column.name.replace('`', "``"));
        let mut batches = fragment.scan().project(&[name])?.try_into_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            collect(column, batch.column(0), file, wanted, &mut blobs)?;
        }
    }
    Ok(blobs)
}

/// The offsets of a fragment's live rows that have a blob in a file whose path `is_wanted`.
pub(crate) async fn rows_using(
    fragment: &FileFragment,
    is_wanted: impl Fn(&str) -> bool,
) -> lance::Result<RoaringBitmap> {
    let mut rows = RoaringBitmap::new();
    for column in &fragment.dataset().schema().fields {
        let Some(file) = blob_field(column).and_then(|field| fragment.data_file_for_field(field.id as u32)) else {
            continue;
        };
        let name = format!("`{}`", column.name.replace('`', "``"));
        let mut batches = fragment.scan().project(&[name])?.with_row_address().try_into_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            for (row, address) in batch[ROW_ADDR].as_primitive::<UInt64Type>().values().iter().enumerate() {
                let (value, mut blobs) =
                    (take(batch.column(0), &UInt32Array::from(vec![row as u32]), None)?, Spans::new());
                for wanted in [WantedBlobs::Managed, WantedBlobs::Sidecars] {
                    collect(column, &value, file, wanted, &mut blobs)?;
                }
                rows.extend(blobs.keys().any(|blob| is_wanted(&blob.path)).then_some(*address as u32));
            }
        }
    }
    Ok(rows)
}

/// The managed blobs of a version, each with the URI of its base. Fragments in `seen` are skipped, and the others are
/// added to it.
pub(crate) async fn of_version(
    dataset: &Dataset,
    seen: &mut HashSet<String>,
) -> lance::Result<BTreeSet<(Option<String>, String)>> {
    let mut blobs = BTreeSet::new();
    for fragment in dataset.get_fragments().into_iter().filter(|_| dataset.manifest().has_managed_blobs()) {
        if seen.insert(format!("{:?}", (&fragment.metadata().files, &fragment.metadata().deletion_file))) {
            let uri = |id| dataset.manifest().base_paths.get(&id).map(|base| base.path.clone());
            blobs.extend(of_fragment(&fragment).await?.into_iter().map(|blob| (blob.base.and_then(uri), blob.path)));
        }
    }
    Ok(blobs)
}

fn collect(
    field: &Field,
    values: &dyn Array,
    file: &DataFile,
    wanted: WantedBlobs,
    blobs: &mut Spans,
) -> lance::Result<()> {
    let unreadable =
        || lance::Error::not_supported(format!("lake cannot tell where the blobs of `{}` are", field.name));
    if field.is_blob_v2() {
        return values.as_struct_opt().and_then(|rows| descriptors(rows, file, wanted, blobs)).ok_or_else(unreadable);
    }
    for child in field.children.iter().filter(|child| blob_field(child).is_some()) {
        let inner = (values.as_struct_opt().and_then(|rows| rows.column_by_name(&child.name)))
            .or_else(|| Some(values.as_list_opt::<i32>()?.values()))
            .or_else(|| Some(values.as_list_opt::<i64>()?.values()));
        collect(child, inner.ok_or_else(unreadable)?, file, wanted, blobs)?;
    }
    Ok(())
}

fn descriptors(rows: &StructArray, file: &DataFile, wanted: WantedBlobs, blobs: &mut Spans) -> Option<()> {
    let [kinds, positions, sizes, bases, paths, ..] = rows.columns() else { return None };
    let (kinds, bases) = (kinds.as_primitive_opt::<UInt8Type>()?, bases.as_primitive_opt::<UInt32Type>()?);
    let (positions, sizes) = (positions.as_primitive_opt::<UInt64Type>()?, sizes.as_primitive_opt::<UInt64Type>()?);
    let paths = paths.as_string_opt::<i32>()?;
    for row in (0..rows.len()).filter(|&row| rows.is_valid(row) && kinds.is_valid(row)) {
        let (number, path) = (bases.value(row), paths.value(row).to_owned());
        let blob = match (BlobKind::try_from(kinds.value(row)).ok()?, wanted) {
            (BlobKind::Managed, WantedBlobs::Managed) => Blob { base: file.base_id, path, names_its_base: false },
            (BlobKind::ManagedWithBase, WantedBlobs::Managed) => {
                Blob { base: Some(number), path, names_its_base: true }
            }
            (BlobKind::Packed | BlobKind::Dedicated, WantedBlobs::Sidecars) => {
                let path = blob_path(&Default::default(), file.path.trim_end_matches(".lance"), number).to_string();
                Blob { base: file.base_id, path, names_its_base: false }
            }
            _ => continue,
        };
        blobs.entry(blob).or_default().insert((positions.value(row), sizes.value(row)));
    }
    Some(())
}
