//! Reads a table's small manifests and data files whole and once, where Lance would ask for each in several requests.
//!
//! Only a file that a listing has shown is kept, and only while listings show the same ETag. So a read from here is one
//! that could have been made right after the last listing. A request that checks whether a file exists always goes out.
//! The manifest that lake last wrote is not read at all, once a listing shows the ETag that the store gave it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lance_io::object_store::WrappingObjectStore;
use object_store::list::PaginatedListStore;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::OnceCell;

use super::late_upload::LateUpload;
use crate::storage::SMALL_FILE_BYTES;
use crate::storage::table_store::{has_e_tag, same_e_tag};

/// What one open table may read in this way. It bounds both the memory and the bytes that are read in vain.
const BUDGET: u64 = 32 << 20;
const MOST_FILES: usize = 4096;

/// `None` if the file was not the listed one, or its download broke off.
type Content = Arc<OnceCell<Option<(ObjectMeta, PutPayload)>>>;

#[derive(Default)]
struct Known {
    files: HashMap<Path, (ObjectMeta, Option<Content>)>,
    spent: u64,
    /// The last manifest that was written, with its ETag.
    written: Option<(Path, String, PutPayload)>,
}

/// What is known of one table's files. Its clones share that.
#[derive(Clone, Default)]
pub(crate) struct SmallFiles(Arc<Mutex<Known>>);

impl fmt::Debug for SmallFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SmallFiles")
    }
}

fn is_same(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    a.size == b.size && same_e_tag(a, b)
}

impl SmallFiles {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, file: &ObjectMeta) {
        let mut known = self.known();
        if known.files.get(&file.location).is_some_and(|(old, _)| is_same(old, file)) {
            return;
        }
        known.files.remove(&file.location);
        let is_small = (1..=SMALL_FILE_BYTES).contains(&file.size) && file.e_tag.is_some();
        if is_small && matches!(file.location.extension(), Some("manifest" | "lance")) && known.files.len() < MOST_FILES
        {
            let written = known.written.take_if(|(path, e_tag, _)| *path == file.location && has_e_tag(file, e_tag));
            let written = written.filter(|_| known.spent + file.size <= BUDGET);
            known.spent += written.as_ref().map_or(0, |_| file.size);
            let content = written.map(|(.., payload)| Arc::new(OnceCell::from(Some((file.clone(), payload)))));
            known.files.insert(file.location.clone(), (file.clone(), content));
        }
    }

    fn forget(&self, path: &Path) {
        self.known().files.remove(path);
    }

    fn place_for(&self, path: &Path) -> Option<(ObjectMeta, Content)> {
        let Known { files, spent, .. } = &mut *self.known();
        let (listed, content) = files.get_mut(path)?;
        if content.is_none() && *spent + listed.size <= BUDGET {
            (*content, *spent) = (Some(Content::default()), *spent + listed.size);
        }
        Some((listed.clone(), content.clone()?))
    }
}

impl WrappingObjectStore for SmallFiles {
    fn wrap(&self, _: &str, inner: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
        Arc::new(Keeping { inner, files: self.clone() })
    }

    fn wrap_paginated(&self, _: &str, original: Arc<dyn PaginatedListStore>) -> Option<Arc<dyn PaginatedListStore>> {
        Some(original)
    }
}

#[derive(Debug)]
struct Keeping {
    inner: Arc<dyn ObjectStore>,
    files: SmallFiles,
}

impl fmt::Display for Keeping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl Keeping {
    async fn kept(&self, path: &Path, options: &GetOptions) -> Result<Option<GetResult>> {
        let GetOptions {
            if_match: None,
            if_none_match: None,
            if_modified_since: None,
            if_unmodified_since: None,
            version: None,
            head: false,
            range,
            ..
        } = options
        else {
            return Ok(None);
        };
        let Some((listed, content)) = self.files.place_for(path) else { return Ok(None) };
        let download = || async {
            let found = self.inner.get(path).await?;
            let meta = Some(found.meta.clone()).filter(|meta| is_same(meta, &listed));
            Result::<_>::Ok(meta.zip(found.bytes().await.ok().map(PutPayload::from)))
        };
        let Some((meta, payload)) = content.get_or_try_init(download).await? else { return Ok(None) };
        let range = range.as_ref().map_or(Some(0..meta.size), |range| range.as_range(meta.size).ok());
        let Some((range, bytes)) = range.zip(payload.iter().next().filter(|bytes| bytes.len() as u64 == meta.size))
        else {
            return Ok(None);
        };
        let body = stream::iter([Ok(bytes.slice(range.start as usize..range.end as usize))]).boxed();
        let (attributes, extensions) = Default::default();
        Ok(Some(GetResult {
            payload: GetResultPayload::Stream(body),
            meta: meta.clone(),
            range,
            attributes,
            extensions,
        }))
    }

    fn noting(&self, files: BoxStream<'static, Result<ObjectMeta>>) -> BoxStream<'static, Result<ObjectMeta>> {
        let known = self.files.clone();
        files.inspect_ok(move |file| known.note(file)).boxed()
    }
}

#[async_trait]
impl ObjectStore for Keeping {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        match self.kept(path, &options).await? {
            Some(kept) => Ok(kept),
            None => self.inner.get_opts(path, options).await,
        }
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.files.forget(path);
        let manifest = (path.extension() == Some("manifest") && payload.content_length() as u64 <= SMALL_FILE_BYTES)
            .then(|| payload.clone());
        let stored = self.inner.put_opts(path, payload, options).await?;
        if let Some((e_tag, manifest)) = stored.e_tag.clone().zip(manifest) {
            self.files.known().written = Some((path.clone(), e_tag, manifest));
        }
        Ok(stored)
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.files.forget(path);
        Ok(Box::new(LateUpload::new(self.inner.clone(), path.clone(), options)))
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.forget(to);
        self.inner.copy_opts(from, to, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let files = self.files.clone();
        self.inner.delete_stream(paths.inspect_ok(move |path| files.forget(path)).boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.noting(self.inner.list(prefix))
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.noting(self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }
}
