//! Writes the live rows of a group to several new fragments, by when they will expire. It commits nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, TryStreamExt};
use lake_engine::{Split, Timestamp};
use lance::Dataset;
use lance::dataset::optimize::CompactionOptions;
use lance::dataset::transaction::Operation;
use lance::dataset::{InsertBuilder, WriteMode, WriteParams};
use lance::deps::datafusion::arrow::compute::filter_record_batch;
use lance::deps::datafusion::execution::SendableRecordBatchStream;
use lance::deps::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use lance_table::format::Fragment;
use tokio::task::JoinSet;

use crate::time::field::{GivenRules, RowTimes, TimeField};
use crate::time::stats::{Tally, TimeStats};
use crate::time::value::{TimeValue, nanos_in, nanos_of};

/// The same limit on a file's size as in a merge.
pub(crate) const FILE_BYTES: usize = 512 << 20;

pub(crate) struct Splitter {
    pub(super) field: TimeField,
    is_by_lifetime: bool,
    /// In nanoseconds.
    cuts: Vec<i128>,
}

/// The new fragments of one piece, and the times of their rows.
pub(super) type Piece = (Vec<Fragment>, TimeStats);

impl Splitter {
    /// `None` if the table no longer has the columns. Its rows are then merged as they are.
    pub(super) fn new(dataset: &Dataset, split: &Split, rules: Option<&GivenRules>) -> Option<Self> {
        let (column, is_by_lifetime, cuts) = match split {
            Split::ByTime(column, cuts) => (column, false, cuts.iter().copied().map(nanos_of).collect()),
            Split::ByLifetime(column, cuts) => (column, true, cuts.iter().copied().map(nanos_in).collect()),
            _ => return None,
        };
        Some(Self { field: TimeField::find(dataset.manifest(), column, rules, None).ok()?, is_by_lifetime, cuts })
    }

    fn piece_of(&self, row: &RowTimes) -> usize {
        let measure = match row.due {
            TimeValue::At(due) if !self.is_by_lifetime => Some(due),
            TimeValue::At(_) => self.field.row_rules().and_then(|rules| rules.lifetime_of(row.keeper)).map(nanos_in),
            _ => None,
        };
        measure.map_or(self.cuts.len(), |measure| self.cuts.partition_point(|cut| *cut <= measure))
    }

    /// Adds each piece that was written to `done`, so that after a failure `done` lists the files to discard.
    pub(super) async fn write(
        &self,
        dataset: &Arc<Dataset>,
        sources: &[Fragment],
        options: &CompactionOptions,
        done: &mut Vec<Piece>,
    ) -> lance::Result<()> {
        let (mut pieces, mut writers) = (BTreeMap::new(), JoinSet::new());
        let distribute = async {
            let mut scanner = dataset.scan();
            scanner.with_fragments(sources.to_vec()).scan_in_order(true);
            options.batch_size.into_iter().for_each(|rows| _ = scanner.batch_size(rows));
            options.io_buffer_size.into_iter().for_each(|bytes| _ = scanner.io_buffer_size(bytes));
            let mut batches = Box::pin(scanner.try_into_stream()).await?;
            while let Some(batch) = batches.try_next().await? {
                let mut masks = BTreeMap::new();
                for (position, row) in self.field.read(&batch, &[])?.iter().enumerate() {
                    let number = self.piece_of(row);
                    let (_, tally) = pieces.entry(number).or_insert_with(|| {
                        let (sender, receiver) = mpsc::channel(1);
                        let written = write_piece(dataset.clone(), batch.schema(), receiver);
                        writers.spawn(async move { (number, written.await) });
                        (sender, Tally::new(self.field.due_by(Timestamp::MIN_UTC)))
                    });
                    // Only the times are kept, so the address does not matter.
                    tally.add(row, 0);
                    masks.entry(number).or_insert_with(|| vec![false; batch.num_rows()])[position] = true;
                }
                for (number, (sender, _)) in &mut pieces {
                    let Some(mask) = masks.remove(number) else { continue };
                    let rows = filter_record_batch(&batch, &BooleanArray::from(mask))?;
                    sender.send(rows).await.map_err(|_| lance::Error::internal("a fragment's writer has stopped"))?;
                }
            }
            Ok(())
        };
        let mut result: lance::Result<()> = distribute.await;

        pieces.values_mut().for_each(|(sender, _)| sender.close_channel());
        let written: BTreeMap<_, _> = writers.join_all().await.into_iter().collect();
        for (fragments, (_, tally)) in written.into_values().zip(pieces.into_values()) {
            match fragments {
                Ok(fragments) => done.push((fragments, tally.finish().0)),
                // A writer's failure is the cause of the reader's.
                Err(error) => result = Err(error),
            }
        }
        let rows = |fragments: &[Fragment]| fragments.iter().filter_map(Fragment::num_rows).sum::<usize>();
        match result {
            Ok(()) if done.iter().map(|(fragments, _)| rows(fragments)).sum::<usize>() != rows(sources) => {
                Err(lance::Error::internal("the pieces of a split do not add up to its fragments"))
            }
            result => result,
        }
    }
}

async fn write_piece(
    dataset: Arc<Dataset>,
    schema: SchemaRef,
    batches: mpsc::Receiver<RecordBatch>,
) -> lance::Result<Vec<Fragment>> {
    write_fragments(dataset, Box::pin(RecordBatchStreamAdapter::new(schema, batches.map(Ok))), Some(FILE_BYTES)).await
}

/// Writes rows as new fragments of `dataset`, and commits nothing. With no limit on a file's bytes, it makes only one.
pub(crate) async fn write_fragments(
    dataset: Arc<Dataset>,
    rows: SendableRecordBatchStream,
    file_bytes: Option<usize>,
) -> lance::Result<Vec<Fragment>> {
    let mut params = WriteParams { mode: WriteMode::Append, auto_cleanup: None, ..WriteParams::default() };
    match file_bytes {
        Some(bytes) => params.max_bytes_per_file = bytes,
        None => (params.max_bytes_per_file, params.max_rows_per_file) = (usize::MAX, u32::MAX as usize),
    }
    match Box::pin(InsertBuilder::new(dataset).with_params(&params).execute_uncommitted_stream(rows)).await?.operation {
        Operation::Append { fragments } => Ok(fragments),
        _ => Err(lance::Error::internal("writing new fragments gave no append")),
    }
}
