//! Which indices cover which fragments, and what follows for compaction.

use std::collections::{BTreeMap, HashMap};

use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_index::is_system_index;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use crate::versions::loaded::stored_indices;

#[derive(Debug)]
pub(crate) struct Coverage {
    /// The segments of each index that lake can keep up, oldest first, as the fragments that each covers.
    pub(crate) indices: BTreeMap<String, Vec<RoaringBitmap>>,
    /// The indices that it cannot: their type is unknown, or they do not say what they cover.
    pub(crate) opaque: Vec<String>,
    /// Every segment that the manifest names.
    pub(crate) stored: Vec<IndexMetadata>,
    classes: HashMap<u64, u64>,
    /// The fragments under an index that cannot follow its rows to a new fragment.
    fragile: RoaringBitmap,
}

impl Coverage {
    pub(crate) async fn of(dataset: &Dataset) -> lance::Result<Self> {
        let stored = stored_indices(dataset).await?;
        let readable = dataset.load_indices().await?;
        let mut indices: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let (mut opaque, mut frozen, mut fragile) = (Vec::new(), RoaringBitmap::new(), RoaringBitmap::new());
        for segment in stored.iter().filter(|segment| !is_system_index(segment)) {
            let read = readable.iter().find(|read| read.uuid == segment.uuid && read.covering_fields.is_empty());
            if let Some(fragments) = read.and_then(|read| read.fragment_bitmap.clone()) {
                // Lance remaps a shallow clone's segment into the clone, and goes on looking for it in the source.
                if segment.base_id.is_some() {
                    frozen |= &fragments;
                }
                if !can_remap(segment) {
                    fragile |= &fragments;
                }
                indices.entry(segment.name.clone()).or_default().push(fragments);
            } else {
                opaque.push(segment.name.clone());
                frozen |= segment.fragment_bitmap.as_ref().unwrap_or(dataset.fragment_bitmap());
            }
        }
        opaque.dedup();
        indices.retain(|name, _| !opaque.contains(name));

        // A segment must cover all of a compaction's sources or none, so a class is a set of segments.
        let mut numbers = HashMap::new();
        let mut classes = HashMap::new();
        for fragment in dataset.fragment_bitmap().iter().filter(|fragment| !frozen.contains(*fragment)) {
            let bitmaps = readable.iter().filter(|read| !is_system_index(read)).flat_map(|read| &read.fragment_bitmap);
            let segments: Vec<_> = bitmaps.map(|covered| covered.contains(fragment)).collect();
            let next = numbers.len() as u64;
            classes.insert(u64::from(fragment), *numbers.entry(segments).or_insert(next));
        }
        Ok(Self { indices, opaque, stored, classes, fragile })
    }

    /// None if rewriting the fragment would break an index.
    pub(crate) fn class(&self, fragment: u64) -> Option<u64> {
        self.classes.get(&fragment).copied()
    }

    pub(crate) fn is_full_text(&self, name: &str) -> bool {
        let mut details =
            self.stored.iter().filter(|segment| segment.name == name).flat_map(|segment| &segment.index_details);
        details.any(|details| details.type_url.ends_with("InvertedIndexDetails"))
    }

    pub(crate) fn is_unindexed(&self, fragment: u64) -> bool {
        self.indices.values().any(|segments| !covers(segments, fragment))
    }

    pub(crate) fn is_fragile(&self, fragment: u64) -> bool {
        covers(std::slice::from_ref(&self.fragile), fragment)
    }

    /// Whether a writer has compacted with `defer_index_remap`. Remapping at once on top of that empties the indices.
    pub(crate) fn defers_remaps(&self) -> bool {
        self.stored.iter().any(|segment| segment.name == FRAG_REUSE_INDEX_NAME)
    }

    /// Whether rewriting the fragment involves an index, a system one included.
    pub(crate) fn is_remapped(&self, fragment: u64) -> bool {
        self.stored.iter().any(is_system_index) || self.indices.values().any(|segments| covers(segments, fragment))
    }
}

fn can_remap(segment: &IndexMetadata) -> bool {
    let is_rtree =
        segment.index_details.as_ref().is_some_and(|details| details.type_url.ends_with("RTreeIndexDetails"));
    !is_rtree && (!segment.results_are_row_addrs() || segment.supports_eager_remap())
}

fn covers(segments: &[RoaringBitmap], fragment: u64) -> bool {
    u32::try_from(fragment).is_ok_and(|fragment| segments.iter().any(|segment| segment.contains(fragment)))
}
