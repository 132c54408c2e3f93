//! Lance panics when it remaps a full-text index in the format of Lance 0.25. So such an index is rebuilt before its
//! fragments are compacted. The clients that could read a remapped index can read the rebuilt one too.

use std::collections::BTreeSet;

use lake_engine::{Group, Provenance};
use lance::index::DatasetIndexInternalExt;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::inverted::InvertedIndex;

use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::versions::index_coverage::{IndexCoverage, column_of};
use crate::versions::loaded::LoadedVersion;

impl LanceTable {
    /// Rebuilds each such index that compacting `groups` would remap, and returns whether there was any.
    pub(super) async fn rebuild_legacy_text_indices(
        &mut self,
        base: &LoadedVersion,
        groups: &[Group],
        coverage: &IndexCoverage,
        provenance: &Provenance,
    ) -> AttemptResult<bool> {
        let (dataset, mut names) = (&base.dataset, BTreeSet::new());
        if dataset.manifest().uses_stable_row_ids() || coverage.defers_remaps() {
            return Ok(false);
        }
        let may_be_legacy =
            coverage.stored.iter().filter(|segment| segment.index_version == 0 && coverage.is_full_text(&segment.name));
        for segment in may_be_legacy {
            let is_covered =
                |id: u64| segment.fragment_bitmap.as_ref().is_none_or(|covered| covered.contains(id as u32));
            let is_remapped = groups
                .iter()
                .any(|group| group.parts.iter().any(|part| coverage.class(part.0).is_some() && is_covered(part.0)));
            if is_remapped {
                let column = column_of(dataset, segment)?;
                let index = dataset.open_scalar_index(&column, &segment.uuid, &NoOpMetricsCollector).await?;
                let is_legacy = index.as_any().downcast_ref().is_some_and(InvertedIndex::is_legacy);
                names.extend(is_legacy.then(|| segment.name.clone()));
            }
        }
        for name in &names {
            self.rebuild_index(name, provenance).await?;
        }
        Ok(!names.is_empty())
    }
}
