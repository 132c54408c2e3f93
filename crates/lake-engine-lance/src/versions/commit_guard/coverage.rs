//! Refuses a commit after which an index would cover fewer of the live rows.
//!
//! Lance's compaction takes its rows out of any index that it cannot remap, and reports success. Where that is so by the
//! index's type, lake indexes the new fragments here, in the same commit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lake_engine::Error;
use lance::index::DatasetIndexExt;
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_index::scalar::ScalarIndexParams;
use lance_index::{IndexType, is_system_index};
use lance_table::format::{Fragment, IndexMetadata, Manifest, Transaction, pb};
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::failure::wrap_for_lance;
use crate::storage::table_store::{TableStore, Version};
use crate::versions::manifest_file::Decoded;
use crate::versions::state::view;

/// How to build a segment of a scalar index with the settings that it has.
#[derive(Clone, Debug)]
pub(crate) struct Recipe {
    pub(crate) column: String,
    pub(crate) index_type: IndexType,
    pub(crate) params: Arc<ScalarIndexParams>,
}

#[derive(Debug, Default)]
pub(crate) struct CoverageCheck(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// By the index's name.
    recipes: HashMap<String, Recipe>,
    /// The segments that earlier attempts have built here.
    built: Vec<IndexMetadata>,
    /// The ids of those, and of the other new segments of each attempt.
    written: HashSet<Uuid>,
    may_shrink: Option<String>,
    refused_for: Option<String>,
}

pub(crate) fn ids_of(fragments: &[Fragment]) -> RoaringBitmap {
    fragments.iter().map(|fragment| fragment.id as u32).collect()
}

/// For each index, the fragments that it covers.
fn coverage(indices: &[IndexMetadata]) -> BTreeMap<&str, RoaringBitmap> {
    let mut covered = BTreeMap::<_, RoaringBitmap>::new();
    for segment in indices.iter().filter(|segment| !is_system_index(segment)) {
        *covered.entry(segment.name.as_str()).or_default() |= segment.fragment_bitmap.clone().unwrap_or_default();
    }
    covered
}

/// The live rows inside and outside `fragments`. `None` for a table so old that its manifest does not count them.
fn rows(manifest: &Manifest, fragments: &RoaringBitmap) -> Option<[usize; 2]> {
    manifest.fragments.iter().try_fold([0, 0], |mut rows, fragment| {
        rows[usize::from(!fragments.contains(fragment.id as u32))] += fragment.num_rows()?;
        Some(rows)
    })
}

/// The indices that have lost rows which are still live. A delete only lowers the one count, and an append raises the other.
fn shrunk(previous: &Decoded, manifest: &Manifest, indices: &[IndexMetadata]) -> Vec<String> {
    // After a deferred remap, an index reaches the new fragments through the fragment reuse index.
    let reuse = indices.iter().find(|segment| segment.name == FRAG_REUSE_INDEX_NAME);
    let reused = reuse.and_then(|segment| segment.fragment_bitmap.clone()).unwrap_or_default();
    let after = coverage(indices);
    let has_shrunk = |(name, before): &(&str, RoaringBitmap)| {
        let after = after.get(name).map(|covered| covered | &reused).unwrap_or_default();
        let counts = rows(&previous.manifest, before).zip(rows(manifest, &after));
        counts.is_some_and(|(before, after)| after[0] < before[0] && after[1] > before[1])
    };
    coverage(&previous.indices).into_iter().filter(has_shrunk).map(|(name, _)| name.to_owned()).collect()
}

impl CoverageCheck {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the commits of a compaction index their new fragments by these recipes.
    pub(crate) fn set_recipes(&self, recipes: HashMap<String, Recipe>) {
        self.state().recipes = recipes;
    }

    /// Lets this index lose its rows. An erasure must rebuild it even if too few are left to train it on.
    pub(crate) fn let_shrink(&self, name: &str) {
        self.state().may_shrink = Some(name.to_owned());
    }

    /// The new segments of the attempts since the last call. Lance does not always say which it has written.
    pub(crate) fn take_written(&self) -> Vec<Uuid> {
        let mut state = self.state();
        state.built.clear();
        state.written.drain().collect()
    }

    /// The index for whose sake a commit was refused since the last call.
    pub(crate) fn take_refusal(&self) -> Option<String> {
        self.state().refused_for.take()
    }

    /// Notes the segments that a transaction of lake's brings. One that it also removes keeps its files.
    pub(super) fn note_written(&self, transaction: Option<&Transaction>) {
        let operation = transaction.and_then(|transaction| transaction.inner.operation.as_ref());
        let Some(pb::transaction::Operation::CreateIndex(created)) = operation else { return };
        let is_new = |new: &&pb::IndexMetadata| created.removed_indices.iter().all(|old| old.uuid != new.uuid);
        let ids = created.new_indices.iter().filter(is_new).filter_map(|new| Uuid::try_from(new.uuid.as_ref()?).ok());
        self.state().written.extend(ids);
    }

    /// Adds to `indices` what they need to cover as much as those of the `previous` version, or fails.
    pub(super) async fn keep(
        &self,
        store: &TableStore,
        base: &Version,
        previous: &Decoded,
        manifest: &Manifest,
        indices: &mut Vec<IndexMetadata>,
    ) -> lance::Result<()> {
        let new_fragments = ids_of(&manifest.fragments) - ids_of(&previous.manifest.fragments);
        for name in shrunk(previous, manifest, indices) {
            let Some(recipe) = self.state().recipes.get(&name).cloned() else { continue };
            let lacking = &new_fragments - coverage(indices).remove(name.as_str()).unwrap_or_default();
            let is_it = |built: &&IndexMetadata| built.name == name && built.fragment_bitmap.as_ref() == Some(&lacking);
            let built = self.state().built.iter().find(is_it).cloned();
            indices.push(match built {
                Some(built) => built,
                None => Box::pin(self.build(store, base, manifest, (&name, &recipe), &lacking)).await?,
            });
        }
        let mut state = self.state();
        let mut lost = shrunk(previous, manifest, indices).into_iter();
        let Some(name) = lost.find(|name| state.may_shrink.as_ref() != Some(name)) else { return Ok(()) };
        let reason = format!("the index `{name}` would have lost rows in this commit, so it was not made");
        state.refused_for = Some(name);
        Err(wrap_for_lance(Error::Refused { location: store.name().to_string(), reason }))
    }

    /// Builds a segment for some `fragments` of a manifest that is not committed yet.
    async fn build(
        &self,
        store: &TableStore,
        base: &Version,
        manifest: &Manifest,
        (name, recipe): (&str, &Recipe),
        fragments: &RoaringBitmap,
    ) -> lance::Result<IndexMetadata> {
        let (mut at_base, mut only_those) = (manifest.clone(), manifest.fragments.to_vec());
        at_base.version = base.number;
        only_those.retain(|fragment| fragments.contains(fragment.id as u32));
        let mut dataset = Arc::unwrap_or_clone(view(store, &at_base, &only_those).await?);
        let (id, columns) = (Uuid::new_v4(), [recipe.column.as_str()]);
        self.state().written.insert(id);
        let builder = dataset.create_index_builder(&columns, recipe.index_type, recipe.params.as_ref());
        let built = builder.name(name.to_owned()).index_uuid(id).execute_uncommitted().await?;
        self.state().built.push(built.clone());
        Ok(built)
    }
}
