//! Works out which version each stored byte belongs to. It loads only the versions that are the last to name some rows.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use lake_engine::{Expiry, Facts, Part, Snapshot, Timestamp, wall_clock};
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};

use crate::columns::SCANS_AT_ONCE;
use crate::failure::{AttemptResult, Failure};
use crate::layout::cold::is_cold;
use crate::storage::table_store::{History, TableStore, Version};
use crate::time::field::{GivenRules, TimeField};
use crate::time::scan::scan;
use crate::versions::files::{FileListing, data_entry, named_by};
use crate::versions::lifetimes::FileLifetimes;
use crate::versions::loaded::checkout;
use crate::versions::manifest_file::ManifestFile;
use crate::versions::write_times::WriteTimes;

/// What makes a row due.
type Due<'a> = (&'a Expiry, Option<&'a GivenRules>, Option<&'a WriteTimes>);

/// Counts each file towards the version that will be the last to name it. Files that no version names are orphans.
pub(crate) async fn account(
    facts: &mut Facts,
    store: &TableStore,
    current: &Dataset,
    (history, lifetimes): (&History, &FileLifetimes),
    files: &FileListing,
    expiry: Option<Due<'_>>,
) -> AttemptResult<()> {
    let (versions, newest) = (history.versions(), history.newest().number);
    let outlasts_others = |(version, snapshot): (&Version, &Snapshot)| {
        (version.number == newest || !snapshot.pins.is_empty()).then_some(version.number)
    };
    let lasting: Vec<_> = versions.iter().zip(&facts.snapshots).filter_map(outlasts_others).collect();

    let mut seen = HashSet::new();
    for version in history.detached() {
        let detached = ManifestFile::read(store, version).await?.decode()?;
        seen.extend(named_by(&detached.manifest, &detached.indices));
    }
    let mut owned_by = HashMap::<u64, HashSet<String>>::new();
    for entry in files.entries() {
        let spans = lifetimes.of(entry);
        let owner =
            spans.iter().rev().find_map(|span| span.last_among(&lasting)).or(spans.last().map(|span| span.last));
        if let Some(owner) = owner.filter(|_| seen.insert(entry.clone())) {
            owned_by.entry(owner).or_default().insert(entry.clone());
        }
    }

    for (position, version) in versions.iter().enumerate() {
        let (snapshot, owned) = (&mut facts.snapshots[position], owned_by.remove(&version.number).unwrap_or_default());
        snapshot.bytes = version.file.size + owned.iter().map(|entry| files.bytes_of(entry)).sum::<u64>();
        let indices = owned.iter().filter(|entry| entry.starts_with("_indices/"));
        (snapshot.index_bytes, snapshot.manifest_bytes) =
            (indices.map(|entry| files.bytes_of(entry)).sum(), version.file.size);
        let successor = versions.get(position + 1).map(|next| lifetimes.committed_at(next.number));
        snapshot.superseded_at = snapshot.superseded_at.max(successor);

        let has_rows = owned.iter().any(|entry| entry.starts_with("data/") || entry.starts_with("cold/"));
        let Some(expiry) = expiry.filter(|_| has_rows) else { continue };
        snapshot.expired_bytes = match version.number == newest {
            true => expired_bytes(current, &facts.parts, &owned, files, expiry).await?,
            false => match checkout(store, current, version).await {
                // An old version that cannot be read is still removed in its turn, and `verify` reports it meanwhile.
                Err(failure) if failure.is_missing() || failure.is_damaged() || failure.is_too_new() => 0,
                dataset => expired_bytes(&dataset?, &[], &owned, files, expiry).await?,
            },
        };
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
    (expiry, rules, times): Due<'_>,
) -> AttemptResult<u64> {
    // An old version may predate the time column, or a column that a rule names.
    let Ok(field) = TimeField::find(dataset.manifest(), &expiry.column, rules, times) else {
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
                scanned => scanned?.1.count(0),
            }
        }
    };
    let mut stored = Part::default();
    (stored.rows, stored.bytes) = (fragment.physical_rows().await? as u64, bytes);
    Ok(stored.bytes_of(expired))
}
