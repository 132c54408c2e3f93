//! Reads and lists a local table's small files on the calling thread. `object_store` hands each such call to another
//! thread, which takes several times as long as the call.
//!
//! Anything unusual, such as a link or a failure, is left to `object_store`.

mod walk;

use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use lance_io::object_store::WrappingObjectStore;
use object_store::list::PaginatedListStore;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use rustix::fs::{Mode, OFlags};
use tokio::task::spawn_blocking;

use self::walk::{Walk, describe};
use super::debris::is_hidden_from_listings;

/// Larger jobs would keep the thread's other tasks waiting.
const MOST_BYTES: u64 = 256 << 10;
const MOST_FILES: usize = 512;
/// The magic numbers of ext2 to ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and OverlayFS.
const ATTACHED: [u32; 7] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x2FC1_2FC1, 0xF2F5_2010, 0x0102_1994, 0x794C_7630];

/// A table's directory on a disk of this machine. A call to a network's file system can hang, and a timeout could then
/// not free the thread.
#[derive(Clone, Debug)]
pub(crate) struct AttachedDisk(Path);

impl AttachedDisk {
    /// `base` is the path of `directory` in a store.
    pub(crate) async fn of(directory: &LocalPath, base: &Path) -> Option<Self> {
        let directory = directory.to_owned();
        let kind = spawn_blocking(move || rustix::fs::statfs(&directory)).await.ok()?.ok()?.f_type;
        ATTACHED.contains(&(kind as u32)).then(|| Self(base.clone()))
    }
}

impl WrappingObjectStore for AttachedDisk {
    fn wrap(&self, store_prefix: &str, inner: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
        // Lance wraps the stores of the table's other bases too.
        if store_prefix == "file" { Arc::new(Direct { inner, table: self.0.clone() }) } else { inner }
    }

    fn wrap_paginated(&self, _: &str, original: Arc<dyn PaginatedListStore>) -> Option<Arc<dyn PaginatedListStore>> {
        Some(original)
    }
}

#[derive(Debug)]
struct Direct {
    inner: Arc<dyn ObjectStore>,
    table: Path,
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl Direct {
    fn on_disk(&self, path: &Path) -> Option<PathBuf> {
        let is_own = path.prefix_matches(&self.table) && !is_hidden_from_listings(path.as_ref());
        is_own.then(|| format!("/{path}").into())
    }

    fn read(&self, location: &Path, options: &GetOptions) -> Option<Result<GetResult>> {
        let path = self.on_disk(location)?;
        // Opening a pipe would wait for its writer.
        let file = match rustix::fs::open(&path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let source = std::io::Error::from(error).into();
                return Some(Err(Error::NotFound { path: path.display().to_string(), source }));
            }
            opened => File::from(opened.ok()?),
        };
        let meta = describe(location.clone(), &file.metadata().ok().filter(|found| found.is_file())?)?;
        options.check_preconditions(&meta).ok()?;
        let range = options.range.as_ref().map_or(Ok(0..meta.size), |range| range.as_range(meta.size)).ok()?;
        let payload = if options.head || range.end - range.start > MOST_BYTES {
            GetResultPayload::File(file, path)
        } else {
            let mut content = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut content, range.start).ok()?;
            GetResultPayload::Stream(stream::iter([Ok(content.into())]).boxed())
        };
        let (attributes, extensions) = Default::default();
        Some(Ok(GetResult { payload, meta, range, attributes, extensions }))
    }
}

#[async_trait]
impl ObjectStore for Direct {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        // A loop of calls that never wait would otherwise keep the thread, and outlast its timeout.
        tokio::task::coop::consume_budget().await;
        match self.read(path, &options) {
            Some(read) => read,
            None => self.inner.get_opts(path, options).await,
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let Some((prefix, directory)) = prefix.and_then(|prefix| Some((prefix.clone(), self.on_disk(prefix)?))) else {
            return self.inner.list(prefix);
        };
        let inner = self.inner.clone();
        let files = async move {
            tokio::task::coop::consume_budget().await;
            let walk = Walk::new(&directory).and_then(|walk| walk.advance(MOST_FILES));
            let walk = match walk {
                Some(walk) if !walk.has_ended() => spawn_blocking(|| walk.advance(usize::MAX)).await.ok().flatten(),
                walk => walk,
            };
            walk.map_or_else(|| inner.list(Some(&prefix)), |walk| stream::iter(walk.files).map(Ok).boxed())
        };
        stream::once(files).flatten().boxed()
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: object_store::RenameOptions) -> Result<()> {
        self.inner.rename_opts(from, to, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }
}

#[cfg(test)]
mod tests;
