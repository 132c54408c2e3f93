//! Finds the damage that no file's size or end shows, by reading the rows and searching the indices of the newest state.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use futures::TryStreamExt;
use lance::Dataset;
use lance::deps::datafusion::prelude::{Expr, lit};
use lance::deps::datafusion::scalar::ScalarValue;
use lance::index::DatasetIndexExt;
use lance_core::datatypes::BlobHandling;
use lance_datafusion::logical_expr::field_path_to_expr;
use lance_index::is_system_index;
use lance_table::format::{Fragment, IndexMetadata};

use super::Survey;
use super::damage::Damage;
use super::inventory::{Kind, key_of};
use crate::failure::{AttemptResult, Failure};
use crate::notices::Warning;
use crate::versions::index_coverage::{column_of, needs_files};
use crate::versions::index_health::why_unusable;
use crate::versions::loaded::dataset_builder;
use crate::versions::state::{live_rows, try_reading, view};

/// Small enough for rows of a few megabytes.
const BATCH_ROWS: usize = 256;
/// How many of a column's values are looked up with and without its index.
const SAMPLES: usize = 8;

/// Reads these top-level columns of a fragment's live rows, or with none all of them.
pub(in crate::operations) async fn read_all(
    dataset: &Dataset,
    fragment: &Fragment,
    columns: &[String],
) -> lance::Result<()> {
    let mut scan = dataset.scan();
    scan.with_fragments(vec![fragment.clone()]).batch_size(BATCH_ROWS).blob_handling(BlobHandling::AllBinary);
    if !columns.is_empty() {
        scan.project(columns)?;
    }
    let batches = Box::pin(scan.try_into_stream()).await?;
    let rows = batches.try_fold(0, |rows, batch| std::future::ready(Ok(rows + batch.num_rows()))).await?;
    match fragment.num_rows().filter(|expected| *expected != rows) {
        Some(expected) => Err(lance::Error::invalid_input(format!("it has {rows} rows, not {expected}"))),
        None => Ok(()),
    }
}

async fn count(dataset: &Dataset, filter: Expr, uses_index: bool) -> lance::Result<u64> {
    let mut scan = dataset.scan();
    scan.project::<&str>(&[])?.with_row_id().use_scalar_index(uses_index).filter_expr(filter);
    Box::pin(scan.count_rows()).await
}

/// Loads all of an index, and fails if it answers otherwise than a scan.
async fn compare(dataset: &Dataset, segment: &IndexMetadata) -> lance::Result<()> {
    Box::pin(dataset.prewarm_index(&segment.name)).await?;
    let (name, kind) =
        (column_of(dataset, segment)?, segment.index_details.as_ref().map_or("", |details| &details.type_url));
    let (column, is_vector) = (field_path_to_expr(&name)?, kind.ends_with("VectorIndexDetails"));
    if !is_vector && !["BTree", "Bitmap", "ZoneMap", "BloomFilter"].iter().any(|word| kind.contains(word)) {
        return Ok(());
    }
    let mut scan = dataset.scan();
    scan.project(&[&name])?
        .use_scalar_index(false)
        .filter_expr(column.clone().is_not_null())
        .limit(Some(1024), None)?;
    let batch = Box::pin(scan.try_into_batch()).await?;
    let (values, mut filters) = (batch.column(0), Vec::new());
    for row in (0..values.len()).step_by(values.len().div_ceil(SAMPLES).max(1)) {
        if let Some(vectors) = values.as_fixed_size_list_opt().filter(|_| is_vector) {
            let mut search = dataset.scan();
            search.project::<&str>(&[])?.nearest(&name, &vectors.value(row), 1)?.minimum_nprobes(usize::from(u16::MAX));
            Box::pin(search.try_into_batch()).await?;
        } else if !values.data_type().is_nested() {
            let value = lit(ScalarValue::try_from_array(values, row)?);
            filters.extend(
                (row == 0)
                    .then(|| [column.clone().lt(value.clone()), column.clone().gt(value.clone())])
                    .into_iter()
                    .flatten(),
            );
            filters.push(column.clone().eq(value));
        }
    }
    for filter in filters {
        let (found, rows) = (count(dataset, filter.clone(), true).await?, count(dataset, filter, false).await?);
        if found != rows {
            return Err(lance::Error::invalid_input(format!("a search with it finds {found} rows, and a scan {rows}")));
        }
    }
    Ok(())
}

impl Survey {
    /// Without `all`, it reads only the fragments that are in doubt.
    async fn read_rows(&self, damage: &mut Damage, all: bool) -> AttemptResult<()> {
        let Some(head) = self.head.as_ref().filter(|_| damage.unreachable.is_empty()) else { return Ok(()) };
        let (manifest, inventory) = (&head.manifest, &self.inventory);
        let damaged = damage.files.keys().map(|(place, path)| &inventory.files[place][path]);
        let known: HashSet<_> = damaged.flat_map(|file| file.fragments.iter().copied()).collect();
        let is_wanted = |position: &usize| {
            let stored = &inventory.fragments[*position];
            let is_in_doubt =
                stored.unlisted_blobs.is_some() || self.is_head_pieced && stored.versions.first() == manifest.version;
            (all || is_in_doubt)
                && !known.contains(position)
                && stored.versions.runs().any(|run| run.contains(&manifest.version))
        };
        let fragments: Vec<_> = (0..inventory.fragments.len())
            .filter(is_wanted)
            .map(|at| inventory.fragments[at].fragment.clone())
            .collect();
        if fragments.is_empty() {
            return Ok(());
        }
        let dataset = view(&self.store, manifest, &fragments).await?;
        for fragment in fragments.iter().filter(|fragment| live_rows(fragment) > 0) {
            if let Err(why) = try_reading(read_all(&dataset, fragment, &[])).await? {
                for file in self.unreadable_files(&dataset, fragment).await? {
                    let key = key_of(manifest, &fragment.files[file]);
                    let uri = key.0.clone().unwrap_or_else(|| self.store.location.place());
                    damage.files.insert(key.clone(), format!("{uri}/{} cannot be read ({why})", key.1));
                }
            }
        }
        Ok(())
    }

    /// The positions of the files that keep a fragment from being read. If that cannot be told, it is the first.
    async fn unreadable_files(&self, dataset: &Arc<Dataset>, fragment: &Fragment) -> AttemptResult<Vec<usize>> {
        let mut found = Vec::new();
        for (position, file) in fragment.files.iter().enumerate().filter(|_| fragment.files.len() > 1) {
            let stored = dataset.schema().project_by_ids(&file.fields, true);
            let names: Vec<_> =
                stored.fields.iter().map(|field| format!("`{}`", field.name.replace('`', "``"))).collect();
            if !names.is_empty() && try_reading(read_all(dataset, fragment, &names)).await?.is_err() {
                found.push(position);
            }
        }
        Ok(if found.is_empty() { vec![0] } else { found })
    }

    /// A search needs a whole version, so this waits until all other damage to the newest is mended.
    async fn search_indices(&self, damage: &mut Damage) -> AttemptResult<()> {
        let Some(head) = self
            .head
            .as_ref()
            .filter(|head| !self.is_head_pieced && !self.rebuilt.contains_key(&head.manifest.version))
        else {
            return Ok(());
        };
        let (number, inventory) = (head.manifest.version, &self.inventory);
        let is_needed = |(place, path): &(_, String)| {
            let file = &inventory.files[place][path];
            file.kind != Kind::Transaction && inventory.versions_of(file).any(|run| run.contains(&number))
        };
        if head.indices.is_empty() || !damage.unreachable.is_empty() || damage.files.keys().any(is_needed) {
            return Ok(());
        }
        let (dataset, mut seen) = (dataset_builder(&self.store).with_version(number).load().await?, HashSet::new());
        let readable = dataset.load_indices().await?;
        for segment in readable
            .iter()
            .filter(|it| !is_system_index(it) && needs_files(it) && it.base_id.is_none() && seen.insert(&it.name))
            .collect::<Vec<_>>()
        {
            let check = async {
                match why_unusable(&self.store, &dataset, segment).await.map_err(Failure::into_lance)? {
                    // It may be whole, and only need a tokenizer that lake lacks.
                    Some(Warning::UnknownTokenizer { .. }) => Ok(()),
                    _ => compare(&dataset, segment).await,
                }
            };
            if let Err(why) = try_reading(check).await? {
                let what = format!("the index `{}` of {} is wrong ({why})", segment.name, self.store.location.place());
                damage.files.insert((None, format!("_indices/{}", segment.uuid)), what);
            }
        }
        Ok(())
    }

    /// All the damage that the depth finds.
    pub(in crate::operations) async fn damage(&self, is_deep: bool) -> AttemptResult<Damage> {
        let mut damage = Damage::of(&self.store, &self.inventory, &self.listings).await?;
        Box::pin(self.read_rows(&mut damage, is_deep)).await?;
        if is_deep {
            Box::pin(self.search_indices(&mut damage)).await?;
        }
        if !damage.files.is_empty() {
            // A cleanup may have removed some versions meanwhile.
            let (now, inventory) = (self.store.history().await?, &self.inventory);
            let is_left = |number| now.find(number).is_some() || self.history.find(number).is_none();
            damage
                .files
                .retain(|(place, path), _| inventory.versions_of(&inventory.files[place][path]).flatten().any(is_left));
        }
        Ok(damage)
    }
}
