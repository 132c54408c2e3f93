//! Trains a vector index anew, with its own settings and as many of its partitions as the table's rows can fill.

use std::sync::Arc;

use lance::Dataset;
use lance::index::{DatasetIndexExt, DatasetIndexInternalExt};
use lance_datafusion::logical_expr::field_path_to_expr;
use lance_index::IndexType;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::vector::VectorIndex;
use lance_index::vector::quantizer::Quantizer;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::vector_settings::{self, Shortfall};
use crate::versions::index_coverage::{column_of, needs_files};

const VECTORS_PER_PARTITION: usize = 2;
/// Product codes that were trained on fewer vectors than this, 64 for each code, fit later rows badly.
const VECTORS_FOR_GOOD_CODES: usize = 64 * 256;
/// Such codes are trained again each time that the table has grown by this factor.
const GROWTH: usize = 4;

pub(in crate::operations) struct Training<'a> {
    dataset: &'a Dataset,
    /// The segment whose settings count, and its index unless it is untrained.
    model: &'a IndexMetadata,
    index: Option<Arc<dyn VectorIndex>>,
    /// The partitions that the index's owner chose.
    wanted: usize,
    vectors: usize,
    is_trial: bool,
}

impl<'a> Training<'a> {
    /// `None` for an index that has never been trained, so that it has no partition count to keep.
    pub(super) async fn of(dataset: &'a Dataset, segments: &'a [IndexMetadata]) -> lance::Result<Option<Self>> {
        let Some(model) = segments.iter().find(|segment| needs_files(segment)).or(segments.first()) else {
            return Ok(None);
        };
        let column = column_of(dataset, model)?;
        let index = match needs_files(model) {
            true => Some(dataset.open_vector_index(&column, &model.uuid, &NoOpMetricsCollector).await?),
            false => None,
        };
        let partitions = index.as_ref().map(|index| index.ivf_model().num_partitions());
        let Some(wanted) = Shortfall::of(model).wanted_partitions.max(partitions) else { return Ok(None) };
        Ok(Some(Self { index, ..Self::by_its_record(dataset, model, wanted).await? }))
    }

    /// For an index whose files cannot be opened, so that only the manifest has its settings.
    pub(in crate::operations) async fn by_its_record(
        dataset: &'a Dataset,
        model: &'a IndexMetadata,
        partitions: usize,
    ) -> lance::Result<Self> {
        let mut scan = dataset.scan();
        scan.project::<&str>(&[])?
            .with_row_id()
            .filter_expr(field_path_to_expr(&column_of(dataset, model)?)?.is_not_null());
        let wanted = partitions.max(Shortfall::of(model).wanted_partitions.unwrap_or_default());
        Ok(Self { dataset, model, index: None, wanted, vectors: scan.count_rows().await? as usize, is_trial: false })
    }

    /// One with at least this many partitions, whose result is used only if it proves better.
    pub(super) fn into_trial(self, partitions: usize) -> Self {
        Self { wanted: self.wanted.max(partitions), is_trial: true, ..self }
    }

    fn partitions(&self) -> usize {
        self.wanted.min(self.vectors / VECTORS_PER_PARTITION).max(1)
    }

    /// Whether an index that had too few rows now has enough for all its partitions, for twice as many as it has, or for
    /// better codes.
    pub(super) fn can_grow(&self) -> bool {
        let present = self.index.as_ref().map_or(0, |index| index.ivf_model().num_partitions());
        self.partitions() >= self.wanted.min(2 * present).max(present + 1)
            || Shortfall::of(self.model).trained_on.is_some_and(|then| self.vectors >= GROWTH * then)
    }

    /// Whether the new codes rest on few vectors, and on far fewer than the owner's did.
    fn makes_poor_codes(&self) -> bool {
        let has_shrunk = |index: &Arc<dyn VectorIndex>| {
            matches!(index.quantizer(), Quantizer::Product(_)) && GROWTH * self.vectors <= index.num_rows() as usize
        };
        self.vectors < VECTORS_FOR_GOOD_CODES
            && (Shortfall::of(self.model).trained_on.is_some() || self.index.as_ref().is_some_and(has_shrunk))
    }

    /// The new segment, which is untrained if there are too few rows. Adds to `written` what it begins to write.
    pub(in crate::operations) async fn run(&self, written: &mut Vec<Uuid>) -> lance::Result<IndexMetadata> {
        let mut partitions = self.partitions();
        let mut built = loop {
            if self.vectors == 0 || partitions == 0 {
                break self.untrained();
            }
            match Box::pin(self.train(partitions, written)).await {
                // NaN, and zero vectors under cosine, count as rows but cannot be trained on.
                Err(lance::Error::Unprocessable { .. }) => partitions /= 2,
                Err(lance::Error::Index { .. }) if partitions > 1 => partitions /= 2,
                built => break built?,
            }
        };
        let shortfall = Shortfall {
            wanted_partitions: (partitions < self.wanted || !needs_files(&built)).then_some(self.wanted),
            trained_on: self.makes_poor_codes().then_some(self.vectors.max(1)),
        };
        vector_settings::carry_over(self.model, &mut built, shortfall);
        Ok(built)
    }

    async fn train(&self, partitions: usize, written: &mut Vec<Uuid>) -> lance::Result<IndexMetadata> {
        let mut params = vector_settings::of(self.model, self.index.as_deref(), (partitions, self.vectors))?;
        params.stages.iter_mut().filter(|_| self.is_trial).for_each(vector_settings::shorten);
        let (mut dataset, column, id) = (self.dataset.clone(), column_of(self.dataset, self.model)?, Uuid::new_v4());
        written.push(id);
        let columns = [column.as_str()];
        let builder = dataset.create_index_builder(&columns, IndexType::Vector, &params).name(self.model.name.clone());
        builder.replace(true).index_uuid(id).execute_uncommitted().await
    }

    /// The bare definition that Lance creates for an index on an empty table.
    fn untrained(&self) -> IndexMetadata {
        let (fragment_bitmap, files) = (Some(RoaringBitmap::new()), Some(Vec::new()));
        let dataset_version = self.dataset.manifest().version;
        IndexMetadata { uuid: Uuid::new_v4(), dataset_version, fragment_bitmap, files, ..self.model.clone() }
    }
}
