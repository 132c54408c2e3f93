//! An object store in memory, and a view of it that fails as a [`Fault`] says.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use chrono::TimeDelta;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lake_engine::{Timestamp, wall_clock};
use lance_io::object_store::{ObjectStoreParams, ObjectStoreProvider};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::{Notify, watch};
use url::Url;

use crate::steps::{Calls, Fault, Strike};

/// Every bucket is this one.
#[derive(Debug, Default)]
pub(crate) struct Disk {
    objects: InMemory,
    pub(crate) deletes: AtomicUsize,
    /// What was written before this time shows as a week older than it.
    aged_at: Mutex<Option<Timestamp>>,
}

impl Disk {
    pub(crate) fn age_by_a_week(&self) {
        *self.aged_at.lock().unwrap() = Some(wall_clock());
    }

    fn aged(&self, mut file: ObjectMeta) -> ObjectMeta {
        if let Some(at) = self.aged_at.lock().unwrap().filter(|at| file.last_modified <= *at) {
            file.last_modified = at - TimeDelta::days(7);
        }
        file
    }

    /// The path and the bytes of each object.
    pub(crate) async fn contents(&self) -> Vec<(Path, String)> {
        let mut all = Vec::new();
        for file in self.objects.list(None).try_collect::<Vec<_>>().await.unwrap() {
            let bytes = self.objects.get(&file.location).await.unwrap().bytes().await.unwrap();
            all.push((file.location, String::from_utf8_lossy(&bytes).into_owned()));
        }
        all
    }
}

/// One program's access to the disk.
#[derive(Clone, Debug)]
pub(crate) struct Access(Arc<State>);

#[derive(Debug)]
struct State {
    disk: Arc<Disk>,
    fault: Option<Fault>,
    counted: AtomicUsize,
    struck: AtomicBool,
    /// While it is true, no call goes on.
    frozen: watch::Sender<bool>,
    has_frozen: Notify,
}

impl Access {
    pub(crate) fn new(disk: &Arc<Disk>, fault: Option<Fault>) -> Self {
        let (counted, struck, frozen, has_frozen) = Default::default();
        Self(Arc::new(State { disk: disk.clone(), fault, counted, struck, frozen, has_frozen }))
    }

    pub(crate) fn has_struck(&self) -> bool {
        self.0.struck.load(SeqCst)
    }

    /// Resolves once the program has crashed or stalled.
    pub(crate) async fn frozen(&self) {
        self.0.has_frozen.notified().await;
    }

    pub(crate) fn thaw(&self) {
        self.0.frozen.send_replace(false);
    }

    async fn unfrozen(&self) {
        self.0.frozen.subscribe().wait_for(|frozen| !frozen).await.unwrap();
    }

    async fn freeze(&self) {
        self.0.frozen.send_replace(true);
        self.0.has_frozen.notify_one();
        self.unfrozen().await;
    }

    /// What strikes a call of these kinds, if anything does.
    async fn strike(&self, kinds: &[Calls]) -> Option<&Strike> {
        self.unfrozen().await;
        let fault = self.0.fault.as_ref().filter(|fault| fault.calls == Calls::All || kinds.contains(&fault.calls))?;
        let times = if let Strike::Error { times, .. } = fault.strike { times } else { 1 };
        let strikes = (fault.skip..fault.skip + times).contains(&self.0.counted.fetch_add(1, SeqCst));
        self.0.struck.fetch_or(strikes, SeqCst);
        strikes.then_some(&fault.strike)
    }

    async fn call<T>(&self, strike: Option<&Strike>, call: impl Future<Output = Result<T>>) -> Result<T> {
        match strike {
            None | Some(Strike::Corrupt) => call.await,
            Some(Strike::Between(_)) => {
                self.freeze().await;
                call.await
            }
            Some(strike @ (Strike::Error { after, .. } | Strike::Crash { after })) => {
                if *after {
                    call.await?;
                }
                if matches!(strike, Strike::Crash { .. }) {
                    self.freeze().await;
                }
                Err(Error::Generic { store: "simulated", source: "an injected fault".into() })
            }
        }
    }

    fn objects(&self) -> &InMemory {
        &self.0.disk.objects
    }

    async fn write<T>(&self, path: &Path, call: impl Future<Output = Result<T>>) -> Result<T> {
        let kind = match path.extension() {
            Some("manifest") => Calls::Commits,
            Some("lance") if path.as_ref().starts_with("cold/") => Calls::ColdCopies,
            _ => Calls::Writes,
        };
        let strike = self.strike(&[Calls::Writes, kind]).await;
        let result = self.call(strike, call).await;
        if let Some(Strike::Corrupt) = strike {
            let mut bytes = self.objects().get(path).await?.bytes().await?.to_vec();
            let marker = bytes.windows(4).position(|window| window == b"<row").unwrap_or(0);
            bytes[marker] ^= 1;
            self.objects().put(path, bytes.into()).await?;
        }
        result
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulated")
    }
}

#[async_trait]
impl ObjectStore for Access {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.write(path, self.objects().put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        panic!("{path} is too small for an upload in parts, which could not be made to fail");
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let mut found = self.call(self.strike(&[]).await, self.objects().get_opts(path, options)).await?;
        found.meta = self.0.disk.aged(found.meta);
        Ok(found)
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let access = self.clone();
        let delete = move |path: Path| {
            let access = access.clone();
            async move {
                let strike = access.strike(&[Calls::Writes, Calls::Deletes]).await;
                let delete = async {
                    access.0.disk.deletes.fetch_add(1, SeqCst);
                    access.objects().delete(&path).await
                };
                access.call(strike, delete).await.map(|()| path.clone())
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (access, prefix) = (self.clone(), prefix.cloned());
        let list = async move {
            let list = async { access.objects().list(prefix.as_ref()).try_collect::<Vec<_>>().await };
            let files = access.call(access.strike(&[]).await, list).await?;
            Ok::<_, Error>(stream::iter(files).map(move |file| Ok(access.0.disk.aged(file))))
        };
        stream::once(list).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listed = self.call(self.strike(&[]).await, self.objects().list_with_delimiter(prefix)).await?;
        listed.objects = listed.objects.into_iter().map(|file| self.0.disk.aged(file)).collect();
        Ok(listed)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.write(to, self.objects().copy_opts(from, to, options)).await
    }
}

#[async_trait]
impl ObjectStoreProvider for Access {
    async fn new_store(&self, url: Url, _: &ObjectStoreParams) -> lance::Result<lance_io::object_store::ObjectStore> {
        Ok(lance_io::object_store::ObjectStore::new(Arc::new(self.clone()), url, None, None, false, true, 8, 1, None))
    }
}
