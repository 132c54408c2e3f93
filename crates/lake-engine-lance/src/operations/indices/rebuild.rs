//! Rebuilds an index from the live rows, with the same settings.

use std::collections::HashMap;

use lake_engine::Provenance;
use lance::Dataset;
use lance::dataset::transaction::Operation;
use lance::index::{DatasetIndexExt, DatasetIndexInternalExt};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::InvertedIndexParams;
use lance_index::{IndexParams, IndexType};
use lance_table::format::IndexMetadata;
use uuid::Uuid;

use super::vector_training::Training;
use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::versions::index_coverage::{column_of, needs_files};
use crate::versions::loaded::LoadedVersion;

impl LanceTable {
    /// Returns the bytes written. The caller must have reserved room for them.
    pub(crate) async fn rebuild_index(&mut self, name: &str, provenance: &Provenance) -> AttemptResult<u64> {
        let (latest, mut written) = (self.load_latest().await?, Vec::new());
        let rebuilt = Box::pin(rebuild(&latest, name, provenance, &mut written)).await;
        self.discard_segments(&latest, written).await;
        rebuilt?;
        Ok(latest.guard.take_bytes_written())
    }
}

/// Adds each new segment to `written` before it is committed, so that the caller can discard those that never were.
async fn rebuild(
    latest: &LoadedVersion,
    name: &str,
    provenance: &Provenance,
    written: &mut Vec<Uuid>,
) -> lance::Result<()> {
    let segments = latest.dataset.load_indices_by_name(name).await?;
    // Another program may have dropped the index meanwhile.
    let Some(last) = segments.last() else { return Ok(()) };
    let column = column_of(&latest.dataset, last)?;
    let is_vector = match &last.index_details {
        Some(details) => details.type_url.ends_with("VectorIndexDetails"),
        None => latest
            .dataset
            .open_generic_index(&column, &last.uuid, &NoOpMetricsCollector)
            .await?
            .index_type()
            .is_vector(),
    };
    if !is_vector {
        return rebuild_scalar(latest, last, &column, provenance, written).await;
    }
    // An untrained index holds nothing of any row.
    let training = Training::of(&latest.dataset, &segments).await?.filter(|_| segments.iter().any(needs_files));
    let Some(training) = training else { return Ok(()) };
    let built = training.run(written).await?;
    if !needs_files(&built) {
        latest.guard.coverage.let_shrink(name);
    }
    let operation = Operation::CreateIndex { new_indices: vec![built], removed_indices: segments.clone() };
    Box::pin(latest.commit(operation, Vec::new(), provenance)).await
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
