//! Keeps what a repair takes out of a table, until a cleanup finds its grace period over.

use lake_engine::wall_clock;
use object_store::ObjectStoreExt;

use crate::cold::copy::{StoreFile, copy};
use crate::failure::AttemptResult;
use crate::layout::SET_ASIDE;
use crate::storage::table_store::TableStore;
use crate::versions::marks::Mark;

pub(super) struct SetAside<'a> {
    store: &'a TableStore,
    seconds: i64,
    is_marked: bool,
}

impl<'a> SetAside<'a> {
    pub(super) fn new(store: &'a TableStore) -> Self {
        Self { store, seconds: wall_clock().timestamp(), is_marked: false }
    }

    /// Keeps a copy of one of the table's files, if it exists. On a disk that is a hard link, and takes no room.
    pub(super) async fn keep(&mut self, path: &str) -> AttemptResult<()> {
        let (store, target) = (self.store, format!("{SET_ASIDE}/{}/{path}", self.seconds));
        let bytes = match store.objects.head(&store.path_of(path)?).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(()),
            found => found?.size,
        };
        if !std::mem::replace(&mut self.is_marked, true) {
            store.put(&Mark::SetAside(self.seconds).path(), Vec::new()).await?;
        }
        if store.directory.is_none() {
            return Ok(copy(StoreFile { store, path }, StoreFile { store, path: &target }, "", bytes).await?);
        }
        store
            .create_directory(target.rsplit_once('/').map_or("", |(parent, _)| parent))
            .await
            .map_err(lance::Error::from)?;
        match store.objects.copy_if_not_exists(&store.path_of(path)?, &store.path_of(&target)?).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            linked => Ok(linked?),
        }
    }
}
