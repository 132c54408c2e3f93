//! Measures an index's recall: how many of some rows' true nearest neighbours a search finds.

use std::sync::Arc;

use arrow_array::Float32Array;
use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance_table::format::IndexMetadata;
use tokio::task::spawn_blocking;

use super::model::{Metric, Model};
use super::sample::{Vector, sample, vectors_in};
use crate::versions::index_coverage::column_of;

const QUERIES: u64 = 100;
/// A row itself, and its 10 nearest.
const NEIGHBOURS: usize = 11;
/// LanceDB's default.
const PROBES: usize = 20;
const SEARCHES_AT_ONCE: usize = 2;
/// The least gain in recall that is worth a new index, and the most loss that is accepted for a much quicker one.
const MARGIN: f64 = 0.01;

/// Some rows' vectors, each with the distance of the last of its true neighbours. A row that ties with that one counts.
pub(crate) struct Exam {
    column: String,
    metric: Metric,
    queries: Vec<(Vector, f32)>,
}

pub(crate) struct Score {
    recalls: Vec<f64>,
    rows_probed: u64,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// For each query, the distances of its nearest among `vectors`.
fn nearest(metric: Metric, queries: &[Vector], vectors: Vec<Vector>) -> Vec<Vec<f32>> {
    let vectors: Vec<_> = vectors.into_iter().map(|vector| metric.prepared(vector)).collect();
    let of_query = |query: &Vector| {
        let mut distances: Vec<_> = vectors.iter().map(|vector| metric.distance(query, vector)).collect();
        keep_nearest(&mut distances);
        distances
    };
    queries.iter().map(of_query).collect()
}

fn keep_nearest(distances: &mut Vec<f32>) {
    if distances.len() > NEIGHBOURS {
        distances.select_nth_unstable_by(NEIGHBOURS, f32::total_cmp);
        distances.truncate(NEIGHBOURS);
    }
}

impl Exam {
    /// It reads every vector once. `None` if there are too few.
    pub(crate) async fn of(dataset: &Dataset, segment: &IndexMetadata, metric: Metric) -> lance::Result<Option<Self>> {
        let (column, queries) =
            (column_of(dataset, segment)?, sample(dataset, segment, dataset.fragment_bitmap(), QUERIES).await?);
        let prepared: Arc<[Vector]> = queries.iter().map(|query| metric.prepared(query.clone())).collect();
        let batches = Box::pin(dataset.scan().project(&[&column])?.try_into_stream()).await?;
        let search = |batch: arrow_array::RecordBatch| {
            let prepared = prepared.clone();
            let task = spawn_blocking(move || Ok(nearest(metric, &prepared, vectors_in(&batch)?)));
            async move { task.await.map_err(|error| lance::Error::internal(error.to_string()))? }
        };
        let (mut found, mut best) =
            (batches.map_ok(search).try_buffered(SEARCHES_AT_ONCE).boxed(), vec![Vec::new(); queries.len()]);
        while let Some(more) = found.try_next().await? {
            for (best, more) in best.iter_mut().zip(more) {
                best.extend(more);
                keep_nearest(best);
            }
        }
        let full = queries.into_iter().zip(best).filter(|(_, best)| best.len() == NEIGHBOURS);
        let queries: Vec<_> = full.map(|(query, best)| (query, best.into_iter().fold(f32::MIN, f32::max))).collect();
        Ok((!queries.is_empty()).then_some(Self { column, metric, queries }))
    }

    async fn recall(
        &self,
        dataset: &Dataset,
        segments: &[IndexMetadata],
        (query, farthest): &(Vector, f32),
    ) -> lance::Result<f64> {
        let mut search = dataset.scan();
        search
            .project(&[&self.column])?
            .nearest(&self.column, &Float32Array::from(query.clone()), NEIGHBOURS)?
            .nprobes(PROBES)
            // The column may have other indices. With the fragments named, those that the segments lack are searched too.
            .with_index_segments(segments.iter().map(|segment| segment.uuid).collect())?
            .with_fragments(dataset.fragments().to_vec())
            .prefilter(true);
        let (found, query) =
            (vectors_in(&Box::pin(search.try_into_batch()).await?)?, self.metric.prepared(query.clone()));
        let is_true =
            |vector: &Vector| self.metric.distance(&query, &self.metric.prepared(vector.clone())) <= *farthest;
        Ok(found.into_iter().filter(is_true).count().saturating_sub(1) as f64 / (NEIGHBOURS - 1) as f64)
    }

    /// Searches `dataset` by the index that has these segments and this model.
    pub(crate) async fn score(
        &self,
        dataset: &Dataset,
        segments: &[IndexMetadata],
        model: &Model,
    ) -> lance::Result<Score> {
        let searches: Vec<_> = self.queries.iter().map(|query| self.recall(dataset, segments, query)).collect();
        let recalls = stream::iter(searches).buffered(SEARCHES_AT_ONCE).try_collect().await?;
        Ok(Score { recalls, rows_probed: self.queries.iter().map(|(query, _)| model.rows_probed(query, PROBES)).sum() })
    }
}

impl Score {
    pub(crate) fn recall(&self) -> f64 {
        mean(&self.recalls)
    }

    /// It finds more than chance explains and reads hardly more rows, or it finds as much and reads half the rows.
    pub(crate) fn is_better_than(&self, old: &Self) -> bool {
        let gains: Vec<_> = self.recalls.iter().zip(&old.recalls).map(|(new, old)| new - old).collect();
        let gain = mean(&gains);
        let noise =
            (mean(&Vec::from_iter(gains.iter().map(|one| (one - gain).powi(2)))) / gains.len().max(1) as f64).sqrt();
        gain >= MARGIN.max(2.0 * noise) && 4 * self.rows_probed <= 5 * old.rows_probed
            || gain >= -MARGIN && 2 * self.rows_probed <= old.rows_probed
    }
}

#[cfg(test)]
mod tests {
    use super::Score;

    #[test]
    fn only_a_clear_gain_in_recall_or_in_speed_is_better() {
        let score = |pattern: [f64; 2], rows_probed| Score { recalls: pattern.repeat(50), rows_probed };
        let old = score([0.6, 0.8], 1000);
        assert!(score([0.7, 0.8], 1000).is_better_than(&old));
        assert!(score([0.6, 0.8], 400).is_better_than(&old));
        assert!(!score([1.0, 0.44], 1000).is_better_than(&old), "a gain that chance explains");
        assert!(!score([0.7, 0.9], 2000).is_better_than(&old), "a gain that a longer search explains");
        assert!(!score([0.5, 0.8], 100).is_better_than(&old), "speed does not make up for lost recall");
    }
}
