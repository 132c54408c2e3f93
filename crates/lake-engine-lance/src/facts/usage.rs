//! Works out which version each stored byte belongs to. This reads every version.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::{Expiry, Facts, Part, Timestamp, wall_clock};
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};

use crate::cold::is_cold;
use crate::failure::{AttemptResult, Failure};
use crate::storage::table_store::{History, TableStore};
use crate::time::column::TimeField;
use crate::time::scan::{SCANS_AT_ONCE, scan};
use crate::versions::files::{FileListing, data_entry, named_by};
use crate::versions::loaded::{checkout, stored_indices};
use crate::versions::manifest_file::ManifestFile;

/// Counts each file towards the version that will be the last to name it. Files that no version names are orphans.
pub(crate) async fn account(
    facts: &mut Facts,
    store: &TableStore,
    current: &Dataset,
    history: &History,
    files: &FileListing,
    expiry: Option<&Expiry>,
) -> AttemptResult<()> {
    let versions = history.versions();
    let mut last_to_go_first: Vec<_> = (0..versions.len()).rev().collect();
    last_to_go_first[1..].sort_by_key(|&position| facts.snapshots[position].pins.is_empty());

    let mut seen = HashSet::new();
    for version in history.detached() {
        let detached = ManifestFile::read(store, version).await?.decode()?;
        seen.extend(named_by(&detached.manifest, &detached.indices));
    }
    for position in last_to_go_first {
        let version = &versions[position];
        let dataset = match checkout(store, current, version).await {
            Err(failure) if failure.is_missing() => continue,
            // An old version that cannot be read is still removed in its turn, and `verify` reports it meanwhile.
            Err(failure) if failure.is_damaged() || failure.is_too_new() => continue,
            dataset => dataset?,
        };
        let mut owned = named_by(dataset.manifest(), &stored_indices(&dataset).await?);
        owned.retain(|entry| !seen.contains(entry));
        owned.insert(store.relative(&version.file.location).to_owned());

        if let Some(expiry) = expiry {
            let parts = if position + 1 == versions.len() { &facts.parts[..] } else { &[] };
            facts.snapshots[position].expired_bytes = expired_bytes(&dataset, parts, &owned, files, expiry).await?;
        }
        facts.snapshots[position].bytes = owned.iter().map(|entry| files.bytes_of(entry)).sum();
        if let Some(previous) = position.checked_sub(1) {
            let superseded_at = &mut facts.snapshots[previous].superseded_at;
            *superseded_at = (*superseded_at).max(Some(dataset.manifest().timestamp()));
        }
        seen.extend(owned);
    }

    // Orphans are not counted in a table with managed blobs, because only rows name those files, and manifests do not.
    if !current.manifest().has_managed_blobs() {
        let now = wall_clock();
        facts.leftovers_due = files.unnamed(&seen).map(|(_, due)| due).min();
        facts.leftover_bytes = files.unnamed(&seen).map(|(bytes, _)| bytes).sum();
        facts.leftover_bytes_due = files.unnamed(&seen).filter(|(_, due)| *due <= now).map(|(bytes, _)| bytes).sum();
    }
    Ok(())
}

/// How many bytes of the `owned` data files belong to rows before the cutoff. Fragments that `parts` describes need not
/// be read again.
async fn expired_bytes(
    dataset: &Dataset,
    parts: &[Part],
    owned: &HashSet<String>,
    files: &FileListing,
    expiry: &Expiry,
) -> AttemptResult<u64> {
    // An old version may predate the time column.
    let Ok(field) = TimeField::find(dataset.manifest(), &expiry.column) else {
        return Ok(0);
    };
    let mut shares = Vec::new();
    for (position, fragment) in dataset.get_fragments().into_iter().enumerate() {
        let entries = fragment.metadata().referenced_lance_files().filter_map(data_entry);
        let bytes: u64 = entries.filter(|entry| owned.contains(entry)).map(|entry| files.bytes_of(&entry)).sum();
        if bytes > 0 {
            shares.push(expired_share(fragment, bytes, parts.get(position), &field, expiry.cutoff));
        }
    }
    stream::iter(shares).buffer_unordered(SCANS_AT_ONCE).try_fold(0, |sum, bytes| async move { Ok(sum + bytes) }).await
}

async fn expired_share(
    fragment: FileFragment,
    bytes: u64,
    known: Option<&Part>,
    field: &TimeField,
    cutoff: Timestamp,
) -> AttemptResult<u64> {
    let expired = match known.filter(|part| part.deleted_rows == 0) {
        Some(part) => part.due_rows,
        None => {
            let all_rows = FragReadConfig::default().with_ignore_deletions(true);
            match scan(&fragment, field, cutoff, all_rows).await.map_err(Failure::from) {
                // A cleanup that was killed leaves old versions without some of their files.
                Err(failure) if failure.is_missing() => 0,
                // The facts already warn that the tier cannot be read.
                Err(_) if fragment.metadata().files.iter().any(is_cold) => 0,
                scanned => scanned?.1.len(),
            }
        }
    };
    let mut stored = Part::default();
    (stored.rows, stored.bytes) = (fragment.physical_rows().await? as u64, bytes);
    Ok(stored.bytes_of(expired))
}
