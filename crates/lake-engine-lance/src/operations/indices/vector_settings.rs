//! Recovers the settings that a vector index was built with. Lance's own retraining does not keep the partition count.

use std::sync::Arc;

use lance::index::vector::{IndexFileVersion, StageParams, VectorIndexParams};
use lance_index::pb::vector_index_details::rabit_quantization::RotationType;
use lance_index::pb::vector_index_details::{Compression, ProductQuantization, RabitQuantization, ScalarQuantization};
use lance_index::pb::{HnswParameters, VectorIndexDetails};
use lance_index::vector::VectorIndex;
use lance_index::vector::bq::{RQBuildParams, RQRotationType};
use lance_index::vector::hnsw::builder::HnswBuildParams;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::pq::PQBuildParams;
use lance_index::vector::quantizer::Quantizer;
use lance_index::vector::sq::builder::SQBuildParams;
use lance_table::format::IndexMetadata;
use prost::Message;

/// The hints in which an index keeps its [`Shortfall`]. They are a stored format.
const HINTS: [&str; 2] = ["lake.ivf.num_partitions", "lake.ivf.trained_on"];

/// What an index lacks because lake had to train it on few rows.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Shortfall {
    /// The partition count that it is to get back.
    pub(super) wanted_partitions: Option<usize>,
    /// The number of vectors that its codes were trained on.
    pub(super) trained_on: Option<usize>,
}

impl Shortfall {
    pub(super) fn of(segment: &IndexMetadata) -> Self {
        let hints = recorded(segment).unwrap_or_default().runtime_hints;
        let [wanted_partitions, trained_on] = HINTS.map(|name| hints.get(name)?.parse().ok());
        Self { wanted_partitions, trained_on }
    }
}

fn recorded(segment: &IndexMetadata) -> Option<VectorIndexDetails> {
    let details = segment.index_details.as_ref().filter(|details| !details.value.is_empty())?;
    VectorIndexDetails::decode(&details.value[..]).ok()
}

/// Gives `built` the recorded settings of the segment `old` that it replaces, and its own shortfall.
pub(super) fn carry_over(old: &IndexMetadata, built: &mut IndexMetadata, shortfall: Shortfall) {
    let has_own = recorded(old).is_some();
    if has_own {
        built.index_details.clone_from(&old.index_details);
    }
    let Some(mut details) = recorded(built).filter(|_| !has_own || shortfall != Shortfall::of(built)) else { return };
    // A limit that lake has chosen must not pass for the owner's.
    details.runtime_hints.retain(|name, _| has_own || !name.ends_with(".max_iters"));
    for (name, value) in HINTS.into_iter().zip([shortfall.wanted_partitions, shortfall.trained_on]) {
        details.runtime_hints.remove(name);
        details.runtime_hints.extend(value.map(|count| (name.to_owned(), count.to_string())));
    }
    if let Some(stored) = &mut built.index_details {
        Arc::make_mut(stored).value = details.encode_to_vec();
    }
}

/// Old releases of Lance record no settings in the manifest, so they are read from the index's files.
fn observed(index: &dyn VectorIndex) -> lance::Result<VectorIndexDetails> {
    let compression = match index.quantizer() {
        Quantizer::Flat(_) | Quantizer::FlatBin(_) => None,
        Quantizer::Product(pq) => Some(Compression::Pq(ProductQuantization {
            num_bits: pq.num_bits,
            num_sub_vectors: pq.num_sub_vectors as u32,
        })),
        Quantizer::Scalar(sq) => Some(Compression::Sq(ScalarQuantization { num_bits: sq.num_bits().into() })),
        Quantizer::Rabit(rq) => {
            let rotation =
                if rq.rotation_type() == RQRotationType::Matrix { RotationType::Matrix } else { RotationType::Fast };
            Some(Compression::Rq(RabitQuantization { num_bits: rq.num_bits().into(), rotation_type: rotation.into() }))
        }
    };
    let graph = serde_json::from_value::<HnswBuildParams>(index.statistics()?["sub_index"]["params"].take()).ok();
    Ok(VectorIndexDetails {
        compression,
        hnsw_index_config: graph.as_ref().map(HnswParameters::from),
        ..Default::default()
    })
}

/// Stops a stage's k-means early, unless the index's owner has chosen its limit. The later iterations are most of a
/// training's time, and add little recall.
pub(super) fn shorten(stage: &mut StageParams) {
    const ITERATIONS: usize = 8;
    match stage {
        StageParams::Ivf(ivf) if ivf.max_iters == IvfBuildParams::default().max_iters => ivf.max_iters = ITERATIONS,
        StageParams::PQ(pq) if pq.max_iters == PQBuildParams::default().max_iters => pq.max_iters = ITERATIONS,
        _ => {}
    }
}

/// The settings of `segment`, for `partitions` partitions of `vectors` vectors in all. An untrained one has no `index`.
pub(super) fn of(
    segment: &IndexMetadata,
    index: Option<&dyn VectorIndex>,
    (partitions, vectors): (usize, usize),
) -> lance::Result<VectorIndexParams> {
    let details = match (recorded(segment), index) {
        (Some(details), _) => details,
        (None, Some(index)) => observed(index)?,
        (None, None) => {
            return Err(lance::Error::not_supported(format!("the index `{}` has no settings", segment.name)));
        }
    };
    let hint = |name: &str, default: usize| {
        details.runtime_hints.get(&format!("lance.{name}")).and_then(|value| value.parse().ok()).unwrap_or(default)
    };
    let mut ivf = IvfBuildParams::new(partitions);
    ivf.max_iters = hint("ivf.max_iters", ivf.max_iters);
    // Lance makes no more partitions than have this many vectors each.
    ivf.sample_rate = hint("ivf.sample_rate", ivf.sample_rate).min(vectors / partitions).max(1);
    let graph = details.hnsw_index_config.map(|graph| {
        let params =
            HnswBuildParams::default().num_edges(graph.max_connections as usize).max_level(graph.max_level as u16);
        StageParams::Hnsw(params.ef_construction(graph.construction_ef as usize))
    });
    let codes = details.compression.and_then(|compression| match compression {
        Compression::Pq(pq) => {
            let mut params = PQBuildParams::new(pq.num_sub_vectors as usize, pq.num_bits as usize);
            params.max_iters = hint("pq.max_iters", params.max_iters);
            params.sample_rate = hint("pq.sample_rate", params.sample_rate);
            params.kmeans_redos = hint("pq.kmeans_redos", params.kmeans_redos);
            Some(StageParams::PQ(params))
        }
        Compression::Sq(sq) => {
            let sample_rate = hint("sq.sample_rate", SQBuildParams::default().sample_rate);
            Some(StageParams::SQ(SQBuildParams { num_bits: sq.num_bits as u16, sample_rate }))
        }
        Compression::Rq(rq) => {
            let rotation =
                if rq.rotation_type() == RotationType::Matrix { RQRotationType::Matrix } else { RQRotationType::Fast };
            Some(StageParams::RQ(RQBuildParams::with_rotation_type(rq.num_bits as u8, rotation)))
        }
        Compression::Flat(_) => None,
    });
    Ok(VectorIndexParams {
        stages: [Some(StageParams::Ivf(ivf)), graph, codes].into_iter().flatten().collect(),
        metric_type: index.map_or_else(|| details.metric_type().into(), VectorIndex::metric_type),
        version: IndexFileVersion::V3,
        skip_transpose: false,
        runtime_hints: details.runtime_hints,
    })
}

#[cfg(test)]
mod tests {
    use super::{IvfBuildParams, PQBuildParams, StageParams, shorten};

    #[test]
    fn a_trial_shortens_only_the_limits_that_the_owner_left_to_lance() {
        for (chosen, used) in [(IvfBuildParams::default().max_iters, 8), (200, 200), (3, 3)] {
            let (mut ivf, mut pq) = (IvfBuildParams::new(4), PQBuildParams::default());
            (ivf.max_iters, pq.max_iters) = (chosen, chosen);
            let mut stages = [StageParams::Ivf(ivf), StageParams::PQ(pq)];
            stages.iter_mut().for_each(shorten);
            let [StageParams::Ivf(ivf), StageParams::PQ(pq)] = stages else { unreachable!() };
            assert_eq!((ivf.max_iters, pq.max_iters), (used, used));
        }
    }
}
