//! Creates files and directories with the table's [permissions](super::permissions).

use std::io;

use object_store::ObjectStoreExt;
use tokio::task::spawn_blocking;

use super::table_store::TableStore;

impl TableStore {
    /// Creates a directory before Lance does, since Lance would give it the process's owner. A bucket needs none.
    pub(crate) async fn create_directory(&self, relative: &str) -> io::Result<()> {
        let Some(directory) = self.directory.as_ref().map(|directory| directory.join(relative)) else { return Ok(()) };
        match self.permissions.clone() {
            Some(permissions) => spawn_blocking(move || permissions.create_directory(&directory)).await?,
            None => tokio::fs::create_dir_all(directory).await,
        }
    }

    /// Gives the table's permissions to files and directories that lake has just created.
    pub(crate) async fn set_permissions(&self, relative: Vec<String>) {
        let Some((directory, permissions)) = self.directory.clone().zip(self.permissions.clone()) else { return };
        drop(spawn_blocking(move || relative.iter().for_each(|path| permissions.apply(&directory.join(path)))).await);
    }

    /// The same for a directory in which lake cannot tell its own files from other writers'.
    pub(crate) async fn set_permissions_where_root_owns(&self, relative: &'static str) {
        let Some((directory, permissions)) = self.directory.clone().zip(self.permissions.clone()) else { return };
        drop(spawn_blocking(move || permissions.apply_where_root_owns(&directory.join(relative))).await);
    }

    /// Writes a small file.
    pub(crate) async fn put(&self, relative: &str, content: Vec<u8>) -> lance::Result<()> {
        self.create_directory(relative.rsplit_once('/').map_or("", |(parent, _)| parent)).await?;
        self.objects.put(&self.path_of(relative)?, content.into()).await?;
        self.set_permissions(vec![relative.to_owned()]).await;
        Ok(())
    }
}
