//! Records a table's cold prefixes outside its manifest, in files named `_refs/lake/cold-PLACE-PREFIX`.
//!
//! Lance's `restore()` to a version from before a move takes the prefix out of the manifest. Without a record, lake would
//! neither delete the files there nor know that they still hold rows.
//!
//! A record contains the prefix's URI. Its name has the hashes of the table's location and of that URI, so a copy of the
//! table ignores it.

use std::collections::BTreeSet;

use lance_table::format::Manifest;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::failure::AttemptResult;
use crate::layout::cold::short_hash;
use crate::layout::cold::{former_location, own_prefixes};
use crate::storage::table_store::TableStore;

/// The start of this table's records. It is a stored format.
fn start(table: &TableStore) -> String {
    format!("_refs/lake/cold-{}-", short_hash(&table.location.place()))
}

fn name(table: &TableStore, prefix: &str) -> String {
    start(table) + &short_hash(prefix)
}

fn records<'a>(table: &'a TableStore, ref_files: &'a [ObjectMeta]) -> Vec<(&'a str, &'a ObjectMeta)> {
    let (start, files) = (start(table), ref_files.iter().map(|file| (table.relative(&file.location), file)));
    files.filter(|(path, _)| path.starts_with(&start)).collect()
}

pub(crate) fn has_any(table: &TableStore, ref_files: &[ObjectMeta]) -> bool {
    !records(table, ref_files).is_empty()
}

/// The prefixes that the table has in this version, and those that it has had.
pub(crate) async fn all_prefixes(
    table: &TableStore,
    manifest: &Manifest,
    ref_files: &[ObjectMeta],
) -> AttemptResult<BTreeSet<String>> {
    let mut prefixes: BTreeSet<_> = own_prefixes(manifest).into_iter().map(str::to_owned).collect();
    for (path, file) in records(table, ref_files) {
        if prefixes.iter().all(|known| name(table, known) != path) {
            let bytes = table.objects.get(&file.location).await?.bytes().await?;
            prefixes.extend(String::from_utf8(bytes.into()).ok().filter(|prefix| name(table, prefix) == path));
        }
    }
    Ok(prefixes)
}

/// Records each prefix of this version that has no record yet.
pub(crate) async fn add_missing(
    table: &TableStore,
    manifest: &Manifest,
    ref_files: &[ObjectMeta],
) -> lance::Result<()> {
    let (known, mut missing) = (records(table, ref_files), own_prefixes(manifest));
    let is_owner = former_location(manifest, &table.location).is_none();
    missing.retain(|prefix| is_owner && known.iter().all(|(path, _)| *path != name(table, prefix)));
    for prefix in &missing {
        table.check_gate().await?;
        table.put(&name(table, prefix), prefix.as_bytes().to_vec()).await?;
    }
    Ok(())
}

/// For a table that gives up the prefixes of this version to another owner.
pub(crate) async fn remove(table: &TableStore, manifest: &Manifest, ref_files: &[ObjectMeta]) -> AttemptResult<()> {
    let given_up: Vec<_> = own_prefixes(manifest).into_iter().map(|prefix| name(table, prefix)).collect();
    let found = records(table, ref_files).into_iter().filter(|(path, _)| given_up.iter().any(|name| name == path));
    Ok(table.delete_all(found.map(|(_, file)| file.location.clone()).collect()).await?)
}
