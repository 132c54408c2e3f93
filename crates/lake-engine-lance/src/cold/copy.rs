//! Copies one file byte for byte, makes the copy durable and checks it, in bounded memory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, GetRange, ObjectStoreExt, PutPayload, WriteMultipart};
use tokio::task::spawn_blocking;

use crate::storage::table_store::TableStore;

const PART_BYTES: u64 = 8 << 20;
const PARTS_AT_ONCE: usize = 2;
/// S3 allows at most 10,000 parts in an upload.
const MAX_PARTS: u64 = 9_000;
/// A larger server-side copy could exceed the client's timeout.
const MAX_SERVER_COPY_BYTES: u64 = 1 << 30;
/// How many bytes at the end of a copied object are compared with the source. A Lance file stores its layout there.
const TAIL_BYTES: u64 = 64 << 10;
const COMPARED_AT_ONCE: usize = 256 << 10;

/// A file in a table's directory or in a cold prefix.
#[derive(Clone, Copy)]
pub(crate) struct StoreFile<'a> {
    pub(crate) store: &'a TableStore,
    pub(crate) path: &'a str,
}

impl StoreFile<'_> {
    fn local(self) -> Option<PathBuf> {
        Some(self.store.directory.as_ref()?.join(self.path))
    }
}

/// Copies a file of `bytes` bytes and verifies the copy. On a local disk the copy is written to `staging` and then
/// renamed, so that `to` is never seen half written.
pub(crate) async fn copy(from: StoreFile<'_>, to: StoreFile<'_>, staging: &str, bytes: u64) -> lance::Result<()> {
    let Some((target, staged)) = to.local().zip(StoreFile { path: staging, ..to }.local()) else {
        upload(from, to, bytes).await?;
        return check_object(from, to, bytes).await;
    };
    for (directory, _) in [to.path, staging].into_iter().filter_map(|path| path.rsplit_once('/')) {
        to.store.create_directory(directory).await?;
    }
    let whole = match from.local() {
        Some(source) => copy_on_disk(source, staged.clone()).await?,
        None => download(from, staged.clone(), bytes).await?,
    };
    if !whole || tokio::fs::metadata(&staged).await?.len() != bytes {
        return Err(differs(from));
    }
    to.store.set_permissions(vec![staging.to_owned()]).await;
    Ok(tokio::fs::rename(staged, target).await?)
}

fn differs(from: StoreFile<'_>) -> lance::Error {
    lance::Error::io(format!("the copy of {} differs from the original", from.path))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await.map_err(io::Error::other)?
}

/// Returns whether the copy matches its source.
///
/// A hard link would tie the copy to the source's disk, and `fs::copy` may keep the source's modification time. So this
/// copies the bytes itself.
async fn copy_on_disk(source: PathBuf, target: PathBuf) -> io::Result<bool> {
    let (from, to) = (source.clone(), target.clone());
    let written = blocking(move || {
        let mut written = File::create(to)?;
        io::copy(&mut File::open(from)?, &mut written).map(|_| written)
    });
    let written = written.await?;
    let (synced, same) =
        tokio::join!(blocking(move || written.sync_all()), blocking(move || same_bytes(&source, &target)));
    synced.and(same)
}

fn same_bytes(a: &LocalPath, b: &LocalPath) -> io::Result<bool> {
    let mut sides = [(File::open(a)?, Vec::new()), (File::open(b)?, Vec::new())];
    loop {
        for (file, buffer) in &mut sides {
            buffer.clear();
            buffer.reserve(COMPARED_AT_ONCE);
            file.take(COMPARED_AT_ONCE as u64).read_to_end(buffer)?;
        }
        if sides[0].1 != sides[1].1 || sides[0].1.is_empty() {
            return Ok(sides[0].1 == sides[1].1);
        }
    }
}

/// Splits a file into ranges. Each is read with its own request, so that no request exceeds the client's timeout.
fn pieces(bytes: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..bytes).step_by(size as usize).map(move |start| start..bytes.min(start + size))
}

async fn download(from: StoreFile<'_>, target: PathBuf, bytes: u64) -> lance::Result<bool> {
    let source = from.store.path_of(from.path)?;
    let ranges: Vec<_> = pieces(bytes, PART_BYTES).map(|range| from.store.objects.get_range(&source, range)).collect();
    let mut chunks = stream::iter(ranges).buffered(PARTS_AT_ONCE);
    let (file, mut hasher) = (Arc::new(File::create(&target)?), blake3::Hasher::new());
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk);
        let file = file.clone();
        blocking(move || (&*file).write_all(&chunk)).await?;
    }
    let read_back = move || {
        file.sync_all()?;
        Ok(blake3::Hasher::new().update_reader(fs::File::open(target)?)?.finalize())
    };
    Ok(blocking(read_back).await? == hasher.finalize())
}

/// The store detects a corrupted upload, because each request is signed with a hash of its body.
async fn upload(from: StoreFile<'_>, to: StoreFile<'_>, bytes: u64) -> lance::Result<()> {
    let (source, target) = (from.store.path_of(from.path)?, to.store.path_of(to.path)?);
    if from.store.shares_a_bucket_with(to.store) && bytes <= MAX_SERVER_COPY_BYTES {
        match to.store.objects.copy(&source, &target).await {
            Ok(()) => return Ok(()),
            Err(error) => tracing::debug!(%error, "the server did not copy a file, so it is streamed"),
        }
    }
    let part = PART_BYTES.max(bytes.div_ceil(MAX_PARTS));
    if bytes <= part {
        let content = from.store.objects.get(&source).await?.bytes().await?;
        return Ok(to.store.objects.put(&target, PutPayload::from(content)).await.map(drop)?);
    }
    let mut parts = WriteMultipart::new_with_chunk_size(to.store.objects.put_multipart(&target).await?, part as usize);
    let sent = async {
        for range in pieces(bytes, part) {
            let content = from.store.objects.get_range(&source, range).await?;
            parts.wait_for_capacity(PARTS_AT_ONCE).await?;
            parts.put(content);
        }
        parts.wait_for_capacity(0).await
    };
    match sent.await {
        Ok(()) => Ok(parts.finish().await.map(drop)?),
        Err(error) => {
            drop(parts.abort().await);
            Err(error.into())
        }
    }
}

async fn check_object(from: StoreFile<'_>, to: StoreFile<'_>, bytes: u64) -> lance::Result<()> {
    let tail = async |file: StoreFile<'_>| {
        let range = (bytes > TAIL_BYTES).then(|| GetRange::Offset(bytes - TAIL_BYTES));
        let found =
            file.store.objects.get_opts(&file.store.path_of(file.path)?, GetOptions::new().with_range(range)).await;
        match found {
            Ok(found) => Ok::<_, lance::Error>(Some((found.meta.size, found.bytes().await?))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    };
    let (original, copy) = futures::try_join!(tail(from), tail(to))?;
    if original.as_ref().is_some_and(|(size, _)| *size == bytes) && original == copy {
        Ok(())
    } else {
        Err(differs(from))
    }
}
