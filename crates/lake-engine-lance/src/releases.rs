//! What each old release of Lance survives.
//!
//! Every rule here was found by running that release, and `tests/clients` checks it. The releases tested
//! are 0.25, 0.39, 3, 10 and 15. One that lies between two of them is treated like the older.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use lance_index::pb::VectorIndexDetails;
use lance_index::pb::vector_index_details::Compression;
use lance_table::format::{IndexMetadata, WriterVersion};
use prost::Message;
use serde::{Deserialize, Serialize};

/// A release of Lance, as its major and minor number. Patch releases change no format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LanceRelease(pub(crate) u32, pub(crate) u32);

impl LanceRelease {
    /// The last release whose manifests do not name their writer.
    const UNNAMED: Self = Self(0, 7);

    /// The release that lake is built on. It can read whatever lake writes.
    pub(crate) fn own() -> Self {
        static OWN: LazyLock<LanceRelease> =
            LazyLock::new(|| WriterVersion::default().version.parse().expect("a crate's version starts with numbers"));
        *OWN
    }

    /// `None` if another library has written the manifest.
    pub(crate) fn of_writer(library_and_version: Option<(&str, &str)>) -> Option<Self> {
        match library_and_version {
            Some((library, version)) => version.parse().ok().filter(|_| library == "lance"),
            None => Some(Self::UNNAMED),
        }
    }
}

impl FromStr for LanceRelease {
    type Err = std::num::ParseIntError;

    /// Takes `14`, `0.39` or `0.38.3-beta.2`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.split('.').map(str::parse);
        Ok(Self(numbers.next().unwrap_or(Ok(0))?, numbers.next().unwrap_or(Ok(0))?))
    }
}

impl fmt::Display for LanceRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

const ANY: LanceRelease = LanceRelease(0, 0);
const V0_10: LanceRelease = LanceRelease(0, 10);
const V0_39: LanceRelease = LanceRelease(0, 39);
const V10: LanceRelease = LanceRelease(10, 0);

/// The releases of Lance that must be able to use a table: this one and every later one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clients {
    pub(crate) oldest: LanceRelease,
}

/// The ways in which lake rewrites an index.
#[derive(Clone, Copy, Debug)]
pub(crate) enum IndexChange {
    /// Adding new rows to it.
    Refresh,
    /// Compacting fragments that it covers.
    Remap,
    /// Building it again, in a scrub.
    Rebuild,
}

impl Clients {
    /// The oldest client, if it is older than `needed`.
    fn older_than(&self, needed: LanceRelease) -> Option<LanceRelease> {
        (self.oldest < needed).then_some(self.oldest)
    }

    /// A client that finds the current version through a copy of its manifest, which later releases leave stale.
    pub(crate) fn that_reads_latest_manifest(&self) -> Option<LanceRelease> {
        self.older_than(V0_10)
    }

    /// A client that cannot open a table that has a second base.
    pub(crate) fn that_cannot_read_a_cold_tier(&self) -> Option<LanceRelease> {
        self.older_than(V0_39)
    }

    /// A client that fails a write which conflicts with a later commit, where a newer one would try again.
    pub(crate) fn that_cannot_retry(&self) -> Option<LanceRelease> {
        self.older_than(V0_39)
    }

    /// Whether some client searches only one segment of a scalar or full-text index, and misses the others' rows.
    pub(crate) fn need_scalar_indices_in_one_segment(&self) -> bool {
        self.older_than(V10).is_some()
    }

    /// A client that would fail, lose rows or drop the index after this change to it.
    pub(crate) fn harmed_by(
        &self,
        change: IndexChange,
        segment: &IndexMetadata,
        stable_row_ids: bool,
    ) -> Option<LanceRelease> {
        let [refresh, remap, remap_with_stable_ids, rebuild] = oldest_survivors(segment, stable_row_ids);
        self.older_than(match change {
            IndexChange::Refresh => refresh,
            IndexChange::Remap if stable_row_ids => remap_with_stable_ids,
            IndexChange::Remap => remap,
            IndexChange::Rebuild => rebuild,
        })
    }
}

/// The oldest release that survives a refresh, a compaction without and with stable row ids, and a rebuild.
///
/// With stable row ids a compaction rewrites no index. But it drops deleted rows whose ids the index still has, and an
/// old release fails a full-text or vector search that meets one.
fn oldest_survivors(segment: &IndexMetadata, stable_row_ids: bool) -> [LanceRelease; 4] {
    let own = LanceRelease::own();
    let Some(details) = &segment.index_details else { return [own; 4] };
    match details.type_url.rsplit('.').next().unwrap_or_default() {
        "BTreeIndexDetails" if stable_row_ids => [own, ANY, ANY, own],
        "BTreeIndexDetails" => [V0_39, V0_39, ANY, V0_39],
        "BitmapIndexDetails" => [ANY, V0_39, ANY, ANY],
        "LabelListIndexDetails" => [V10, V0_39, ANY, V10],
        "InvertedIndexDetails" => [V0_39, V0_39, V10, V0_39],
        "VectorIndexDetails" if details.value.is_empty() => [V10; 4],
        "VectorIndexDetails" => match VectorIndexDetails::decode(&details.value[..]).map(|vector| vector.compression) {
            Ok(Some(Compression::Pq(_))) => [V0_39, V0_39, V10, V0_39],
            Ok(None | Some(Compression::Flat(_) | Compression::Sq(_))) => [V0_39, ANY, V10, ANY],
            Ok(Some(Compression::Rq(_))) | Err(_) => [V10; 4],
        },
        name if name.eq_ignore_ascii_case("FMIndexDetails") => [V10; 4],
        _ => [own; 4],
    }
}
