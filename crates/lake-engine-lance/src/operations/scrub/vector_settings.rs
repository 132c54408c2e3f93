//! Recovers the settings that a vector index was built with. Lance's own retraining does not keep the partition count.

use lance::index::vector::{IndexFileVersion, StageParams, VectorIndexParams};
use lance_index::pb::VectorIndexDetails;
use lance_index::pb::vector_index_details::Compression;
use lance_index::pb::vector_index_details::rabit_quantization::RotationType;
use lance_index::vector::VectorIndex;
use lance_index::vector::bq::{RQBuildParams, RQRotationType};
use lance_index::vector::hnsw::builder::HnswBuildParams;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::pq::PQBuildParams;
use lance_index::vector::sq::builder::SQBuildParams;
use lance_table::format::IndexMetadata;
use prost::Message;

/// Returns `None` if the index is too old to record its settings, or was built with a target partition size instead of
/// a count.
pub(super) fn of(segment: &IndexMetadata, index: &dyn VectorIndex) -> Option<VectorIndexParams> {
    let recorded = segment.index_details.as_ref().filter(|details| !details.value.is_empty())?;
    let details =
        VectorIndexDetails::decode(&recorded.value[..]).ok().filter(|found| found.target_partition_size == 0)?;
    let partitions = StageParams::Ivf(IvfBuildParams::new(index.ivf_model().num_partitions()));
    let graph = details.hnsw_index_config.map(|graph| {
        let params =
            HnswBuildParams::default().num_edges(graph.max_connections as usize).max_level(graph.max_level as u16);
        StageParams::Hnsw(params.ef_construction(graph.construction_ef as usize))
    });
    let codes = details.compression.and_then(|compression| match compression {
        Compression::Pq(pq) => {
            Some(StageParams::PQ(PQBuildParams::new(pq.num_sub_vectors as usize, pq.num_bits as usize)))
        }
        Compression::Sq(sq) => {
            Some(StageParams::SQ(SQBuildParams { num_bits: sq.num_bits as u16, ..SQBuildParams::default() }))
        }
        Compression::Rq(rq) => {
            let rotation =
                if rq.rotation_type() == RotationType::Matrix { RQRotationType::Matrix } else { RQRotationType::Fast };
            Some(StageParams::RQ(RQBuildParams::with_rotation_type(rq.num_bits as u8, rotation)))
        }
        Compression::Flat(_) => None,
    });
    Some(VectorIndexParams {
        stages: [Some(partitions), graph, codes].into_iter().flatten().collect(),
        metric_type: index.metric_type(),
        version: IndexFileVersion::V3,
        skip_transpose: false,
        runtime_hints: details.runtime_hints,
    })
}
