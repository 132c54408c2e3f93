//! What the engine caches about a table between runs.
//!
//! Nothing here is used without a check. [`CachedFacts`] is valid only while its fingerprint matches a fresh listing,
//! and a fragment's times only while their key matches the fragment.

use std::collections::{BTreeMap, BTreeSet};

use lake_engine::{Cache, Timestamp};
use lance_table::format::Fragment;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::cold::ColdSummary;
use crate::layout::cold::is_cold;
use crate::notices::Warning;
use crate::time::stats::TimeStats;
use crate::versions::index_coverage::UnusableSegments;
use crate::versions::lifetimes::FileLifetimes;
use crate::versions::refs::Ref;
use crate::versions::writers::SeenWriters;

/// Raise this number whenever the layout or the meaning of the cache changes. That includes a change to how times are
/// decoded.
const FORMAT: &str = "lake-engine-lance cache 12";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TableCache {
    /// When a cleanup last ran to completion.
    pub(crate) cleaned_at: Option<Timestamp>,
    /// The data files that Lance could not merge into a readable file. Remembering them avoids a retry on every sweep.
    pub(crate) unmergeable: BTreeSet<String>,
    /// The same for the fragments that Lance cannot rewrite at all, by [their files](files_of), each with Lance's reason.
    pub(crate) unrewritable: BTreeMap<String, String>,
    pub(crate) unusable_segments: UnusableSegments,
    /// The fingerprint that the versions, tags and branches had when the table was last reconciled.
    pub(crate) reconciled: Option<String>,
    pub(crate) writers: Option<SeenWriters>,
    pub(crate) facts: Option<CachedFacts>,
    #[serde(skip)]
    pub(crate) lifetimes: FileLifetimes,
}

/// The part of a table's facts that a listing of its versions does not give.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CachedFacts {
    /// A hash of the listings of versions, tags and branches, and of the requested time column, row rules, cold tier
    /// and options.
    pub(crate) fingerprint: String,
    pub(crate) seen_at: Timestamp,
    /// With whether it is only a bound.
    pub(crate) last_write: Option<(Timestamp, bool)>,
    pub(crate) parts: Vec<CachedFragment>,
    pub(crate) refs: Vec<Ref>,
    pub(crate) scrubbed_below: u64,
    pub(crate) needs_scrub: bool,
    pub(crate) indices: Vec<String>,
    pub(crate) indices_need_upkeep: bool,
    pub(crate) has_drifted_index: bool,
    pub(crate) absent_columns: BTreeSet<String>,
    pub(crate) warnings: Vec<Warning>,
    /// The tables of which this one is a shallow clone.
    pub(crate) sources: BTreeSet<String>,
    pub(crate) stored_bytes: u64,
    pub(crate) cold: ColdSummary,
    /// When the next file that may be an orphan is old enough for a cleanup to delete.
    pub(crate) orphans_due: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CachedFragment {
    pub(crate) id: u64,
    pub(crate) rows: u64,
    pub(crate) deleted_rows: u64,
    pub(crate) bytes: u64,
    pub(crate) cold_bytes: u64,
    pub(crate) movable_bytes: u64,
    /// Only fragments of the same class can be merged. `None` if the fragment must not be rewritten.
    pub(crate) class: Option<u64>,
    pub(crate) unindexed: bool,
    pub(crate) remapped: bool,
    pub(crate) can_split: bool,
    /// A hash of everything that `times` depends on. `None` if the times cannot be cached.
    pub(crate) key: Option<String>,
    pub(crate) times: TimeStats,
}

/// A text that changes with a fragment's columns and deleted rows, either of which may be what cannot be rewritten.
pub(crate) fn files_of(fragment: &Fragment) -> String {
    let files: Vec<_> = fragment.files.iter().map(|file| (&file.path, &file.fields)).collect();
    format!("{files:?} {:?}", fragment.deletion_file.as_ref().map(|file| file.id))
}

impl TableCache {
    /// Returns `None` for a cache that is damaged or has another format. Either one fails the checksum.
    pub(crate) fn decode(cache: &Cache) -> Option<Self> {
        let (sum, body) = cache.as_bytes().split_first_chunk()?;
        let mut rest = Some(body).filter(|body| *sum == blake3::derive_key(FORMAT, body))?;
        let lifetimes = FileLifetimes::decode_length_delimited(&mut rest).ok()?;
        Some(Self { lifetimes, ..serde_json::from_slice(rest).ok()? })
    }

    /// Makes the next request for facts read the table again. The fragments' cached times are kept.
    pub(crate) fn forget_fingerprint(&mut self) {
        if let Some(cached) = &mut self.facts {
            cached.fingerprint.clear();
        }
    }

    /// Whether a compaction may rewrite the fragment. A cold fragment is excluded, because rewriting it would bring it
    /// back to the table's directory.
    pub(crate) fn may_rewrite(&self, fragment: &Fragment) -> bool {
        !fragment.files.iter().any(|file| is_cold(file) || self.unmergeable.contains(&file.path))
            && (self.unrewritable.is_empty() || !self.unrewritable.contains_key(&files_of(fragment)))
    }

    pub(crate) fn encode(&self) -> Option<Cache> {
        let mut body = self.lifetimes.encode_length_delimited_to_vec();
        serde_json::to_writer(&mut body, self).ok()?;
        Some(Cache::new([&blake3::derive_key(FORMAT, &body)[..], &body].concat()))
    }
}
