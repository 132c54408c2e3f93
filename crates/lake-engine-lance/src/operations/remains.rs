//! Finds the places where a deleted row's values can survive both a scrub and the removal of the older versions.

use std::collections::{BTreeSet, HashSet};

use arrow_array::cast::AsArray;
use arrow_array::{Array, make_array};
use arrow_schema::DataType;
use futures::TryStreamExt;
use lance::Dataset;
use lance::deps::datafusion::arrow::util::display::array_value_to_string;
use lance_core::datatypes::Field;
use object_store::ObjectStoreExt;

use crate::cold::{self};
use crate::failure::AttemptResult;
use crate::layout::TANTIVY_INDEX;
use crate::layout::cold::is_cold_base;
use crate::notices::Remains;
use crate::storage::table_store::TableStore;
use crate::table::LanceTable;
use crate::versions::loaded::stored_indices;
use crate::versions::scrub_mark::ScrubMark;

/// How many files are reported by name. The rest are only counted.
const MAX_NAMED_FILES: usize = 10;

impl LanceTable {
    pub(crate) async fn try_remains(&mut self) -> AttemptResult<Vec<Remains>> {
        let inspection = self.try_inspect().await?;
        let latest = self.load_latest().await?;
        let segments = stored_indices(&latest.dataset).await?;
        let stale = ScrubMark::of(latest.dataset.manifest()).stale_index(&segments);
        let mut remains = Vec::from_iter(stale.map(|name| Remains::StaleIndex { name: name.to_owned() }));

        let orphans = inspection.orphans.into_iter().filter(|orphan| orphan.may_hold_rows);
        let mut files: Vec<_> = orphans.map(|orphan| Remains::Orphan { path: orphan.path, due: orphan.due }).collect();
        files.extend(kept_by_rewrites(&self.store, &latest.dataset).await?);
        if files.len() > MAX_NAMED_FILES {
            let count = files.split_off(MAX_NAMED_FILES).len();
            files.push(Remains::MoreFiles { count });
        }
        remains.extend(files);

        remains.extend(Box::pin(cold::undeletable_files(&self.store, &latest)).await?);
        let bases = latest.dataset.manifest().base_paths.values();
        let foreign: BTreeSet<_> = bases.filter(|base| !is_cold_base(base)).map(|base| base.path.clone()).collect();
        remains.extend(foreign.into_iter().map(|base| Remains::ForeignBase { base }));
        let listing = self.list_files(&latest).await?;
        if listing.has_write_ahead_log() {
            remains.push(Remains::WriteAheadLog);
        }
        if listing.contains(TANTIVY_INDEX) {
            remains.push(Remains::TantivyIndex);
        }
        let detached = self.history.iter().flat_map(|history| history.detached());
        remains.extend(detached.map(|version| Remains::DetachedVersion {
            manifest: self.store.relative(&version.file.location).to_owned(),
        }));
        if !self.store.list(Some("tree")).await?.is_empty() {
            remains.push(Remains::Branches);
        }
        Ok(remains)
    }
}

/// The deleted values in a version that a rewrite copies along with the live ones.
pub(super) async fn kept_by_rewrites(table: &TableStore, dataset: &Dataset) -> AttemptResult<Vec<Remains>> {
    let mut remains = Vec::new();
    for column in dataset.schema().fields.iter().filter(|field| has_dictionary(field)) {
        if Box::pin(has_unused_values(dataset, &column.name)).await? {
            remains.push(Remains::UnusedDictionaryValues { column: column.name.clone() });
        }
    }
    for ((base, path), used) in cold::managed_bytes(dataset).await? {
        let store = match base {
            Some(uri) => table.open_other(&uri).await?,
            None => table.clone(),
        };
        if store.objects.head(&store.path_of(&path)?).await?.size > used {
            remains.push(Remains::PartlyLiveBlobFile { path });
        }
    }
    Ok(remains)
}

fn has_dictionary(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Dictionary(..)) || field.children.iter().any(has_dictionary)
}

/// Whether the column's dictionary has values that no live row uses. A rewrite copies a dictionary whole, whichever
/// rows it drops.
async fn has_unused_values(dataset: &Dataset, column: &str) -> lance::Result<bool> {
    let (mut stored, mut used) = (HashSet::new(), HashSet::new());
    let mut batches = dataset.scan().project(&[format!("`{}`", column.replace('`', "``"))])?.try_into_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        let mut arrays = batch.columns().to_vec();
        while let Some(array) = arrays.pop() {
            let Some(dictionary) = array.as_any_dictionary_opt().filter(|found| !found.values().is_empty()) else {
                arrays.extend(array.to_data().child_data().iter().cloned().map(make_array));
                continue;
            };
            let (values, keys) = (dictionary.values(), dictionary.normalized_keys());
            let in_use: HashSet<_> = (0..keys.len()).filter(|row| array.is_valid(*row)).map(|row| keys[row]).collect();
            for key in (0..values.len()).filter(|key| values.is_valid(*key)) {
                if in_use.contains(&key) { &mut used } else { &mut stored }.insert(array_value_to_string(values, key)?);
            }
        }
    }
    Ok(!stored.is_subset(&used))
}
