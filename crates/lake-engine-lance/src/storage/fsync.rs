//! Flushes local files to the disk, and limits their use of the page cache. Lance's local store never calls fsync.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

/// A file system can serve several concurrent syncs with one flush.
const SYNCS_AT_ONCE: usize = 16;
const WRITE_BEHIND_PAUSE: Duration = Duration::from_millis(5);

/// Syncs the files of these [entries](crate::versions::files) and their parent directories. Returns the files' total
/// size.
///
/// A missing data or deletion file is an error, since Lance commits without checking that they exist.
pub(crate) async fn sync(directory: PathBuf, entries: Vec<String>) -> lance::Result<u64> {
    let (paths, bytes) = spawn_blocking(move || expand(&directory, &entries)).await.map_err(io::Error::other)??;
    sync_all(paths).await?;
    Ok(bytes)
}

/// Syncs the directories that contain these files, including `directory` and its two parents, which may be new.
pub(crate) async fn sync_directories(directory: &Path, files: Vec<&str>) -> lance::Result<()> {
    let mut paths: BTreeSet<_> = directory.ancestors().take(3).map(Path::to_owned).collect();
    paths.extend(
        files.into_iter().flat_map(|file| Path::new(file).ancestors().skip(1)).map(|level| directory.join(level)),
    );
    Ok(sync_all(paths).await?)
}

pub(super) async fn sync_all(paths: BTreeSet<PathBuf>) -> io::Result<()> {
    stream::iter(paths)
        .map(|path| async { spawn_blocking(move || sync_one(&path)).await.map_err(io::Error::other)? })
        .buffer_unordered(SYNCS_AT_ONCE)
        .try_collect()
        .await
}

/// Runs `work`, and meanwhile asks the kernel to start writing out the files that Lance is creating in `directory`.
///
/// This adds no durability. It only shortens the wait for the sync before the commit.
pub(crate) async fn with_write_behind<T>(directory: PathBuf, work: impl Future<Output = T>) -> T {
    let (_working, ended) = mpsc::channel::<()>();
    spawn_blocking(move || {
        let mut pause = WRITE_BEHIND_PAUSE;
        while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let started = Instant::now();
            let entries = directory.read_dir().into_iter().flatten().flatten();
            let unfinished: Vec<_> =
                entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".tmp")).collect();
            pause = WRITE_BEHIND_PAUSE.max(started.elapsed() * 10);
            // This must not sync. A write error is reported only once, and the sync before the commit has to see it.
            unfinished.iter().filter_map(|entry| File::open(entry.path()).ok()).for_each(|file| uncache(&file));
        }
    });
    work.await
}

/// Drops replaced files from the page cache, so that a long compaction reuses that memory instead of evicting the pages
/// of other programs.
pub(crate) async fn evict(paths: Vec<PathBuf>) {
    let all = move || paths.iter().filter_map(|path| File::open(path).ok()).for_each(|file| uncache(&file));
    drop(spawn_blocking(all).await);
}

/// Asks Linux to drop a file's clean pages and to start writing its dirty pages.
fn uncache(file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    let _ = file;
}

fn expand(directory: &Path, entries: &[String]) -> io::Result<(BTreeSet<PathBuf>, u64)> {
    let mut tops = Vec::new();
    for entry in entries {
        let path = directory.join(entry);
        let sidecars = entry.starts_with("data/").then(|| path.with_extension("")).filter(|path| path.is_dir());
        // Other entries may have no file: some indices exist only in the manifest, and a table opens without its
        // transaction files.
        if entry.starts_with("data/") || entry.starts_with("_deletions/") || path.exists() {
            tops.push(path);
        }
        tops.extend(sidecars);
    }
    let (mut paths, mut bytes) = (BTreeSet::new(), 0);
    for entry in tops.iter().flat_map(WalkDir::new) {
        let entry = entry?;
        if entry.file_type().is_file() {
            bytes += entry.metadata()?.len();
        }
        paths.extend(entry.path().ancestors().take_while(|path| path.starts_with(directory)).map(Path::to_owned));
    }
    Ok((paths, bytes))
}

fn sync_one(path: &Path) -> io::Result<()> {
    // Windows syncs only a file that is open for writing. Elsewhere that would need a permission that lake may lack.
    match File::options().read(true).write(cfg!(windows)).open(path).and_then(|file| file.sync_all()) {
        // Not every platform and file system can sync a directory.
        Err(error)
            if path.is_dir()
                && (cfg!(windows) || matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported)) =>
        {
            Ok(())
        }
        synced => synced.map_err(|error| io::Error::new(error.kind(), format!("syncing {}: {error}", path.display()))),
    }
}
