//! Lists when a fragment's rows come due and how large they are, so that the caller can choose the rows that a cap takes.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, GenericListArray, OffsetSizeTrait, RecordBatch};
use arrow_schema::DataType;
use futures::{StreamExt, TryStreamExt};
use lake_engine::{CapRow, Expiry, PartId};
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_table::format::Fragment;

use super::compact::rewrite::batch_rows;
use crate::columns::for_each_batch;
use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::time::field::GivenRules;
use crate::time::stats::Tally;
use crate::versions::files::FileListing;

impl LanceTable {
    pub(crate) async fn try_cap_rows(
        &mut self,
        part: PartId,
        expiry: &Expiry,
        rules: &GivenRules,
    ) -> AttemptResult<Vec<CapRow>> {
        let latest = self.latest_known().await?;
        let field = self.time_field(&latest, &expiry.column, Some(rules)).await?;
        let gone = || self.refusal("the table changed while lake was choosing the rows over its cap".to_owned());
        let fragment = latest.dataset.get_fragment(part.0 as usize).ok_or_else(gone)?;
        let files = self.recent_files(&latest).await?;
        let sizes = Box::pin(row_sizes(&latest.dataset, &fragment, &files)).await?;
        let total = sizes.iter().sum::<usize>() as f64;
        let (mut tally, mut rows) = (Tally::new(field.due_by(expiry.cutoff)), Vec::new());
        let add = |batch: &RecordBatch, addresses: &[u64]| {
            for (row, address) in
                field.read(batch, addresses)?.iter().zip(addresses).filter(|(row, address)| !tally.add(row, **address))
            {
                let mut row = row.for_cap(*address);
                row.weight = sizes[row.position as usize] as f64 / total;
                rows.push(row);
            }
            Ok(())
        };
        for_each_batch(&fragment, &field.projection, FragReadConfig::default(), add).await?;
        Ok(rows)
    }
}

/// The bytes of each stored row before compression, deleted rows included. Only the columns of varying width are read.
///
/// All rows of a table with blobs count as equal, since a row has only their addresses.
async fn row_sizes(dataset: &Arc<Dataset>, fragment: &FileFragment, files: &FileListing) -> lance::Result<Vec<usize>> {
    let (schema, mut fixed, mut varying) = (dataset.schema(), 1, Vec::new());
    for field in &schema.fields {
        match fixed_width(&field.data_type()) {
            Some(bytes) => fixed += bytes,
            None => varying.push(field.id),
        }
    }
    if varying.is_empty() || schema.fields_pre_order().any(|field| field.is_blob()) {
        return Ok(vec![1; fragment.physical_rows().await?]);
    }
    let stored = Fragment { deletion_file: None, ..fragment.metadata().clone() };
    let rows_at_once = batch_rows(std::slice::from_ref(&stored), files) as u32;
    let whole = FileFragment::new(dataset.clone(), stored);
    let reader = whole.open(&schema.project_by_ids(&varying, true), FragReadConfig::default()).await?;
    let (mut batches, mut sizes) = (reader.read_all(rows_at_once).await?.buffered(1), Vec::new());
    while let Some(batch) = batches.try_next().await? {
        let size = |row| fixed + batch.columns().iter().map(|column| size_at(column, row)).sum::<usize>();
        sizes.extend((0..batch.num_rows()).map(size));
    }
    Ok(sizes)
}

fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Null | DataType::Boolean => Some(0),
        DataType::FixedSizeBinary(bytes) => Some(*bytes as usize),
        DataType::FixedSizeList(item, count) => Some(fixed_width(item.data_type())? * *count as usize),
        DataType::Dictionary(key, _) => key.primitive_width(),
        DataType::Struct(fields) => fields.iter().map(|field| fixed_width(field.data_type())).sum(),
        other => other.primitive_width(),
    }
}

fn size_at(array: &dyn Array, row: usize) -> usize {
    fn of_list<O: OffsetSizeTrait>(list: &GenericListArray<O>, row: usize) -> usize {
        let items = list.value_offsets()[row].as_usize()..list.value_offsets()[row + 1].as_usize();
        match fixed_width(&list.value_type()) {
            Some(bytes) => bytes * items.len(),
            None => items.map(|item| size_at(list.values(), item)).sum(),
        }
    }
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(row).len(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).len(),
        DataType::Binary => array.as_binary::<i32>().value(row).len(),
        DataType::LargeBinary => array.as_binary::<i64>().value(row).len(),
        DataType::List(_) => of_list(array.as_list::<i32>(), row),
        DataType::LargeList(_) => of_list(array.as_list::<i64>(), row),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| size_at(column, row)).sum(),
        other => fixed_width(other).unwrap_or(array.get_buffer_memory_size() / array.len()),
    }
}
