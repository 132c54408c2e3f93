//! Which indices cover which fragments, and so which fragments can be compacted together.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_index::is_system_index;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use crate::notices::Warning;
use crate::releases::LanceRelease;
use crate::releases::{Clients, IndexChange};
use crate::versions::files::FileListing;
use crate::versions::loaded::stored_indices;
use crate::versions::manifest_file::unknown_detail;

/// The segments that a step could not open or remap, by their ids, each with the reason.
pub(crate) type UnusableSegments = BTreeMap<String, Warning>;

#[derive(Debug)]
pub(crate) struct IndexCoverage {
    /// For each index that lake can update, the set of fragments that each of its segments covers, oldest segment
    /// first.
    pub(crate) indices: BTreeMap<String, Vec<RoaringBitmap>>,
    /// The indices that lake must not update or must not remap, each with the reason.
    pub(crate) left_alone: BTreeMap<String, Warning>,
    /// What keeps a scrub from rebuilding every index.
    rebuild_blocker: Option<Warning>,
    /// The fragments that any index covers.
    covered: RoaringBitmap,
    /// The indices that a scrub rebuilds.
    pub(crate) names: BTreeSet<String>,
    /// Every index segment in the manifest.
    pub(crate) stored: Vec<IndexMetadata>,
    classes: HashMap<u64, u64>,
    live: RoaringBitmap,
    defers_remaps: bool,
}

impl IndexCoverage {
    pub(crate) async fn of(dataset: &Dataset, clients: &Clients, unusable: &UnusableSegments) -> lance::Result<Self> {
        let stored = stored_indices(dataset).await?;
        let readable = dataset.load_indices().await?;
        let mut indices: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let (mut left_alone, mut rebuild_blocker) = (BTreeMap::new(), None);
        let [mut covered, mut frozen] = <[RoaringBitmap; 2]>::default();
        for segment in stored.iter().filter(|segment| !is_system_index(segment)) {
            let read = readable.iter().find(|read| read.uuid == segment.uuid && read.covering_fields.is_empty());
            let name = segment.name.clone();
            let Some((read, fragments)) = read.and_then(|read| Some((read, read.fragment_bitmap.clone()?))) else {
                frozen |= segment.fragment_bitmap.as_ref().unwrap_or(dataset.fragment_bitmap());
                rebuild_blocker.get_or_insert(Warning::UnsupportedIndex { name: name.clone() });
                left_alone.insert(name.clone(), Warning::UnsupportedIndex { name });
                continue;
            };
            let obstacle = |change| match unusable.get(&segment.uuid.to_string()) {
                Some(Warning::IndexNotRemapped { .. }) if !matches!(change, IndexChange::Remap) => None,
                found => found.cloned().or_else(|| obstacle(dataset, &stored, read, clients, change)),
            };
            // Lance would write the remapped segment into a shallow clone, but keep looking for it in the clone's
            // source. So its fragments must not be rewritten either.
            if segment.base_id.is_some() || obstacle(IndexChange::Remap).is_some() {
                frozen |= &fragments;
            }
            covered |= &fragments;
            rebuild_blocker = rebuild_blocker.or(obstacle(IndexChange::Rebuild));
            let warning = obstacle(IndexChange::Refresh).or(obstacle(IndexChange::Remap));
            left_alone.extend(warning.map(|warning| (name.clone(), warning)));
            if obstacle(IndexChange::Refresh).is_none() {
                indices.entry(name).or_default().push(fragments);
            }
        }
        indices.retain(|name, _| !left_alone.get(name).is_some_and(Warning::is_of_an_unreadable_index));

        // A segment must cover either all of a compaction's sources or none. So fragments share a class if the same
        // segments cover them.
        let mut numbers = HashMap::new();
        let mut classes = HashMap::new();
        for fragment in dataset.fragment_bitmap().iter().filter(|fragment| !frozen.contains(*fragment)) {
            let bitmaps = readable.iter().filter(|read| !is_system_index(read)).flat_map(|read| &read.fragment_bitmap);
            let segments: Vec<_> = bitmaps.map(|covered| covered.contains(fragment)).collect();
            let next = numbers.len() as u64;
            classes.insert(u64::from(fragment), *numbers.entry(segments).or_insert(next));
        }
        let names = indices.keys().chain(left_alone.keys()).cloned().collect();
        let defers_remaps = match stored.iter().find(|segment| segment.name == FRAG_REUSE_INDEX_NAME) {
            Some(reuse) if reuse.index_version == 0 => {
                dataset.frag_reuse_index().await?.is_none_or(|reuse| !reuse.details.versions.is_empty())
            }
            other => other.is_some(),
        };
        let live = RoaringBitmap::clone(dataset.fragment_bitmap());
        Ok(Self { indices, names, left_alone, rebuild_blocker, covered, stored, classes, live, defers_remaps })
    }

    /// The coverage for a scrub's rewrites. What a remap does to an index harms no client, since the rebuild follows.
    pub(crate) async fn before_rebuild(dataset: &Dataset, unusable: &UnusableSegments) -> lance::Result<Self> {
        Self::of(dataset, &Clients { oldest: LanceRelease::own() }, unusable).await
    }

    /// Why a scrub cannot rebuild every index, if it cannot.
    pub(crate) fn rebuild_blocker(&self) -> Option<String> {
        Some(match self.rebuild_blocker.as_ref()? {
            Warning::UnsupportedIndex { name } => {
                format!(
                    "this version of lake cannot rebuild the index `{name}`; drop the index, or rebuild it yourself"
                )
            }
            warning => format!("every index must be rebuilt, but {warning}"),
        })
    }

    /// Fragments can be merged only if they have the same class. `None` if rewriting the fragment would break an index.
    pub(crate) fn class(&self, fragment: u64) -> Option<u64> {
        self.classes.get(&fragment).copied()
    }

    pub(crate) fn is_full_text(&self, name: &str) -> bool {
        self.has_type(name, "InvertedIndexDetails")
    }

    pub(crate) fn is_vector(&self, name: &str) -> bool {
        self.has_type(name, "VectorIndexDetails")
    }

    fn has_type(&self, name: &str, type_name: &str) -> bool {
        let mut details = self.segments(name).flat_map(|segment| &segment.index_details);
        details.any(|details| details.type_url.ends_with(type_name))
    }

    pub(crate) fn is_unindexed(&self, fragment: u64) -> bool {
        self.indices.values().any(|segments| !covers(segments, fragment))
    }

    pub(crate) fn segments<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a IndexMetadata> {
        self.stored.iter().filter(move |segment| segment.name == name)
    }

    /// The fragments that an index lacks, if lake can update it.
    pub(crate) fn missing(&self, name: &str) -> RoaringBitmap {
        let rest = |segments: &Vec<_>| segments.iter().fold(self.live.clone(), |rest, covered| rest - covered);
        self.indices.get(name).map(rest).unwrap_or_default()
    }

    pub(crate) fn bytes_of(&self, name: &str, files: &FileListing) -> u64 {
        self.segments(name).map(|segment| files.segment_bytes(segment)).sum()
    }

    /// About the size of the whole index once it has every row. With no rows to tell by, it is that of the table.
    pub(crate) fn bytes_when_refreshed(&self, name: &str, dataset: &Dataset, files: &FileListing) -> u64 {
        let (all, missing) = (rows_in(dataset, &self.live), rows_in(dataset, &self.missing(name)));
        let bytes = self.bytes_of(name, files);
        let table = dataset.iter_fragments().map(|fragment| files.fragment_bytes(fragment)).sum::<u64>();
        bytes + bytes.saturating_mul(missing).checked_div(all - missing).unwrap_or(u64::MAX).min(table)
    }

    /// Whether some index still waits for a remap that a compaction with `defer_index_remap` has put off. lake must then
    /// defer too, because an immediate remap would empty the indices.
    pub(crate) fn defers_remaps(&self) -> bool {
        self.defers_remaps
    }

    /// The indices whose deferred remap lake can make.
    pub(crate) fn remappable(&self) -> impl Iterator<Item = &String> {
        let is_own = |name: &&String| self.segments(name).all(|segment| segment.base_id.is_none());
        self.names.iter().filter(|name| !self.left_alone.contains_key(*name)).filter(is_own)
    }

    /// Whether rewriting the fragment requires an index remap. System indices count too.
    pub(crate) fn is_remapped(&self, fragment: u64) -> bool {
        self.stored.iter().any(is_system_index) || covers(std::slice::from_ref(&self.covered), fragment)
    }
}

/// Why lake must not make this change to `segment`, one of the `stored` segments.
fn obstacle(
    dataset: &Dataset,
    stored: &[IndexMetadata],
    segment: &IndexMetadata,
    clients: &Clients,
    change: IndexChange,
) -> Option<Warning> {
    let name = segment.name.clone();
    // A write-ahead log's entry records how far each index has caught up, so a change to any index rewrites it.
    let mut rewritten = stored.iter().filter(|other| other.name == name || is_system_index(other));
    if let Some((owner, field)) = rewritten.find_map(|other| Some((other.name.clone(), unknown_detail(other)?))) {
        return Some(Warning::UnknownMetadata { name, owner, field });
    }
    let harmed_by = |change| clients.harmed_by(change, segment, dataset.manifest().uses_stable_row_ids());
    let (is_stale, freezes_fragments) =
        (harmed_by(IndexChange::Refresh).is_some(), harmed_by(IndexChange::Remap).is_some());
    harmed_by(change).map(|client| Warning::IndexTooOld { name, client, is_stale, freezes_fragments })
}

/// Whether the segment is stored in files. Some exist only in the manifest, such as that of an untrained vector index.
pub(crate) fn needs_files(segment: &IndexMetadata) -> bool {
    let has_rows = segment.fragment_bitmap.as_ref().is_none_or(|fragments| !fragments.is_empty());
    !is_system_index(segment) && (has_rows || segment.files.as_ref().is_some_and(|files| !files.is_empty()))
}

pub(crate) fn column_of(dataset: &Dataset, segment: &IndexMetadata) -> lance::Result<String> {
    dataset.schema().field_path(*segment.fields.first().unwrap_or(&-1))
}

pub(crate) fn rows_in(dataset: &Dataset, fragments: &RoaringBitmap) -> u64 {
    let within = dataset.iter_fragments().filter(|fragment| fragments.contains(fragment.id as u32));
    within.map(|fragment| fragment.num_rows().unwrap_or(0) as u64).sum()
}

/// Whether Lance can carry this type of index over a compaction.
pub(crate) fn can_remap(segment: &IndexMetadata) -> bool {
    let is_rtree =
        segment.index_details.as_ref().is_some_and(|details| details.type_url.ends_with("RTreeIndexDetails"));
    !is_rtree && (!segment.results_are_row_addrs() || segment.supports_eager_remap())
}

fn covers(segments: &[RoaringBitmap], fragment: u64) -> bool {
    u32::try_from(fragment).is_ok_and(|fragment| segments.iter().any(|segment| segment.contains(fragment)))
}
