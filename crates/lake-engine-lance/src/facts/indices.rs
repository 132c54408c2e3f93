//! The coverage of a table's indices, in the light of what earlier steps have found out about them.

use lance::Dataset;
use lance_table::format::IndexMetadata;

use crate::failure::AttemptResult;
use crate::notices::Warning;
use crate::table::LanceTable;
use crate::versions::index_coverage::IndexCoverage;
use crate::versions::index_health::why_unusable;
use crate::versions::loaded::stored_indices;

impl LanceTable {
    pub(crate) async fn coverage(&self, dataset: &Dataset) -> lance::Result<IndexCoverage> {
        IndexCoverage::of(dataset, &self.clients(), &self.cache.unusable_segments).await
    }

    /// The same, after opening the segments that a step `will_change`. It fails if one of those is damaged.
    pub(crate) async fn checked_coverage(
        &mut self,
        dataset: &Dataset,
        will_change: impl Fn(&IndexMetadata) -> bool + Send + Sync,
    ) -> AttemptResult<IndexCoverage> {
        let (coverage, known) = (self.coverage(dataset).await?, self.cache.unusable_segments.len());
        let is_usable = |segment: &IndexMetadata| {
            !coverage.left_alone.get(&segment.name).is_some_and(Warning::is_of_an_unreadable_index)
        };
        for segment in &coverage.stored {
            if is_usable(segment)
                && will_change(segment)
                && let Some(warning) = why_unusable(&self.store, dataset, segment).await?
            {
                self.note_unusable(segment, warning);
            }
        }
        if self.cache.unusable_segments.len() == known { Ok(coverage) } else { Ok(self.coverage(dataset).await?) }
    }

    pub(crate) fn note_unusable(&mut self, segment: &IndexMetadata, warning: Warning) {
        self.cache.unusable_segments.insert(segment.uuid.to_string(), warning);
        self.cache.forget_fingerprint();
    }

    /// Forgets the unusable segments that are gone, or that open now, as after a language model has been installed.
    pub(super) async fn review_unusable_segments(&mut self, dataset: &Dataset) -> lance::Result<()> {
        if self.cache.unusable_segments.is_empty() {
            return Ok(());
        }
        let mut unusable = std::collections::BTreeMap::new();
        for segment in stored_indices(dataset).await? {
            let Some((id, warning)) = self.cache.unusable_segments.get_key_value(&segment.uuid.to_string()) else {
                continue;
            };
            // A failure is for the next step that needs the segment to report.
            if !warning.is_of_an_unreadable_index()
                || why_unusable(&self.store, dataset, &segment).await.is_ok_and(|found| found.is_some())
            {
                unusable.insert(id.clone(), warning.clone());
            }
        }
        self.cache.unusable_segments = unusable;
        Ok(())
    }
}
