//! Reads a small fragment of a local table through the table's own store, which needs no other thread for that.
//!
//! Lance would open the files itself, and hand each of a dozen tiny reads to another thread.

use std::sync::Arc;

use lance::dataset::fragment::FileFragment;
use lance_io::object_store::ObjectStore;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use object_store::ObjectStoreExt;

use crate::storage::SMALL_FILE_BYTES;

/// `None` leaves the fragment to Lance, as it must if a file is missing or cut short: a store answers a read past
/// the end with fewer bytes, where Lance's own reader fails.
pub(super) async fn scheduler(fragment: &FileFragment) -> Option<Arc<ScanScheduler>> {
    let dataset = fragment.dataset();
    // A local table has a wrapper only on a disk of this machine.
    dataset.store_params()?.object_store_wrapper.as_ref()?;
    let store = dataset.object_store(None).await.ok().filter(|store| store.is_local())?;
    for file in fragment.metadata().referenced_lance_files() {
        let bytes = file.file_size_bytes.get()?.get();
        if file.base_id.is_some() || bytes > SMALL_FILE_BYTES {
            return None;
        }
        let path = dataset.data_dir().join(file.path.as_str());
        store.inner.head(&path).await.ok().filter(|found| found.size == bytes)?;
    }
    let mut wrapped = ObjectStore::clone(&store);
    // Lance goes past a store only if it has the scheme's name.
    wrapped.store_prefix.push_str("-wrapped");
    Some(ScanScheduler::new(Arc::new(wrapped), SchedulerConfig::max_bandwidth(&store)))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
    use lance::Dataset;
    use lance::dataset::builder::DatasetBuilder;
    use lance::dataset::fragment::FragReadConfig;
    use lance_io::object_store::{ObjectStoreParams, WrappingObjectStore};
    use object_store::list::PaginatedListStore;
    use object_store::memory::InMemory;
    use object_store::path::Path;
    use object_store::{ObjectStore, ObjectStoreExt};

    use crate::columns::for_each_batch;

    #[derive(Debug)]
    struct Replaced(Arc<InMemory>);

    impl WrappingObjectStore for Replaced {
        fn wrap(&self, _: &str, _: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
            self.0.clone()
        }

        fn wrap_paginated(&self, _: &str, _: Arc<dyn PaginatedListStore>) -> Option<Arc<dyn PaginatedListStore>> {
            None
        }
    }

    #[tokio::test]
    async fn a_whole_small_file_is_read_through_the_wrapper_and_a_short_one_is_not() {
        let (directory, memory) = (tempfile::tempdir().unwrap(), Arc::new(InMemory::new()));
        let uri = directory.path().to_str().unwrap();
        let ids = Int64Array::from_iter_values((0..5000).map(|id: i64| id.wrapping_mul(0x5851_F42D_4C95_7F2D)));
        let batch = RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef)]).unwrap();
        Dataset::write(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()), uri, None).await.unwrap();
        for file in walkdir::WalkDir::new(uri).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
            let path = Path::from_absolute_path(file.path()).unwrap();
            memory.put(&path, fs::read(file.path()).unwrap().into()).await.unwrap();
        }
        fs::remove_dir_all(directory.path().join("data")).unwrap();
        let object_store_wrapper = Some(Arc::new(Replaced(memory.clone())) as _);
        let params = ObjectStoreParams { object_store_wrapper, ..ObjectStoreParams::default() };
        let dataset = DatasetBuilder::from_uri(uri).with_store_params(params).load().await.unwrap();
        let (fragment, mut rows) = (dataset.get_fragment(0).unwrap(), 0);

        let count = |batch: &RecordBatch, _: &[u64]| {
            rows += batch.num_rows();
            Ok(())
        };
        for_each_batch(&fragment, dataset.schema(), FragReadConfig::default(), count).await.unwrap();
        assert_eq!(rows, 5000);

        let path = dataset.data_dir().join(fragment.metadata().files[0].path.as_str());
        memory.put(&path, vec![0; 100].into()).await.unwrap();
        assert!(super::scheduler(&fragment).await.is_none());
    }
}
