//! Which versions name each file. With that in the cache, cleanup and `status` read only the manifests that are new.
//!
//! It is worked out from the manifests themselves, not from their transactions. So a restore, a gap in the history or an
//! operation that lake does not know is no special case. A manifest counts as read only while its size, time and ETag are
//! as they were.

mod names;

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::Timestamp;
use prost::Message;

use self::names::{Difference, FileId, Names, UNKNOWN_FILES, hash};
use super::manifest_file::ManifestFile;
use crate::failure::AttemptResult;
use crate::releases::LanceRelease;
use crate::storage::table_store::{History, TableStore, Version};
use crate::storage::{SMALL_FILE_BYTES, SMALL_READS_AT_ONCE};

const READS_AT_ONCE: usize = 8;

/// It is encoded as protobuf, because a week of a busy table has a hundred thousand versions.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct FileLifetimes {
    /// Oldest first.
    #[prost(message, repeated, tag = "1")]
    versions: Vec<ReadVersion>,
    /// In order of file, and then of version.
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct ReadVersion {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(fixed64, tag = "2")]
    identity: u64,
    #[prost(sfixed64, tag = "3")]
    committed_at: i64,
}

/// Every version from `first` to `last` names the file, and both of those exist.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Span {
    #[prost(fixed64, tag = "1")]
    file: FileId,
    #[prost(uint64, tag = "2")]
    first: u64,
    #[prost(uint64, tag = "3")]
    pub(crate) last: u64,
}

impl Span {
    /// The last of these version numbers, which are in order, that names the file.
    pub(crate) fn last_among(&self, numbers: &[u64]) -> Option<u64> {
        let up_to_last = &numbers[..numbers.partition_point(|number| *number <= self.last)];
        up_to_last.last().copied().filter(|number| *number >= self.first)
    }
}

/// The manifests that an update had to read.
pub(crate) struct NewlyRead {
    /// The position of the first in the history. All later ones were read too.
    pub(crate) start: usize,
    pub(crate) oldest_writer: LanceRelease,
}

async fn read(store: &TableStore, version: &Version) -> AttemptResult<Option<ManifestFile>> {
    match ManifestFile::read(store, version).await {
        Err(failure) if failure.is_missing() || failure.is_damaged() => Ok(None),
        file => file.map(Some),
    }
}

impl FileLifetimes {
    /// Makes this describe exactly the versions in `history`.
    pub(crate) async fn update(&mut self, store: &TableStore, history: &History) -> AttemptResult<NewlyRead> {
        self.forget_all_but(history.versions());
        let (start, mut oldest_writer) = (self.versions.len(), LanceRelease::own());
        let unread = &history.versions()[start..];
        let (mut versions, mut spans) = (Vec::<ReadVersion>::new(), Vec::new());
        // For each file of the previous version: how often it names it, and the first version of its span.
        let (mut open, mut previous) = (HashMap::<FileId, (u32, u64)>::new(), Names::default());

        let are_small = store.directory.is_none() && unread.iter().all(|version| version.file.size <= SMALL_FILE_BYTES);
        let at_once = if are_small { SMALL_READS_AT_ONCE } else { READS_AT_ONCE };
        let mut files = stream::iter(0..unread.len()).map(|at| read(store, &unread[at])).buffered(at_once);
        while let Some(file) = files.try_next().await? {
            let version = &unread[versions.len()];
            let names = file.map_or_else(Names::of_unreadable_version, Names::of);
            let Difference { added, removed } = names.since(&previous);
            added.into_iter().for_each(|file| open.entry(file).or_insert((0, version.number)).0 += 1);
            for file in removed {
                let Some(((count, first), last)) = open.get_mut(&file).zip(versions.last()) else { continue };
                *count -= 1;
                if *count == 0 {
                    spans.push(Span { file, first: *first, last: last.number });
                    open.remove(&file);
                }
            }
            oldest_writer = names.writer.into_iter().fold(oldest_writer, Ord::min);
            let (number, identity, committed_at) = (version.number, hash(&version.identity()), names.committed_at);
            versions.push(ReadVersion { number, identity, committed_at });
            previous = names;
        }

        let last = history.newest().number;
        spans.extend(open.into_iter().map(|(file, (_, first))| Span { file, first, last }));
        self.versions.extend(versions);
        self.add(spans);
        Ok(NewlyRead { start, oldest_writer })
    }

    /// Keeps what is known of the oldest `listed` versions, up to the first that has not been read as it is now.
    fn forget_all_but(&mut self, listed: &[Version]) {
        let as_read =
            |version: &Version| self.find(version.number).filter(|read| read.identity == hash(&version.identity()));
        self.versions = listed.iter().map_while(as_read).collect();
        let numbers: Vec<_> = self.versions.iter().map(|version| version.number).collect();
        self.spans.retain_mut(|span| {
            let Some(last) = span.last_among(&numbers) else { return false };
            (span.first, span.last) = (numbers[numbers.partition_point(|number| *number < span.first)], last);
            true
        });
    }

    fn add(&mut self, spans: Vec<Span>) {
        self.spans.extend(spans);
        self.spans.sort_by_key(|span| (span.file, span.first));
        self.spans.dedup_by(|next, span| {
            let continues = next.file == span.file && next.first == span.last + 1;
            if continues {
                span.last = next.last;
            }
            continues
        });
    }

    fn find(&self, number: u64) -> Option<ReadVersion> {
        self.versions.binary_search_by_key(&number, |version| version.number).ok().map(|at| self.versions[at])
    }

    /// The time that a version's manifest records. It is 1970 if the manifest cannot be read.
    pub(crate) fn committed_at(&self, number: u64) -> Timestamp {
        Timestamp::from_timestamp_nanos(self.find(number).map_or(0, |version| version.committed_at))
    }

    /// The runs of versions that name an [entry](super::files), oldest first.
    pub(crate) fn of(&self, entry: &str) -> &[Span] {
        let file = hash(entry);
        let from_first = &self.spans[self.spans.partition_point(|span| span.file < file)..];
        &from_first[..from_first.partition_point(|span| span.file == file)]
    }

    /// False if some version is unreadable, has features of a newer Lance, or names files from outside its manifest.
    pub(crate) fn is_complete(&self) -> bool {
        self.spans.first().is_none_or(|span| span.file != UNKNOWN_FILES)
    }
}
