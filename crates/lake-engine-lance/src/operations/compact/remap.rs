//! Carries the indices over a compaction.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use lance::Dataset;
use lance::dataset::index::DatasetIndexRemapperOptions;
use lance::dataset::optimize::{IndexRemapper, IndexRemapperOptions, RemappedIndex};
use lance::index::{DatasetIndexExt, DatasetIndexInternalExt};
use lance_core::utils::row_addr_remap::RowAddrRemap;
use lance_index::is_system_index;
use lance_index::metrics::NoOpMetricsCollector;
use lance_table::format::{Fragment, IndexMetadata};
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::versions::commit_guard::coverage::{Recipe, ids_of};
use crate::versions::index_coverage::{can_remap, column_of};

/// The index segments that cover any of these fragments.
pub(super) async fn affected(dataset: &Dataset, fragments: RoaringBitmap) -> lance::Result<Vec<IndexMetadata>> {
    let covers = |segment: &&IndexMetadata| {
        !is_system_index(segment)
            && segment.fragment_bitmap.as_ref().is_none_or(|covered| !covered.is_disjoint(&fragments))
    };
    Ok(dataset.load_indices().await?.iter().filter(covers).cloned().collect())
}

/// How to index the rows of `sources` again, for each index of a type that Lance cannot remap.
pub(super) async fn recipes(dataset: &Dataset, sources: &[Fragment]) -> lance::Result<HashMap<String, Recipe>> {
    let mut recipes = HashMap::new();
    for segment in affected(dataset, ids_of(sources)).await?.into_iter().filter(|segment| !can_remap(segment)) {
        let column = column_of(dataset, &segment)?;
        let index = dataset.open_scalar_index(&column, &segment.uuid, &NoOpMetricsCollector).await?;
        let (index_type, params) = (index.index_type(), Arc::new(index.derive_index_params()?));
        recipes.insert(segment.name, Recipe { column, index_type, params });
    }
    Ok(recipes)
}

/// Lance's own remapper, and the ids of the segments that it has written. Lance leaves those behind if the commit fails.
#[derive(Clone, Default)]
pub(super) struct TrackedRemap(Arc<Mutex<Vec<Uuid>>>);

impl TrackedRemap {
    pub(super) fn take_written(&self) -> Vec<Uuid> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[async_trait]
impl IndexRemapperOptions for TrackedRemap {
    async fn create_remapper(&self, dataset: &Dataset) -> lance::Result<Option<Box<dyn IndexRemapper>>> {
        let inner = DatasetIndexRemapperOptions::default().create_remapper(dataset).await?;
        Ok(inner.map(|inner| Box::new(Remapper { inner, tracked: self.clone() }) as Box<dyn IndexRemapper>))
    }
}

struct Remapper {
    inner: Box<dyn IndexRemapper>,
    tracked: TrackedRemap,
}

#[async_trait]
impl IndexRemapper for Remapper {
    async fn remap_indices(&self, rows: RowAddrRemap, fragments: &[u64]) -> lance::Result<Vec<RemappedIndex>> {
        let remapped = self.inner.remap_indices(rows, fragments).await?;
        // A segment that needed no change keeps its id, and its files are still in use.
        let written = remapped.iter().filter(|index| index.new_id != index.old_id).map(|index| index.new_id);
        self.tracked.0.lock().unwrap_or_else(PoisonError::into_inner).extend(written);
        Ok(remapped)
    }
}
