//! Checks before a cleanup that the cold files exist, which Lance does not.

use std::collections::HashSet;

use super::blobs;
use super::ownership::{PrefixListing, other_owner_locations};
use crate::failure::AttemptResult;
use crate::layout::cold::{RESTORED, by_prefix, has_cold_base, is_cold_base, own_prefixes};
use crate::storage::table_store::TableStore;
use crate::versions::commit_guard::cold_files::lost;
use crate::versions::loaded::LoadedVersion;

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
