//! Which indices cover which fragments, and so which fragments can be compacted together.

use std::collections::{BTreeMap, HashMap};

use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_index::is_system_index;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use crate::versions::loaded::stored_indices;

#[derive(Debug)]
pub(crate) struct IndexCoverage {
    /// For each index that lake can update, the set of fragments that each of its segments covers, oldest segment
    /// first.
    pub(crate) indices: BTreeMap<String, Vec<RoaringBitmap>>,
    /// The indices that lake cannot update, because their type is unknown or they do not record what they cover.
    pub(crate) unsupported: Vec<String>,
    /// Every index segment in the manifest.
    pub(crate) stored: Vec<IndexMetadata>,
    classes: HashMap<u64, u64>,
    /// The fragments covered by an index that cannot be remapped. Their rows drop out of that index when they are
    /// rewritten.
    loses_index_on_rewrite: RoaringBitmap,
}

impl IndexCoverage {
    pub(crate) async fn of(dataset: &Dataset) -> lance::Result<Self> {
        let stored = stored_indices(dataset).await?;
        let readable = dataset.load_indices().await?;
        let mut indices: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let (mut unsupported, mut frozen, mut loses_index_on_rewrite) =
            (Vec::new(), RoaringBitmap::new(), RoaringBitmap::new());
        for segment in stored.iter().filter(|segment| !is_system_index(segment)) {
            let read = readable.iter().find(|read| read.uuid == segment.uuid && read.covering_fields.is_empty());
            if let Some(fragments) = read.and_then(|read| read.fragment_bitmap.clone()) {
                // Lance would write the remapped segment into a shallow clone, but keep looking for it in the clone's
                // source. So these fragments must not be rewritten.
                if segment.base_id.is_some() {
                    frozen |= &fragments;
                }
                if !can_remap(segment) {
                    loses_index_on_rewrite |= &fragments;
                }
                indices.entry(segment.name.clone()).or_default().push(fragments);
            } else {
                unsupported.push(segment.name.clone());
                frozen |= segment.fragment_bitmap.as_ref().unwrap_or(dataset.fragment_bitmap());
            }
        }
        unsupported.dedup();
        indices.retain(|name, _| !unsupported.contains(name));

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
        Ok(Self { indices, unsupported, stored, classes, loses_index_on_rewrite })
    }

    /// Fragments can be merged only if they have the same class. `None` if rewriting the fragment would break an index.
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

    pub(crate) fn loses_index_on_rewrite(&self, fragment: u64) -> bool {
        covers(std::slice::from_ref(&self.loses_index_on_rewrite), fragment)
    }

    /// Whether a writer has compacted the table with `defer_index_remap`. lake must then defer too, because an
    /// immediate remap would empty the indices.
    pub(crate) fn defers_remaps(&self) -> bool {
        self.stored.iter().any(|segment| segment.name == FRAG_REUSE_INDEX_NAME)
    }

    /// Whether rewriting the fragment requires an index remap. System indices count too.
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
