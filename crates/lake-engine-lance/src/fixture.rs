//! Writes tables with stock Lance, as the programs that own them do.

use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{
    ArrayRef, FixedSizeListArray, Int64Array, RecordBatch, RecordBatchIterator, TimestampMicrosecondArray,
};
use async_trait::async_trait;
use lake_engine::testing::{Fixture, Row, TIME_COLUMN};
use lake_engine::{Location, Result};
use lance::Dataset;
use lance::dataset::{WriteMode, WriteParams};
use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::scalar::ScalarIndexParams;
use lance_io::object_store::ObjectStore;
use lance_table::io::commit::commit_handler_from_url;

use crate::failure::Failure;
use crate::uri::BucketUri;

const DIMENSIONS: i32 = 32;

/// Fills Lance tables for tests and demonstrations. Beside its id and time, each row has a vector of 32 floats.
///
/// It reaches a bucket through the `AWS_*` variables.
#[derive(Clone, Copy, Debug, Default)]
pub struct LanceFixture;

async fn write(table: &Location, rows: &[Row], mode: WriteMode) -> lance::Result<()> {
    let ids = Int64Array::from_iter_values(rows.iter().map(|row| row.id));
    let times: TimestampMicrosecondArray = rows.iter().map(|row| Some(row.time?.timestamp_micros())).collect();
    let vector = |row: &Row| {
        let id = row.id as f32;
        Some((1..=DIMENSIONS).map(move |dimension| Some((id / dimension as f32).sin())))
    };
    let vectors = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(rows.iter().map(vector), DIMENSIONS);
    let batch = RecordBatch::try_from_iter_with_nullable([
        ("id", Arc::new(ids) as ArrayRef, false),
        (TIME_COLUMN, Arc::new(times.with_timezone("UTC")), true),
        ("vector", Arc::new(vectors), true),
    ])?;
    let reader = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
    let params = WriteParams { mode, auto_cleanup: None, ..WriteParams::default() };
    Box::pin(Dataset::write(reader, table.as_str(), Some(params))).await.map(drop)
}

async fn drop_table(table: &Location) -> lance::Result<()> {
    let (store, path) = ObjectStore::from_uri(table.as_str()).await?;
    commit_handler_from_url(table.as_str(), &None).await?.delete(&path).await?;
    match store.remove_dir_all(path).await {
        Err(error) if error.is_not_found() => Ok(()),
        removed => removed,
    }
}

async fn on<T>(table: &Location, work: impl Future<Output = lance::Result<T>>) -> Result<T> {
    work.await.map_err(|error| Failure::from(error).into_error(table))
}

async fn open(table: &Location) -> Result<Dataset> {
    on(table, Dataset::open(table.as_str())).await
}

#[async_trait]
impl Fixture for LanceFixture {
    async fn create(&self, root: &Location, name: &str) -> Result<Location> {
        let file = format!("{name}.lance");
        let table = match BucketUri::parse(root.as_str())? {
            None => Location::new(Path::new(root.as_str()).join(file).to_string_lossy()),
            Some(root) => root.at(file.split('/').fold(root.path.clone(), |path, level| path.join(level))).location(),
        };
        on(&table, drop_table(&table)).await?;
        on(&table, write(&table, &[], WriteMode::Create)).await?;
        Ok(table)
    }

    async fn append(&self, table: &Location, rows: &[Row]) -> Result<()> {
        on(table, write(table, rows, WriteMode::Append)).await
    }

    async fn delete(&self, table: &Location, ids: &[i64]) -> Result<()> {
        let ids: Vec<_> = ids.iter().map(i64::to_string).collect();
        on(table, open(table).await?.delete(&format!("id IN ({})", ids.join(", ")))).await.map(drop)
    }

    async fn index(&self, table: &Location) -> Result<()> {
        let (mut dataset, params) = (open(table).await?, ScalarIndexParams::default());
        on(table, dataset.create_index(&["id"], IndexType::BTree, None, &params, true)).await.map(drop)
    }

    async fn tag(&self, table: &Location, name: &str) -> Result<()> {
        let dataset = open(table).await?;
        on(table, dataset.tags().create(name, dataset.version_id())).await
    }

    async fn ids(&self, table: &Location) -> Result<Vec<i64>> {
        let dataset = open(table).await?;
        let batch = on(table, async { dataset.scan().project(&["id"])?.try_into_batch().await }).await?;
        let mut ids = batch.column(0).as_primitive::<Int64Type>().values().to_vec();
        ids.sort_unstable();
        Ok(ids)
    }
}
