//! What a vector index has learned in its training: its centroids, and its product codes if it has any.

use lance::Dataset;
use lance::index::DatasetIndexInternalExt;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::pb::VectorMetricType;
use lance_index::vector::quantizer::Quantizer;
use lance_table::format::IndexMetadata;

use super::sample::{Vector, floats};
use crate::versions::index_coverage::{column_of, needs_files};

/// The sum of `term` over the pairs of coordinates, in lanes that the compiler can vectorise.
fn sum_over(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let (((whole_a, rest_a), (whole_b, rest_b)), mut lanes) = ((a.as_chunks::<8>(), b.as_chunks::<8>()), [0.0; 8]);
    for (a, b) in whole_a.iter().zip(whole_b) {
        for lane in 0..8 {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    lanes.iter().sum::<f32>() + rest_a.iter().zip(rest_b).map(|(a, b)| term(*a, *b)).sum::<f32>()
}

fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    sum_over(a, b, |a, b| (a - b) * (a - b))
}

#[derive(Clone, Copy)]
pub(crate) struct Metric(VectorMetricType);

impl Metric {
    /// Under cosine an index sees only directions.
    pub(super) fn prepared(self, mut vector: Vector) -> Vector {
        if self.0 == VectorMetricType::Cosine {
            let length = sum_over(&vector, &vector, |a, b| a * b).sqrt();
            vector.iter_mut().for_each(|one| *one /= length);
        }
        vector
    }

    /// Between two prepared vectors. Only its order matters.
    pub(super) fn distance(self, a: &[f32], b: &[f32]) -> f32 {
        if self.0 == VectorMetricType::Dot { -sum_over(a, b, |a, b| a * b) } else { squared_distance(a, b) }
    }
}

pub(crate) struct Model {
    pub(crate) metric: Metric,
    centroids: Vec<f32>,
    /// For each stretch of a vector, its code words one after another.
    codes: Vec<Vec<f32>>,
    /// The rows of each partition, in all the segments that share this training. Deleted rows count until a merge.
    pub(crate) sizes: Vec<u64>,
}

impl Model {
    /// That of an index's first segment, unless it is untrained.
    pub(crate) async fn of(dataset: &Dataset, segments: &[IndexMetadata]) -> lance::Result<Option<Self>> {
        let mut model: Option<Self> = None;
        for segment in segments.iter().filter(|segment| needs_files(segment)) {
            let index =
                dataset.open_vector_index(&column_of(dataset, segment)?, &segment.uuid, &NoOpMetricsCollector).await?;
            let Some(centroids) = index.ivf_model().centroids_array() else { return Ok(None) };
            let sizes = (0..index.ivf_model().num_partitions()).map(|partition| index.partition_size(partition) as u64);
            let centroids = floats(centroids.values())?;
            match &mut model {
                Some(first) if first.centroids == centroids => {
                    first.sizes.iter_mut().zip(sizes).for_each(|(all, more)| *all += more)
                }
                Some(_) => {}
                None => {
                    let codes = match index.quantizer() {
                        Quantizer::Product(pq) => {
                            let words = floats(pq.codebook.values())?;
                            words
                                .chunks((words.len() / pq.num_sub_vectors.max(1)).max(1))
                                .map(<[f32]>::to_vec)
                                .collect()
                        }
                        _ => Vec::new(),
                    };
                    model = Some(Self {
                        metric: Metric(index.metric_type().into()),
                        centroids,
                        codes,
                        sizes: sizes.collect(),
                    });
                }
            }
        }
        Ok(model.filter(|model| !model.sizes.is_empty()))
    }

    /// It changes with each training, whoever makes it.
    pub(crate) fn identity(&self) -> String {
        let bytes: Vec<_> = self.centroids.iter().flat_map(|one| one.to_le_bytes()).collect();
        blake3::hash(&bytes).to_hex()[..16].to_owned()
    }

    /// How many times as many rows a row's partition has, on average, as if all partitions were alike.
    pub(crate) fn imbalance(&self) -> f64 {
        let (rows, squares) = self
            .sizes
            .iter()
            .map(|size| *size as f64)
            .fold((0.0, 0.0), |(sum, squares), size| (sum + size, squares + size * size));
        if rows == 0.0 { 1.0 } else { self.sizes.len() as f64 * squares / (rows * rows) }
    }

    fn distances_to_centroids(&self, vector: &[f32]) -> Vec<(f32, usize)> {
        self.centroids
            .chunks_exact(vector.len())
            .map(|centroid| self.metric.distance(vector, centroid))
            .zip(0..)
            .collect()
    }

    /// The rows that a search reads if it probes this many partitions.
    pub(super) fn rows_probed(&self, query: &Vector, probes: usize) -> u64 {
        let mut nearest = self.distances_to_centroids(&self.metric.prepared(query.clone()));
        nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
        nearest.iter().take(probes).filter_map(|(_, partition)| self.sizes.get(*partition)).sum()
    }

    /// How far a vector is from what the index makes of it: its centroid, corrected by its codes.
    fn error_of(&self, vector: &Vector) -> f32 {
        let mut rest = self.metric.prepared(vector.clone());
        // Under the dot product, Lance encodes the vector itself.
        if self.codes.is_empty() || self.metric.0 != VectorMetricType::Dot {
            let nearest = self.distances_to_centroids(&rest).into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
            let start = nearest.map_or(0, |(_, partition)| partition * rest.len());
            rest.iter_mut().zip(&self.centroids[start..]).for_each(|(own, centroid)| *own -= centroid);
        }
        if self.codes.is_empty() {
            return sum_over(&rest, &rest, |a, b| a * b);
        }
        let nearest_word = |(stretch, words): (&[f32], &Vec<f32>)| {
            words.chunks_exact(stretch.len()).map(|word| squared_distance(stretch, word)).fold(f32::INFINITY, f32::min)
        };
        rest.chunks_exact((rest.len() / self.codes.len()).max(1)).zip(&self.codes).map(nearest_word).sum()
    }

    /// The mean squared error. It grows as the vectors move away from those that the index was trained on.
    pub(crate) fn error(&self, vectors: &[Vector]) -> Option<f64> {
        let total: f64 = vectors.iter().map(|vector| f64::from(self.error_of(vector))).sum();
        Some(total / vectors.len() as f64).filter(|mean| mean.is_finite())
    }
}
