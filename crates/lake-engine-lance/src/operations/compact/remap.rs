//! Notes which index segments a compaction's remap writes. Lance leaves them behind if the commit then fails.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use lance::Dataset;
use lance::dataset::index::DatasetIndexRemapperOptions;
use lance::dataset::optimize::{IndexRemapper, IndexRemapperOptions, RemappedIndex};
use lance_core::utils::row_addr_remap::RowAddrRemap;
use uuid::Uuid;

/// Lance's own remapper, and the ids of the segments that it has written.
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
