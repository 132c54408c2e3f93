//! Says how well each vector index suits its table's rows. It writes nothing.

use lake_engine::IndexHealth;
use lance::index::DatasetIndexExt;

use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::vectors::model::Model;
use crate::vectors::recall::Exam;
use crate::vectors::record;
use crate::vectors::sample::bytes_of_one;
use crate::versions::index_coverage::rows_in;

impl LanceTable {
    pub(crate) async fn try_index_health(&mut self, max_bytes: u64) -> AttemptResult<Vec<IndexHealth>> {
        let latest = self.load_latest().await?;
        let (dataset, mut all) = (latest.dataset.as_ref(), Vec::new());
        let (coverage, rows) = (self.coverage(dataset).await?, rows_in(dataset, dataset.fragment_bitmap()));
        for name in coverage.indices.keys().filter(|name| coverage.is_vector(name)) {
            let segments = dataset.load_indices_by_name(name).await?;
            let Some(bytes) = segments.first().and_then(|first| bytes_of_one(dataset, first)) else { continue };
            let Some(model) = Model::of(dataset, &segments).await? else { continue };
            let record =
                record::read(&self.store).await?.remove(name).filter(|record| record.model == model.identity());
            let mut health = IndexHealth::new(name, model.sizes.len() as u64, model.imbalance());
            let newer = record.map_or(0, |record| record.rows_added) + rows_in(dataset, &coverage.missing(name));
            health.newer_share = newer.min(rows) as f64 / rows.max(1) as f64;
            if bytes * rows <= max_bytes
                && let Some(exam) = Exam::of(dataset, &segments[0], model.metric).await?
            {
                health.recall = Some(exam.score(dataset, &segments, &model).await?.recall());
            }
            all.push(health);
        }
        Ok(all)
    }
}
