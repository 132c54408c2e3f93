//! Finds the rows that a delete removed, and copies them to new files.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{BooleanArray, RecordBatch};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lake_engine::{ColumnPath, RowFilter, RowRules, Selector};
use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance::deps::datafusion::arrow::compute::filter_record_batch;
use lance::deps::datafusion::execution::SendableRecordBatchStream;
use lance::deps::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use lance_core::ROW_ADDR;
use lance_core::datatypes::BlobHandling;
use lance_table::format::Fragment;
use roaring::{MultiOps, RoaringBitmap, RoaringTreemap};

use super::columns::ColumnLineage;
use crate::failure::AttemptResult;
use crate::filter::held_among;
use crate::operations::compact::rewrite::batch_rows;
use crate::operations::compact::split::{FILE_BYTES, write_fragments};
use crate::select;
use crate::versions::files::FileListing;
use crate::versions::loaded::LoadedVersion;
use crate::versions::write_times::WriteTimes;
use crate::versions::write_times::runs::Sequence;

/// Batches with managed blobs are kept small, because a fragment's size does not include those blobs.
const BLOB_BATCH_ROWS: usize = 16;

pub(super) struct RemovedRows {
    /// The version before the delete.
    pub(super) before: Arc<Dataset>,
    /// The fragments of `before` that lost rows, each with the offsets of those rows.
    offsets: Vec<(Fragment, RoaringBitmap)>,
}

async fn deleted(fragment: &FileFragment) -> lance::Result<RoaringBitmap> {
    Ok(fragment.get_deletion_vector().await?.iter().flat_map(|vector| vector.iter()).collect())
}

impl RemovedRows {
    pub(super) async fn by(latest: &LoadedVersion, version: u64) -> lance::Result<Self> {
        let before = Arc::new(latest.dataset.checkout_version(version - 1).await?);
        let after = latest.dataset.checkout_version(version).await?.get_fragments();
        let after: HashMap<_, _> = after.iter().map(|fragment| (fragment.id(), fragment)).collect();
        let mut offsets = Vec::new();
        for old in before.get_fragments() {
            let gone = match after.get(&old.id()) {
                Some(new) if new.metadata().deletion_file == old.metadata().deletion_file => continue,
                Some(new) => deleted(new).await?,
                None => (0..old.physical_rows().await? as u32).collect(),
            };
            offsets.push((old.metadata().clone(), gone - deleted(&old).await?));
        }
        Ok(Self { before, offsets })
    }

    pub(super) fn count(&self) -> u64 {
        self.offsets.iter().map(|(_, offsets)| offsets.len()).sum()
    }

    /// Adds when they were written to `rows`. Returns false if that is not known of all.
    pub(super) fn add_times(&self, times: &WriteTimes, rows: &mut Sequence) -> bool {
        self.offsets.iter().all(|(fragment, offsets)| times.of(fragment).map(|runs| rows.push(runs, offsets)).is_some())
    }

    /// Those of them that each hold of `rules` matches. A column that the table lacked then drops out.
    pub(super) async fn held(&self, rules: &RowRules) -> AttemptResult<Vec<RoaringTreemap>> {
        let mut rules = rules.clone();
        rules.optional_columns = rules.holds.iter().flat_map(RowFilter::columns).map(ColumnPath::key).collect();
        let by_id: BTreeMap<_, _> =
            self.offsets.iter().map(|(fragment, offsets)| (fragment.id as u32, offsets.clone())).collect();
        Box::pin(held_among(&self.before, &rules, Some(&RoaringTreemap::from_bitmaps(by_id)))).await
    }

    /// Leaves out the rows that `selectors` choose, unless a hold keeps them.
    pub(super) async fn leave_out(&mut self, selectors: &[Selector], rules: &RowRules) -> AttemptResult<()> {
        let open = |(fragment, _): &(Fragment, _)| FileFragment::new(self.before.clone(), fragment.clone());
        let fragments: Vec<_> = self.offsets.iter().map(open).collect();
        let chosen =
            select::scan(self.before.schema(), &fragments, selectors).await?.union() - self.held(rules).await?.union();
        let chosen: HashMap<_, _> = chosen.bitmaps().map(|(id, offsets)| (u64::from(id), offsets)).collect();
        for (fragment, offsets) in &mut self.offsets {
            chosen.get(&fragment.id).into_iter().for_each(|chosen| *offsets -= *chosen);
        }
        Ok(())
    }

    /// Writes the rows as new fragments with the schema of `latest`. It commits nothing.
    pub(super) async fn copy(
        self,
        latest: &LoadedVersion,
        lineage: ColumnLineage,
        files: &FileListing,
    ) -> lance::Result<Vec<Fragment>> {
        let (count, present) = (self.count(), latest.dataset.schema().clone());
        let most_rows = if self.before.manifest().has_managed_blobs() { BLOB_BATCH_ROWS } else { usize::MAX };
        let read = |(fragment, offsets): (Fragment, RoaringBitmap)| {
            let mut scanner = self.before.scan();
            scanner.batch_size(batch_rows(std::slice::from_ref(&fragment), files).min(most_rows)).batch_readahead(2);
            scanner.with_fragments(vec![fragment]).with_row_address().blob_handling(BlobHandling::AllBinary);
            async move {
                let batches = Box::pin(scanner.try_into_stream()).await?;
                Ok::<_, lance::Error>(batches.map(move |batch| keep_offsets(&batch?, &offsets)).boxed())
            }
            .boxed()
        };
        let reads: Vec<_> = self.offsets.iter().cloned().map(read).collect();
        let mut batches =
            stream::iter(reads).buffered(1).try_flatten().map(move |batch| lineage.convert(&batch?, &present)).boxed();

        let first =
            batches.try_next().await?.ok_or_else(|| lance::Error::internal("the expired rows were not found"))?;
        let schema = first.schema();
        let batches =
            stream::iter([Ok(first)]).chain(batches).try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let source: SendableRecordBatchStream =
            Box::pin(RecordBatchStreamAdapter::new(schema, batches.map_err(Into::into)));
        let fragments = write_fragments(latest.dataset.clone(), source, Some(FILE_BYTES)).await?;
        if fragments.iter().filter_map(Fragment::num_rows).sum::<usize>() as u64 != count {
            return Err(lance::Error::internal("the number of copied rows differs from the number that expired"));
        }
        Ok(fragments)
    }
}

fn keep_offsets(batch: &RecordBatch, offsets: &RoaringBitmap) -> lance::Result<RecordBatch> {
    let addresses = batch.column_by_name(ROW_ADDR).and_then(|column| column.as_primitive_opt::<UInt64Type>());
    let addresses = addresses.ok_or_else(|| lance::Error::internal("a scan came back without row addresses"))?;
    // The low half of an address is the row's offset in its fragment.
    Ok(filter_record_batch(batch, &BooleanArray::from_unary(addresses, |address| offsets.contains(address as u32)))?)
}
