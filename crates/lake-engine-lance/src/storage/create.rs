//! Creates files and directories with the table's [permissions](super::permissions).

use std::io;

use lake_engine::Error;
use object_store::ObjectStoreExt;
use tokio::task::spawn_blocking;

use super::fsync;
use super::staged::Durability;
use super::table_store::TableStore;
use crate::failure::Failure;

impl TableStore {
    /// Creates a directory before Lance does, since Lance would give it the process's owner. A bucket needs none.
    ///
    /// It fails if the table's own directory is gone. A cold prefix is created as needed.
    pub(crate) async fn create_directory(&self, relative: &str) -> io::Result<()> {
        let Some((root, permissions)) = self.directory.clone().zip(self.permissions.clone()) else { return Ok(()) };
        let (directory, table) = (root.join(relative), Some(root).filter(|_| !self.is_cold_prefix));
        self.briefly(move || permissions.create_directory(&directory, table.as_deref())).await?
    }

    /// Gives the table's permissions to files and directories that lake has just created.
    pub(crate) async fn set_permissions(&self, relative: Vec<String>) {
        let Some((directory, permissions)) = self.directory.clone().zip(self.permissions.clone()) else { return };
        drop(self.briefly(move || relative.iter().for_each(|path| permissions.apply(&directory.join(path)))).await);
    }

    /// The same for a directory in which lake cannot tell its own files from other writers'.
    pub(crate) async fn set_permissions_where_root_owns(&self, relative: &'static str) {
        let Some((directory, permissions)) = self.directory.clone().zip(self.permissions.clone()) else { return };
        drop(spawn_blocking(move || permissions.apply_where_root_owns(&directory.join(relative))).await);
    }

    /// Writes a small file. It leaves nothing where a table has been dropped.
    pub(crate) async fn put(&self, relative: &str, content: Vec<u8>) -> lance::Result<()> {
        self.put_as(relative, content, Durability::Synced).await
    }

    pub(crate) async fn put_as(&self, relative: &str, content: Vec<u8>, durability: Durability) -> lance::Result<()> {
        let Some(directory) = &self.directory else { return self.put_in_bucket(relative, content).await };
        self.create_directory(relative.rsplit_once('/').map_or("", |(parent, _)| parent)).await?;
        self.stage(directory.join(relative), content, durability).await?.replace()?;
        match durability {
            Durability::Synced => fsync::sync_directories(directory, vec![relative]).await,
            Durability::Unsynced => Ok(()),
        }
    }

    /// A small file's content, unless it is missing.
    pub(crate) async fn get(&self, relative: &str) -> object_store::Result<Option<Vec<u8>>> {
        match self.objects.get(&self.path_of(relative)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.bytes().await?.into())),
        }
    }

    async fn put_in_bucket(&self, relative: &str, content: Vec<u8>) -> lance::Result<()> {
        let path = self.path_of(relative)?;
        self.objects.put(&path, content.into()).await?;
        if !self.is_cold_prefix
            && let Err(gone @ Failure::Final(Error::NotATable { .. })) = self.history_from(u64::MAX).await
        {
            self.discard(vec![path]).await;
            return Err(gone.into_lance());
        }
        Ok(())
    }
}
