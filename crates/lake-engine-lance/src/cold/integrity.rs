//! Checks that cold files exist. Lance checks this neither before a commit nor before a cleanup.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use lance_table::format::{DataFile, Manifest};
use object_store::ObjectStoreExt;

use super::blobs;
use super::layout::{ColdName, RESTORED};
use super::ownership::{PrefixListing, has_cold_base, is_cold_base, other_owner_locations, own_prefixes};
use crate::failure::{AttemptResult, Failure};
use crate::storage::table_store::TableStore;
use crate::versions::files::data_entry;
use crate::versions::loaded::LoadedVersion;

const CHECKS_AT_ONCE: usize = 16;

/// The cold data files of a version, grouped by the URI of their prefix.
pub(super) fn by_prefix(manifest: &Manifest) -> BTreeMap<&str, Vec<(&DataFile, ColdName)>> {
    let mut prefixes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in manifest.fragments.iter().flat_map(|fragment| &fragment.files) {
        let base = file.base_id.and_then(|id| manifest.base_paths.get(&id)).filter(|base| is_cold_base(base));
        if let Some((base, name)) = base.zip(ColdName::of(file)) {
            prefixes.entry(base.path.as_str()).or_default().push((file, name));
        }
    }
    prefixes
}

fn lost(prefix: &str, path: &str) -> lance::Error {
    lance::Error::corrupt_file_named(&format!("{prefix}/{path}"), "this cold file is missing or incomplete")
}

/// Checks that the cold files which a commit has `added` exist with their recorded sizes. It runs just before the
/// commit is sent.
pub(crate) async fn committed_files_exist(
    table: &TableStore,
    manifest: &Manifest,
    added: &[String],
) -> lance::Result<()> {
    let added: HashSet<_> = added.iter().collect();
    for (uri, mut files) in by_prefix(manifest) {
        files.retain(|(file, _)| data_entry(file).is_some_and(|entry| added.contains(&entry)));
        if files.is_empty() {
            continue;
        }
        let prefix = &table.open_other(uri).await.map_err(Failure::into_lance)?;
        let check = |path: String, size: Option<u64>| async move {
            let found = prefix.objects.head(&prefix.path_of(&path)?).await?.size;
            if size.is_none_or(|size| size == found) { Ok(()) } else { Err(lost(uri, &path)) }
        };
        let checks: Vec<_> = files
            .iter()
            .map(|(file, _)| check(format!("data/{}", file.path), file.file_size_bytes.get().map(u64::from)))
            .collect();
        stream::iter(checks).buffer_unordered(CHECKS_AT_ONCE).try_collect::<()>().await?;
    }
    Ok(())
}

/// Fails if a cold file of the newest version is missing or incomplete, and marks the tier if the table was restored
/// from a backup.
///
/// Both must happen before a cleanup, because old versions may hold the only good copy of a cold file's rows, and the
/// only evidence of the restore.
pub(crate) async fn before_cleanup(table: &TableStore, latest: &LoadedVersion) -> AttemptResult<()> {
    let manifest = latest.dataset.manifest();
    if !has_cold_base(manifest) {
        return Ok(());
    }
    let (files, own) = (by_prefix(manifest), own_prefixes(manifest));
    let blobs = blobs::of_version(&latest.dataset, &mut HashSet::new()).await?;
    for uri in manifest.base_paths.values().filter(|base| is_cold_base(base)).map(|base| base.path.as_str()) {
        let files = files.get(uri).map_or(&[][..], Vec::as_slice);
        let blobs: Vec<_> = blobs.iter().filter(|(base, _)| base.as_deref() == Some(uri)).collect();
        let listing = match PrefixListing::of(table, uri).await {
            Err(_) if files.is_empty() && blobs.is_empty() => continue,
            listing => listing?,
        };
        let (sizes, paths) = (listing.sizes(), listing.paths_and_files().map(|(path, _)| path).collect::<HashSet<_>>());
        let incomplete = files.iter().filter(|(_, name)| sizes.get(&name.file) != Some(&name.bytes));
        let absent = blobs.iter().map(|(_, path)| path).filter(|path| !paths.contains(path.as_str()));
        if let Some(path) = incomplete.map(|(file, _)| format!("data/{}", file.path)).chain(absent.cloned()).next() {
            return Err(lost(uri, &path).into());
        }
        if own.contains(uri)
            && other_owner_locations(table, latest, std::slice::from_ref(&listing)).await?.is_empty()
            && !listing.is_marked_restored()
            && listing.shows_a_restore(table, latest).await?
        {
            listing.prefix.put(RESTORED, Vec::new()).await?;
        }
    }
    Ok(())
}
