//! Writes tables with stock Lance, as the programs that own them do.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{
    ArrayRef, FixedSizeListArray, Int64Array, RecordBatch, RecordBatchIterator, TimestampMicrosecondArray,
};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use lake_engine::testing::{Fixture, Row, TIME_COLUMN};
use lake_engine::{Location, Result};
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance::dataset::{InsertBuilder, WriteMode, WriteParams};
use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::scalar::ScalarIndexParams;
use lance_io::object_store::ObjectStore;
use lance_namespace::LanceNamespace;
use lance_namespace::models::{CreateNamespaceRequest, DropTableRequest, NamespaceExistsRequest, TableExistsRequest};
use lance_namespace_impls::RestNamespaceBuilder;
use lance_table::io::commit::commit_handler_from_url;
use object_store::ObjectStoreExt;
use object_store::path::Path as ObjectPath;

use crate::failure::Failure;
use crate::storage::namespace::Address;
use crate::storage::uri::BucketUri;

const DIMENSIONS: i32 = 32;
const BATCH_ROWS: u32 = 8192;

/// Fills Lance tables for tests and demonstrations. Beside its id and time, each row has a vector of 32 floats.
///
/// It reaches a bucket through the `AWS_*` variables, and a namespace with no token.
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
    match in_a_namespace(table) {
        Some((namespace, id)) => {
            Box::pin(Dataset::write_into_namespace(reader, namespace, id, Some(params))).await.map(drop)
        }
        None => Box::pin(Dataset::write(reader, table.as_str(), Some(params))).await.map(drop),
    }
}

fn in_a_namespace(table: &Location) -> Option<(Arc<dyn LanceNamespace>, Vec<String>)> {
    let Address { server, id } = Address::parse(table.as_str()).ok()??;
    Some((Arc::new(RestNamespaceBuilder::new(server).build()), id))
}

/// Creates the namespaces above a table, and drops the table if there is one.
async fn make_way(namespace: &dyn LanceNamespace, id: &[String]) -> lance::Result<()> {
    for above in (1..id.len()).map(|levels| Some(id[..levels].to_vec())) {
        if namespace.namespace_exists(NamespaceExistsRequest { id: above.clone(), ..Default::default() }).await.is_err()
        {
            namespace.create_namespace(CreateNamespaceRequest { id: above, ..Default::default() }).await?;
        }
    }
    if namespace.table_exists(TableExistsRequest { id: Some(id.to_vec()), ..Default::default() }).await.is_ok() {
        namespace.drop_table(DropTableRequest { id: Some(id.to_vec()), ..Default::default() }).await?;
    }
    Ok(())
}

async fn drop_table(table: &Location) -> lance::Result<()> {
    if let Some((namespace, id)) = in_a_namespace(table) {
        return make_way(namespace.as_ref(), &id).await;
    }
    let (store, path) = ObjectStore::from_uri(table.as_str()).await?;
    commit_handler_from_url(table.as_str(), &None).await?.delete(&path).await?;
    match store.remove_dir_all(path).await {
        Err(error) if error.is_not_found() => Ok(()),
        removed => removed,
    }
}

/// Copies and then deletes, since a bucket cannot rename.
async fn move_table(from: &Location, to: &Location) -> lance::Result<()> {
    drop_table(to).await?;
    let (store, source) = ObjectStore::from_uri(from.as_str()).await?;
    let (_, target) = ObjectStore::from_uri(to.as_str()).await?;
    let files: Vec<_> = store.list(Some(source.clone())).try_collect().await?;
    for file in files {
        let levels = file.location.parts().skip(source.parts().count());
        store.inner.copy(&file.location, &target.parts().chain(levels).collect()).await?;
    }
    drop_table(from).await
}

/// Each file in the table's data directory with the ids in it, whatever the versions say of that file.
async fn data_files(dataset: &Dataset) -> lance::Result<Vec<(ObjectPath, Vec<i64>)>> {
    let store = dataset.object_store(None).await?;
    let listed: Vec<_> = store.list(Some(dataset.data_dir())).try_collect().await?;
    let (projection, mut files) = (dataset.schema().project(&["id"])?, Vec::new());
    for (number, file) in listed.into_iter().enumerate() {
        let name = file.location.filename().unwrap_or_default();
        let fragment = FileFragment::create_from_file(name, dataset, number, None).await?;
        let fragment = FileFragment::new(Arc::new(dataset.clone()), fragment);
        let reader = fragment.open(&projection, FragReadConfig::default()).await?;
        let batches: Vec<_> = reader.read_all(BATCH_ROWS).await?.buffered(1).try_collect().await?;
        files.push((file.location, batches.iter().flat_map(ids_in).collect()));
    }
    Ok(files)
}

fn ids_in(batch: &RecordBatch) -> Vec<i64> {
    batch.column(0).as_primitive::<Int64Type>().values().to_vec()
}

fn child(root: &Location, name: &str) -> Result<Location> {
    if let Some(root) = Address::parse(root.as_str())? {
        return Ok(name.trim_end_matches(".lance").split('/').fold(root, |above, level| above.child(level)).location());
    }
    Ok(match BucketUri::parse(root.as_str())? {
        None => Location::new(Path::new(root.as_str()).join(name).to_string_lossy()),
        Some(root) => root.at(name.split('/').fold(root.path.clone(), |path, level| path.join(level))).location(),
    })
}

async fn on<T>(table: &Location, work: impl Future<Output = lance::Result<T>>) -> Result<T> {
    work.await.map_err(|error| Failure::from(error).into_error(table))
}

async fn open(table: &Location) -> Result<Dataset> {
    match in_a_namespace(table) {
        Some((namespace, id)) => {
            on(table, async { DatasetBuilder::from_namespace(namespace, id).await?.load().await }).await
        }
        None => on(table, Dataset::open(table.as_str())).await,
    }
}

#[async_trait]
impl Fixture for LanceFixture {
    async fn create(&self, root: &Location, name: &str) -> Result<Location> {
        let table = child(root, &format!("{name}.lance"))?;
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
        let mut ids = ids_in(&batch);
        ids.sort_unstable();
        Ok(ids)
    }

    fn allows_a_tier(&self, root: &Location) -> bool {
        in_a_namespace(root).is_none()
    }

    async fn tier_uri(&self, root: &Location) -> Result<String> {
        // A tier has no commits, so its URI names no DynamoDB table.
        Ok(child(root, "cold")?.place())
    }

    async fn rename(&self, table: &Location, root: &Location, name: &str) -> Result<Location> {
        let renamed = child(root, &format!("{name}.lance"))?;
        on(table, move_table(table, &renamed)).await?;
        Ok(renamed)
    }

    async fn stored_ids(&self, table: &Location) -> Result<Vec<i64>> {
        let files = on(table, data_files(&open(table).await?)).await?;
        Ok(files.into_iter().flat_map(|(_, ids)| ids).collect::<BTreeSet<_>>().into_iter().collect())
    }

    async fn leave_orphan(&self, table: &Location) -> Result<()> {
        let dataset = open(table).await?;
        let write_uncommitted = async {
            let rows = dataset.scan().try_into_batch().await?;
            let params = WriteParams { mode: WriteMode::Append, ..WriteParams::default() };
            let insert = InsertBuilder::new(Arc::new(dataset.clone())).with_params(&params);
            Box::pin(insert.execute_uncommitted(vec![rows])).await.map(drop)
        };
        on(table, write_uncommitted).await
    }

    async fn lose_file(&self, table: &Location, id: i64) -> Result<()> {
        let dataset = open(table).await?;
        let delete = async {
            for (path, _) in data_files(&dataset).await?.into_iter().filter(|(_, ids)| ids.contains(&id)) {
                dataset.object_store(None).await?.delete(&path).await?;
            }
            Ok(())
        };
        on(table, delete).await
    }
}
