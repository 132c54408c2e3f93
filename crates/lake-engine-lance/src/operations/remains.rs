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

use crate::cold::{self, is_cold_base};
use crate::failure::Attempt;
use crate::table::LanceTable;
use crate::versions::loaded::stored_indices;
use crate::versions::scrub_mark::Mark;

/// How many files are reported by name. The rest are only counted.
const NAMED: usize = 10;

impl LanceTable {
    pub(crate) async fn try_remains(&mut self) -> Attempt<Vec<String>> {
        let inspection = self.try_inspect().await?;
        let head = self.head().await?;
        let segments = stored_indices(&head.dataset).await?;
        let stale = Mark::of(head.dataset.manifest()).stale_index(&segments);
        let mut remains = Vec::from_iter(
            stale.map(|name| format!("the index `{name}` was built from an older version; purge again")),
        );

        let orphans = inspection.orphans.iter().filter(|orphan| orphan.may_hold_rows);
        let mut files: Vec<_> = orphans
            .map(|orphan| {
                let (path, due) = (&orphan.path, orphan.due.format("%Y-%m-%d %H:%M UTC"));
                format!("the orphaned file {path} may hold rows; a writer may yet commit it, so it stays until {due}")
            })
            .collect();
        for ((base, path), used) in cold::managed_bytes(&head.dataset).await? {
            let root = match base {
                Some(uri) => self.root.elsewhere(&uri).await?,
                None => self.root.clone(),
            };
            if root.store.head(&root.path_of(&path)?).await?.size > used {
                files.push(format!(
                    "the managed blob file {path} holds deleted blobs beside live ones; write those again"
                ));
            }
        }
        if files.len() > NAMED {
            let more = files.split_off(NAMED).len();
            files.push(format!("so may {more} more files"));
        }
        remains.extend(files);

        remains.extend(Box::pin(cold::doubts(&self.root, &head)).await?);
        let foreign =
            head.dataset.manifest().base_paths.values().filter(|base| !is_cold_base(base)).map(|base| &base.path);
        remains.extend(
            foreign
                .collect::<BTreeSet<_>>()
                .into_iter()
                .map(|base| format!("the table has had files in {base}, where lake deletes nothing")),
        );
        if !self.root.list(Some("_mem_wal")).await?.is_empty() {
            remains
                .push("the table's write-ahead log in _mem_wal may hold rows, and lake does not clean it".to_owned());
        }
        if !self.root.list(Some("tree")).await?.is_empty() {
            remains
                .push("the table's branches have rows of their own, which lake neither expires nor erases".to_owned());
        }
        for column in head.dataset.schema().fields.iter().filter(|field| has_dictionary(field)) {
            if Box::pin(has_spare_values(&head.dataset, &column.name)).await? {
                remains.push(format!(
                    "the dictionary of the column `{}` has values that no live row has; cast it to a plain type",
                    column.name
                ));
            }
        }
        Ok(remains)
    }
}

fn has_dictionary(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Dictionary(..)) || field.children.iter().any(has_dictionary)
}

/// Whether the column's dictionary has values that no live row uses. A rewrite copies a dictionary whole, whichever
/// rows it drops.
async fn has_spare_values(dataset: &Dataset, column: &str) -> lance::Result<bool> {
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
