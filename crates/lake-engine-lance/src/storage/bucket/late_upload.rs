//! Sends a file of a few megabytes in one request. Lance starts a multipart upload at 5 MiB, which takes three in a row.

use std::fmt;
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{ready, try_join_all};
use object_store::path::Path;
use object_store::{
    MultipartUpload, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

/// Above this, parts that are sent side by side make up for the two further round trips.
const LARGEST: usize = 10 << 20;

/// A multipart upload that the store hears of only once it has grown past [`LARGEST`].
pub(super) struct LateUpload {
    shared: Arc<Shared>,
    bytes: usize,
}

struct Shared {
    store: Arc<dyn ObjectStore>,
    path: Path,
    options: PutMultipartOptions,
    /// The parts that the store's upload has not been given yet, in order.
    waiting: Mutex<Vec<PutPayload>>,
    upload: tokio::sync::Mutex<Option<Box<dyn MultipartUpload>>>,
}

impl fmt::Debug for LateUpload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.path.fmt(f)
    }
}

impl LateUpload {
    pub(super) fn new(store: Arc<dyn ObjectStore>, path: Path, options: PutMultipartOptions) -> Self {
        let (waiting, upload) = Default::default();
        Self { shared: Arc::new(Shared { store, path, options, waiting, upload }), bytes: 0 }
    }
}

impl Shared {
    fn waiting(&self) -> MutexGuard<'_, Vec<PutPayload>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send_waiting(self: Arc<Self>) -> Result<()> {
        let mut slot = self.upload.lock().await;
        let upload = match &mut *slot {
            Some(upload) => upload,
            None => slot.insert(self.store.put_multipart_opts(&self.path, self.options.clone()).await?),
        };
        let parts: Vec<_> = take(&mut *self.waiting()).into_iter().map(|part| upload.put_part(part)).collect();
        drop(slot);
        try_join_all(parts).await.map(drop)
    }
}

#[async_trait]
impl MultipartUpload for LateUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.bytes += data.content_length();
        self.shared.waiting().push(data);
        if self.bytes <= LARGEST { ready(Ok(())).boxed() } else { self.shared.clone().send_waiting().boxed() }
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let Shared { store, path, options, upload, .. } = &*self.shared;
        if let Some(upload) = &mut *upload.lock().await {
            return upload.complete().await;
        }
        let whole = take(&mut *self.shared.waiting()).into_iter().flatten().collect();
        let PutMultipartOptions { tags, attributes, extensions, .. } = options.clone();
        store.put_opts(path, whole, PutOptions { tags, attributes, extensions, ..PutOptions::default() }).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.shared.waiting().clear();
        match &mut *self.shared.upload.lock().await {
            Some(upload) => upload.abort().await,
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn the_parts_keep_their_order_whichever_is_awaited_first() {
        for count in 1..=5 {
            let (store, path) = (Arc::new(InMemory::new()), Path::from("file"));
            let mut upload = LateUpload::new(store.clone(), path.clone(), PutMultipartOptions::default());
            let parts: Vec<_> = (0..count).map(|number| vec![number; LARGEST / 2]).collect();
            let sent: Vec<_> = parts.iter().map(|part| upload.put_part(part.clone().into())).collect();
            try_join_all(sent.into_iter().rev()).await.unwrap();
            assert_eq!(upload.shared.upload.lock().await.is_some(), count > 2);
            upload.complete().await.unwrap();
            assert!(store.get(&path).await.unwrap().bytes().await.unwrap() == parts.concat());
        }
    }
}
