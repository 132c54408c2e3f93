//! Makes a compaction's lost output again from its sources.
//!
//! The new file has the same rows at the same offsets. So the fragment's later deletes, its added columns, its row ids and
//! every index hold for it as they are.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch, UInt32Array};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use lance::Dataset;
use lance::dataset::transaction::{Operation, RewriteGroup};
use lance::deps::datafusion::arrow::compute::{filter_record_batch, take_record_batch};
use lance::deps::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use lance_core::datatypes::BlobHandling;
use lance_table::format::{DataFile, Fragment, Manifest};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::mends::{Made, Mends};
use crate::failure::AttemptResult;
use crate::operations::compact::split::write_fragments;
use crate::operations::row_hashes::{self, can_hash, quoted};
use crate::operations::survey::Survey;
use crate::operations::survey::deep::read_all;
use crate::operations::survey::inventory::key_of;
use crate::storage::table_store::TableStore;
use crate::versions::commit_guard::RUN_KEY;
use crate::versions::files::data_entry;
use crate::versions::state::{live_rows, try_reading, view};

const BATCH_BYTES: u64 = 8 << 20;
const MAX_BATCH_ROWS: u64 = 8192;
/// A file's size does not include its blobs.
const BLOB_BATCH_ROWS: u64 = 16;

pub(super) struct Remake {
    /// That of the compaction, without its fragments.
    manifest: Manifest,
    /// The lost file, as the compaction wrote it.
    pub(super) lost: DataFile,
    /// Each with whether it can be read.
    sources: Vec<(Fragment, bool)>,
    /// The file's rows, by their positions among the live rows of all sources.
    picked: RoaringTreemap,
    /// The offsets of those whose source is lost too. They get a copy of some other row, and must be deleted.
    pub(super) gaps: RoaringBitmap,
}

/// The positions of the rows that went to none of the `others`, each of which has its rows in their old order.
async fn remaining(dataset: &Dataset, sources: &[Fragment], others: &[Fragment]) -> lance::Result<RoaringTreemap> {
    let columns: Vec<_> = dataset.schema().fields.iter().filter(|field| can_hash(field)).map(quoted).collect();
    let (mut queues, mut left, mut position) = (Vec::new(), RoaringTreemap::new(), 0);
    for other in others {
        queues.push(VecDeque::from(row_hashes::of(dataset, other, &columns).await?));
    }
    for source in sources {
        for (hash, _) in row_hashes::of(dataset, source, &columns).await? {
            match queues.iter_mut().find(|queue| queue.front().is_some_and(|(next, _)| *next == hash)) {
                Some(queue) => drop(queue.pop_front()),
                None => drop(left.insert(position)),
            }
            position += 1;
        }
    }
    Ok(left)
}

impl Remake {
    /// `origin` is the oldest version that names the data file `path`. The `mends` of older files must be known.
    pub(super) async fn plan(survey: &Survey, mends: &Mends, path: &str, origin: u64) -> AttemptResult<Option<Self>> {
        let Some(mut state) = survey.state(origin).await? else { return Ok(None) };
        let Some(Operation::Rewrite { groups, .. }) = state.operation() else { return Ok(None) };
        let is_it = |fragment: &Fragment| fragment.files.len() == 1 && fragment.files[0].path == path;
        let Some(RewriteGroup { old_fragments, new_fragments }) =
            groups.into_iter().find(|group| group.new_fragments.iter().any(is_it))
        else {
            return Ok(None);
        };
        let rows = |fragments: &[Fragment]| {
            fragments.iter().map(Fragment::num_rows).sum::<Option<usize>>().map(|rows| rows as u64)
        };
        let at = new_fragments.iter().position(is_it).unwrap_or_default();
        let (Some(start), Some(count)) = (rows(&new_fragments[..at]), rows(&new_fragments[at..=at])) else {
            return Ok(None);
        };
        if rows(&old_fragments) != rows(&new_fragments) || new_fragments[at].has_spilled_row_lineage() {
            return Ok(None);
        }

        // The transaction may have been written before the new fragments had their ids.
        let is_sibling =
            |it: &&Fragment| !is_it(it) && new_fragments.iter().any(|new| new.files[0].path == it.files[0].path);
        let siblings: Vec<_> = state.manifest.fragments.iter().filter(is_sibling).cloned().collect();
        let dataset = view(&survey.store, &state.manifest, &[&old_fragments[..], &siblings].concat()).await?;
        // lake sorts a group's rows into its outputs by their times. Lance cuts them off in order.
        let picked = if siblings.is_empty() || state.property(RUN_KEY).is_none() {
            (start..start + count).collect()
        } else {
            try_reading(remaining(&dataset, &old_fragments, &siblings)).await?.unwrap_or_default()
        };
        let (mut sources, mut gaps, mut position) = (Vec::new(), RoaringBitmap::new(), 0);
        for source in old_fragments {
            let is_named =
                source.files.iter().map(|file| key_of(&state.manifest, file)).all(|(place, path)| {
                    survey.inventory.files.get(&place).is_some_and(|files| files.contains_key(&path))
                });
            let is_readable = match mends.is_damaged(&source) {
                true => mends.is_lossless(&source),
                false => {
                    is_named && source.deletion_file.is_none()
                        || try_reading(read_all(&dataset, &source, &[])).await?.is_ok()
                }
            };
            let end = position + live_rows(&source);
            if !is_readable {
                gaps.insert_range(below(&picked, position) as u32..below(&picked, end) as u32);
            }
            position = end;
            sources.push((source, is_readable));
        }
        state.manifest.fragments = Arc::default();
        let remake = Self { manifest: state.manifest, lost: new_fragments[at].files[0].clone(), sources, picked, gaps };
        Ok(Some(remake).filter(|remake| remake.picked.len() == count && remake.gaps.len() < count))
    }

    pub(super) fn version(&self) -> u64 {
        self.manifest.version
    }

    /// The paths of the `new` file and of the lost one, if a manifest that describes the lost one describes it too.
    pub(super) fn renaming(&self, new: &DataFile) -> Option<[String; 2]> {
        let has_blobs = self.manifest.schema.fields_pre_order().any(|field| field.is_blob());
        let is_alike =
            self.gaps.is_empty() && !has_blobs && DataFile { path: self.lost.path.clone(), ..new.clone() } == self.lost;
        Some([data_entry(new)?, data_entry(&self.lost)?]).filter(|_| is_alike)
    }

    /// Writes the new file, and commits nothing. The sources that were damaged themselves must have been `made`.
    pub(super) async fn run(&self, store: &TableStore, made: &Made) -> lance::Result<DataFile> {
        let sources: Vec<_> =
            self.sources.iter().map(|(source, is_readable)| (made.mended(source), *is_readable)).collect();
        let readable: Vec<_> =
            sources.iter().filter(|(_, is_readable)| *is_readable).map(|(source, _)| source.clone()).collect();
        let dataset = view(store, &self.manifest, &readable).await?;
        let has_blobs = dataset.schema().fields_pre_order().any(|field| field.is_blob());
        let row_bytes = self.lost.file_size_bytes.get().map_or(0, u64::from) / self.picked.len();
        let batch_rows =
            (BATCH_BYTES / row_bytes.max(1)).clamp(1, if has_blobs { BLOB_BATCH_ROWS } else { MAX_BATCH_ROWS });
        let scan = |fragments: Vec<Fragment>, rows: u64| {
            let mut scan = dataset.scan();
            scan.with_fragments(fragments).scan_in_order(true).blob_handling(BlobHandling::AllBinary);
            scan.batch_size(rows as usize).batch_readahead(2);
            async move { Box::pin(scan.try_into_stream()).await }.boxed()
        };
        let filler = scan(readable.clone(), 1)
            .await?
            .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
            .try_next()
            .await?;
        let filler = filler.ok_or_else(|| lance::Error::internal("a compaction's sources have no row"))?;

        let (mut parts, mut position, picked) =
            (Vec::<BoxStream<'static, lance::Result<RecordBatch>>>::new(), 0, Arc::new(self.picked.clone()));
        for (source, is_readable) in sources {
            let (mut next, picked) = (position, picked.clone());
            position += live_rows(&source);
            let wanted = below(&picked, position) - below(&picked, next);
            if wanted > 0 && is_readable {
                let keep = move |batch: lance::Result<RecordBatch>| {
                    let (batch, first) = (batch?, next);
                    next += batch.num_rows() as u64;
                    let mask: BooleanArray = (first..next).map(|row| Some(picked.contains(row))).collect();
                    Ok(filter_record_batch(&batch, &mask)?)
                };
                parts.push(scan(vec![source], batch_rows).try_flatten_stream().map(keep).boxed());
            } else {
                let filler = filler.clone();
                let copies = move |done| {
                    Ok(take_record_batch(&filler, &UInt32Array::from(vec![0; batch_rows.min(wanted - done) as usize]))?)
                };
                parts.push(stream::iter((0..wanted).step_by(batch_rows as usize)).map(copies).boxed());
            }
        }
        let batches = stream::iter(parts).flatten().try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let rows = Box::pin(RecordBatchStreamAdapter::new(filler.schema(), batches.map_err(Into::into)));
        match &write_fragments(dataset, rows, None).await?[..] {
            [new] if new.files.len() == 1 && new.physical_rows == Some(self.picked.len() as usize) => {
                Ok(new.files[0].clone())
            }
            _ => Err(lance::Error::internal("a file that was made again has other rows than the lost one")),
        }
    }
}

fn below(positions: &RoaringTreemap, end: u64) -> u64 {
    end.checked_sub(1).map_or(0, |last| positions.rank(last))
}
