//! Tells from a small sample whether an index's new rows have moved so far from its training that a trial is worth its cost.

use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::pb::VectorIndexDetails;
use lance_table::format::IndexMetadata;
use prost::Message;
use roaring::RoaringBitmap;

use super::model::Model;
use super::record::Record;
use super::sample::{bytes_of_one, sample};
use crate::versions::index_coverage::{IndexCoverage, rows_in};

/// A smaller table is searched quickly with any index.
const FEWEST_ROWS: u64 = 10_000;
/// The budget: a training reads every vector, and so does its trial.
const MOST_VECTOR_BYTES: u64 = 4 << 30;
/// A check is due once one row in this many has come since the last.
const CHECKED_AFTER: u64 = 5;
pub(crate) const SAMPLE: u64 = 512;
/// The growth of the error that counts as drift. The noise of a sample is about a third of it.
const DRIFT: f64 = 1.15;
/// A fresh index is seldom over 1.5.
const IMBALANCE: f64 = 2.5;
/// A trial that was killed starts once more. One that is killed each time does not cost every night.
const TRIALS: u8 = 2;
/// Lance splits a partition that has this many times its target size.
const OUTGROWN: u64 = 4;

pub(crate) struct Check {
    /// The index's record from now on, if it keeps its training.
    pub(crate) record: Record,
    /// Whether the training had no record.
    pub(crate) is_first: bool,
}

impl Check {
    pub(crate) fn has_drifted(&self) -> bool {
        self.record.trials_left > 0
    }
}

/// The indices that lake may train anew, in a table that keeps this many rows.
pub(crate) fn candidates<'a>(dataset: &Dataset, coverage: &'a IndexCoverage, rows: u64) -> Vec<&'a String> {
    let is_affordable = |name: &&String| {
        coverage.is_vector(name)
            && coverage.segments(name).all(|segment| {
                segment.base_id.is_none()
                    && bytes_of_one(dataset, segment).is_some_and(|bytes| bytes * rows <= MOST_VECTOR_BYTES)
            })
    };
    let may_train = rows >= FEWEST_ROWS && coverage.rebuild_blocker().is_none();
    coverage.indices.keys().filter(|_| may_train).filter(is_affordable).collect()
}

/// The partitions that Lance would give an index of this many rows, if they have outgrown those that it has. After a trial
/// that failed, the rows must double first.
pub(crate) fn partitions_to_grow_to(
    segment: &IndexMetadata,
    model: &Model,
    record: &Record,
    rows: u64,
) -> Option<usize> {
    let details = VectorIndexDetails::decode(&segment.index_details.as_ref()?.value[..]).ok()?;
    let kind = if details.hnsw_index_config.is_some() { IndexType::IvfHnswSq } else { IndexType::IvfPq };
    let target =
        Some(details.target_partition_size).filter(|size| *size > 0).unwrap_or(kind.target_partition_size() as u64);
    let is_outgrown = rows / model.sizes.len() as u64 / OUTGROWN >= target && rows / 2 >= record.outgrown_at;
    is_outgrown.then_some((rows / target) as usize)
}

/// `None` if no check is due, or the index is untrained. `staying` are the fragments that keep some row.
pub(crate) async fn check(
    dataset: &Dataset,
    (coverage, name): (&IndexCoverage, &str),
    record: Option<&Record>,
    staying: &RoaringBitmap,
) -> lance::Result<Option<Check>> {
    let (all, missing) = (dataset.fragment_bitmap(), coverage.missing(name));
    let is_enough =
        |fragments: &RoaringBitmap| rows_in(dataset, fragments) * CHECKED_AFTER >= rows_in(dataset, staying);
    // A compaction makes old rows look new, which only brings the next check forward.
    let since = |record: &Record| staying.iter().filter(|id| *id > record.checked_up_to).collect::<RoaringBitmap>();
    let last = all.max().unwrap_or_default();
    if record
        .is_some_and(|record| record.trials_left == 0 && record.checked_up_to <= last && !is_enough(&since(record)))
    {
        return Ok(None);
    }
    let segments = dataset.load_indices_by_name(name).await?;
    let Some(model) = Model::of(dataset, &segments).await? else { return Ok(None) };
    let error_in = async |fragments: &RoaringBitmap| {
        lance::Result::Ok(model.error(&sample(dataset, &segments[0], fragments, SAMPLE).await?))
    };
    let known = record.filter(|record| record.model == model.identity());
    let (mut record, new, is_poor) = match known {
        Some(record) => (record.clone(), since(record), false),
        // Another program has trained or rebalanced it, on rows that may have gone since. Its partitions may show that,
        // or the error of the training before it.
        None => {
            let Some(now) = error_in(&(RoaringBitmap::clone(all) - &missing)).await? else { return Ok(None) };
            let earlier = record.map_or(now, |record| record.error);
            let is_worse = now > DRIFT * earlier;
            let error = if is_worse { now } else { now.min(earlier) };
            let (trials_left, outgrown_at) = record.map_or((0, 0), |record| (record.trials_left, record.outgrown_at));
            let record =
                Record { model: model.identity(), error, rows_added: 0, checked_up_to: last, trials_left, outgrown_at };
            (record, &missing & staying, is_worse || model.imbalance() >= IMBALANCE)
        }
    };
    let error = if is_enough(&new) { error_in(&new).await? } else { None };
    let worse = error.filter(|error| *error > DRIFT * record.error);
    (record.error, record.checked_up_to) = (worse.unwrap_or(record.error), last);
    let is_outgrown = partitions_to_grow_to(&segments[0], &model, &record, rows_in(dataset, staying)).is_some();
    if record.trials_left == 0 && (is_poor || is_outgrown || worse.is_some()) {
        record.trials_left = TRIALS;
    }
    Ok(Some(Check { record, is_first: known.is_none() }))
}
