//! What `maintain` has read of a long history, kept in the table because it has no catalog. It is only a cache: see
//! [`Cache`] for what that promises.

use lake_engine::Cache;
use object_store::ObjectMeta;

use super::LanceTable;
use super::cache::TableCache;
use crate::failure::AttemptResult;
use crate::storage::staged::Durability;

const PATH: &str = "_refs/lake/cache";
/// Fewer manifests are read again as quickly.
const FEWEST_VERSIONS: usize = 100;

/// `ref_file` is from a listing of the table's `_refs`.
pub(crate) fn is_stored_cache(ref_file: &ObjectMeta) -> bool {
    ref_file.location.as_ref().ends_with(PATH)
}

impl LanceTable {
    fn has_a_long_history(&self) -> bool {
        self.history.as_ref().is_some_and(|history| history.versions().len() >= FEWEST_VERSIONS)
    }

    /// For a table that has just been opened without a cache. Returns the file's content.
    pub(crate) async fn load_stored_cache(&mut self) -> Option<Cache> {
        let stored = if self.has_a_long_history() { self.store.get(PATH).await.ok()?.map(Cache::new) } else { None };
        self.cache = stored.as_ref().and_then(TableCache::decode).unwrap_or_default();
        stored
    }

    pub(crate) async fn store_cache(&mut self, before: Option<Cache>) -> AttemptResult<()> {
        if !self.has_a_long_history() {
            if before.is_some() {
                self.store.discard(vec![self.store.path_of(PATH)?]).await;
            }
            return Ok(());
        }
        let TableCache { lifetimes, writers, .. } = self.cache.clone();
        let now = TableCache { lifetimes, writers, ..TableCache::default() }
            .encode()
            .filter(|now| Some(now) != before.as_ref());
        if let Some(now) = now
            && self.change_blocker().await?.is_none()
        {
            self.store.put_as(PATH, now.as_bytes().to_vec(), Durability::Unsynced).await?;
        }
        Ok(())
    }
}
