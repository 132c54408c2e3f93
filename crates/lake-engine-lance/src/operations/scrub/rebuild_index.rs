//! Rebuilds an index from the live rows, with the same settings.

use std::collections::HashMap;

use lake_engine::Provenance;
use lance::Dataset;
use lance::dataset::transaction::Operation;
use lance::index::optimize::commit_optimize_indices;
use lance::index::{DatasetIndexExt, DatasetIndexInternalExt};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::optimize::OptimizeOptions;
use lance_index::scalar::InvertedIndexParams;
use lance_index::{IndexParams, IndexType};
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::vector_settings;
use crate::operations::refresh_indices::build;
use crate::versions::loaded::LoadedVersion;

/// The fewest rows on which product quantisation can be trained.
const MIN_ROWS: usize = 256;

/// Adds each new segment to `written` before it is committed, so that the caller can discard it after a failure.
pub(super) async fn rebuild(
    latest: &LoadedVersion,
    name: &str,
    provenance: &Provenance,
    written: &mut Vec<Uuid>,
) -> lance::Result<()> {
    let segments = latest.dataset.load_indices_by_name(name).await?;
    // Another program may have dropped the index meanwhile.
    let Some(last) = segments.last() else { return Ok(()) };
    let column = latest.dataset.schema().field_path(*last.fields.first().unwrap_or(&-1))?;
    let is_vector = match &last.index_details {
        Some(details) => details.type_url.ends_with("VectorIndexDetails"),
        None => latest
            .dataset
            .open_generic_index(&column, &last.uuid, &NoOpMetricsCollector)
            .await?
            .index_type()
            .is_vector(),
    };
    if is_vector {
        rebuild_vector(latest, segments, &column, provenance, written).await
    } else {
        rebuild_scalar(latest, last, &column, provenance, written).await
    }
}

async fn rebuild_scalar(
    latest: &LoadedVersion,
    segment: &IndexMetadata,
    column: &str,
    provenance: &Provenance,
    written: &mut Vec<Uuid>,
) -> lance::Result<()> {
    let old = latest.dataset.open_scalar_index(column, &segment.uuid, &NoOpMetricsCollector).await?;
    let derived = old.derive_index_params()?;
    let params: Box<dyn IndexParams> = match old.index_type() {
        IndexType::Inverted => {
            Box::new(serde_json::from_str::<InvertedIndexParams>(derived.params.as_deref().unwrap_or_default())?)
        }
        _ => Box::new(derived),
    };
    let (mut dataset, columns) = (Dataset::clone(&latest.dataset), [column]);
    let builder = dataset.create_index_builder(&columns, old.index_type(), params.as_ref()).name(segment.name.clone());
    let (id, properties) = (Uuid::new_v4(), HashMap::clone(&latest.guard.allow_commits(provenance, Vec::new())));
    written.push(id);
    builder.replace(true).index_uuid(id).transaction_properties(properties).await.map(drop)
}

/// Trains a new segment with the settings and the partition count of the index's `first` segment. Returns `None` if
/// those settings are unknown or the table has too few rows.
async fn train_with_same_settings(
    latest: &LoadedVersion,
    first: &IndexMetadata,
    column: &str,
) -> lance::Result<Option<IndexMetadata>> {
    if first.files.as_ref().is_some_and(Vec::is_empty) {
        return Ok(None);
    }
    let old = latest.dataset.open_vector_index(column, &first.uuid, &NoOpMetricsCollector).await?;
    let has_rows = latest.dataset.count_rows(None).await? >= MIN_ROWS.max(old.ivf_model().num_partitions() * 2);
    let Some(params) = vector_settings::of(first, old.as_ref()).filter(|_| has_rows) else { return Ok(None) };
    let (mut dataset, columns) = (Dataset::clone(&latest.dataset), [column]);
    let builder = dataset.create_index_builder(&columns, IndexType::Vector, &params).name(first.name.clone());
    match builder.replace(true).execute_uncommitted().await {
        Ok(built) => Ok(Some(IndexMetadata { index_details: first.index_details.clone(), ..built })),
        // Null vectors do not count for training, so there may be too few rows after all.
        Err(lance::Error::Unprocessable { .. } | lance::Error::Index { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn rebuild_vector(
    latest: &LoadedVersion,
    segments: Vec<IndexMetadata>,
    column: &str,
    provenance: &Provenance,
    written: &mut Vec<Uuid>,
) -> lance::Result<()> {
    let Some(last) = segments.last().cloned() else { return Ok(()) };
    if let Some(built) = Box::pin(train_with_same_settings(latest, &segments[0], column)).await? {
        written.push(built.uuid);
        let operation = Operation::CreateIndex { new_indices: vec![built], removed_indices: segments };
        return Box::pin(latest.commit(operation, Vec::new(), provenance)).await;
    }
    let mut options = OptimizeOptions::retrain().index_names(vec![last.name.clone()]);
    let built = Box::pin(build(&latest.dataset, &options)).await?;
    if !built.is_empty() {
        let ids = built.iter().map(|result| result.segment.uuid);
        written.extend(ids.filter(|id| segments.iter().all(|old| old.uuid != *id)));
        options.transaction_properties = Some(latest.guard.allow_commits(provenance, Vec::new()));
        return Box::pin(commit_optimize_indices(&mut Dataset::clone(&latest.dataset), built, &options)).await;
    }
    let covered =
        || segments.iter().map(|segment| segment.fragment_bitmap.as_ref().unwrap_or(latest.dataset.fragment_bitmap()));
    if covered().any(|fragments| !fragments.is_disjoint(latest.dataset.fragment_bitmap())) {
        return Err(lance::Error::not_supported(format!("Lance did not rebuild the index `{}`", last.name)));
    }
    if segments.iter().all(|segment| segment.files.as_ref().is_some_and(Vec::is_empty)) {
        return Ok(());
    }
    // Lance rebuilds nothing if no row is left. So commit the bare definition that Lance creates for an index on an
    // empty table.
    let (fragment_bitmap, files) = (Some(RoaringBitmap::new()), Some(Vec::new()));
    let empty =
        IndexMetadata { uuid: Uuid::new_v4(), dataset_version: latest.version.number, fragment_bitmap, files, ..last };
    let operation = Operation::CreateIndex { new_indices: vec![empty], removed_indices: segments };
    Box::pin(latest.commit(operation, Vec::new(), provenance)).await
}
