//! Wraps an object store so that its errors are [explained](super::errors) before Lance logs them or turns them into
//! text.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

use super::errors::explain;

pub(crate) struct ExplainingStore<T = Arc<dyn ObjectStore>> {
    inner: T,
    bucket: Arc<str>,
}

impl<T> ExplainingStore<T> {
    pub(crate) fn new(inner: T, bucket: impl Into<Arc<str>>) -> Self {
        Self { inner, bucket: bucket.into() }
    }

    fn explain(&self) -> impl Fn(Error) -> Error + Send + use<T> {
        let bucket = self.bucket.clone();
        move |error| explain(error, &bucket)
    }
}

impl<T> fmt::Debug for ExplainingStore<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.bucket)
    }
}

impl fmt::Display for ExplainingStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.bucket)
    }
}

#[async_trait]
impl ObjectStore for ExplainingStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, payload, options).await.map_err(self.explain())
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let upload = self.inner.put_multipart_opts(path, options).await.map_err(self.explain())?;
        Ok(Box::new(ExplainingStore::new(upload, self.bucket.clone())))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let mut result = self.inner.get_opts(path, options).await.map_err(self.explain())?;
        if let GetResultPayload::Stream(body) = result.payload {
            result.payload = GetResultPayload::Stream(body.map_err(self.explain()).boxed());
        }
        Ok(result)
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths).map_err(self.explain()).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix).map_err(self.explain()).boxed()
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list_with_offset(prefix, offset).map_err(self.explain()).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await.map_err(self.explain())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await.map_err(self.explain())
    }
}

#[async_trait]
impl MultipartUpload for ExplainingStore<Box<dyn MultipartUpload>> {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.inner.put_part(data).map_err(self.explain()).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.inner.complete().await.map_err(self.explain())
    }

    async fn abort(&mut self) -> Result<()> {
        self.inner.abort().await.map_err(self.explain())
    }
}
