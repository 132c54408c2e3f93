//! Sees that a writer is about to commit, through inotify.
//!
//! Lance stores a commit's transaction a fraction of a millisecond before its manifest. If lake takes the version in
//! between, the writer commits the next one, and its handle is then up to date. If lake is too late, it has only lost a race.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lance_table::format::pb::transaction::Operation;
use lance_table::format::{Fragment, pb};
use prost::Message;
use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
use rustix::io::Errno;
use tokio::io::unix::AsyncFd;
use walkdir::WalkDir;

use super::RUN_KEY;

pub(super) enum Sight {
    WriteIsComing,
    VersionIsTaken,
    /// A cleanup that does not spare uncommitted files has run meanwhile.
    FileIsGone,
}

pub(super) struct Lookout {
    /// `None` only while it is dropped.
    events: Option<AsyncFd<OwnedFd>>,
    transactions: (i32, PathBuf),
    manifest: PathBuf,
    sources: HashSet<u64>,
    own_files: Vec<PathBuf>,
}

impl Lookout {
    /// For the commit of `manifest`, which rewrites the `sources` and `added` these [entries](crate::versions::files).
    ///
    /// A transaction that is stored from now on is in no version before that manifest's, so its write is still to come.
    pub(super) fn new(table: &Path, manifest: &Path, sources: &[Fragment], added: &[String]) -> io::Result<Self> {
        let (events, transactions) =
            (inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?, table.join("_transactions"));
        let watch = inotify::add_watch(&events, &transactions, WatchFlags::MODIFY | WatchFlags::MOVED_TO)?;
        inotify::add_watch(&events, manifest.parent().unwrap_or(table), WatchFlags::CREATE | WatchFlags::MOVED_TO)?;
        let mut own_files: Vec<_> =
            added.iter().filter(|entry| entry.starts_with("data/")).map(|entry| table.join(entry)).collect();
        let indices = added.iter().filter(|entry| entry.starts_with("_indices/"));
        own_files
            .extend(indices.flat_map(|entry| WalkDir::new(table.join(entry))).flatten().map(|file| file.into_path()));
        #[expect(deprecated, reason = "it is sound for an owned descriptor, and its successor is unsafe")]
        let events = Some(AsyncFd::new(events)?);
        Ok(Self {
            events,
            transactions: (watch, transactions),
            manifest: manifest.to_owned(),
            sources: sources.iter().map(|source| source.id).collect(),
            own_files,
        })
    }

    /// It reads small files without leaving the thread, because the race is over in microseconds.
    pub(super) async fn next(&self) -> io::Result<Sight> {
        let events = self.events.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        while !self.manifest.exists() {
            let mut ready = events.readable().await?;
            let (mut reader, mut is_coming) = (Reader::new(events.get_ref(), &mut buffer), false);
            loop {
                let event = match reader.next() {
                    Err(Errno::AGAIN) => break ready.clear_ready(),
                    event => event?,
                };
                // An event with no name says that others were lost, or that a directory is gone.
                let Some(name) = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) else {
                    return Ok(Sight::VersionIsTaken);
                };
                if event.wd() == self.transactions.0 {
                    is_coming = is_coming || self.will_follow(&self.transactions.1.join(name));
                } else if Some(name) == self.manifest.file_name() {
                    return Ok(Sight::VersionIsTaken);
                }
            }
            if is_coming {
                let has_files = self.own_files.iter().all(|file| file.exists());
                return Ok(if has_files { Sight::WriteIsComing } else { Sight::FileIsGone });
            }
        }
        Ok(Sight::VersionIsTaken)
    }

    /// Whether this is another program's transaction, which Lance carries over lake's commit with no more work.
    fn will_follow(&self, file: &Path) -> bool {
        let transaction = std::fs::read(file).ok().and_then(|bytes| pb::Transaction::decode(&bytes[..]).ok());
        let Some(transaction) = transaction.filter(|found| !found.transaction_properties.contains_key(RUN_KEY)) else {
            return false;
        };
        let (updated, removed) = match transaction.operation {
            Some(Operation::Append(_)) => return true,
            Some(Operation::Delete(delete)) => (delete.updated_fragments, delete.deleted_fragment_ids),
            Some(Operation::Update(update)) => (update.updated_fragments, update.removed_fragment_ids),
            _ => return false,
        };
        !updated.iter().map(|fragment| fragment.id).chain(removed).any(|id| self.sources.contains(&id))
    }
}

impl Drop for Lookout {
    /// Closing an inotify instance takes milliseconds, and the commit cannot wait for that.
    fn drop(&mut self) {
        if let Some((events, runtime)) = self.events.take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn_blocking(move || drop(events));
        }
    }
}
