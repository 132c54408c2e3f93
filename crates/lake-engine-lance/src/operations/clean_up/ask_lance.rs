//! Asks Lance's cleanup which files can be deleted along with a set of versions. It decodes every manifest.
//! Nothing here deletes a file.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use lance::Dataset;
use lance::dataset::cleanup::{CleanupCandidateFile, CleanupFileKind, CleanupPolicy};
use object_store::path::Path;

use super::garbage::Garbage;
use super::unusable::UnusableVersions;
use crate::failure::AttemptResult;
use crate::parallel;
use crate::storage::debris::is_written_by_lance;
use crate::storage::table_store::{History, TableStore, version_of};
use crate::versions::files::entry_of;
use crate::versions::loaded::LoadedVersion;

/// Lance decodes all manifests on one core. So the versions to remove are split across cores, in shards of at least
/// this many.
const VERSIONS_PER_SHARD: usize = 128;
const MAX_SHARDS: usize = 8;

pub(super) async fn find(
    store: &TableStore,
    latest: &LoadedVersion,
    history: &History,
    removed: &HashSet<u64>,
) -> AttemptResult<Garbage> {
    let failure = match ask_lance(store, latest, history, removed, &UnusableVersions::default()).await {
        Err(failure) if !failure.is_missing() && !failure.is_transient() => failure,
        garbage => return garbage,
    };
    let unusable = UnusableVersions::find(store, history, removed).await?;
    if unusable.numbers.is_empty() { Err(failure) } else { ask_lance(store, latest, history, removed, &unusable).await }
}

async fn ask_lance(
    store: &TableStore,
    latest: &LoadedVersion,
    history: &History,
    removed: &HashSet<u64>,
    unusable: &UnusableVersions,
) -> AttemptResult<Garbage> {
    // Lance's cleanup does not look for detached versions. It keeps their files if it is told of them.
    let usable = history
        .versions()
        .iter()
        .chain(history.detached())
        .filter(|version| !unusable.numbers.contains(&version.number));
    let (to_remove, kept): (Vec<_>, Vec<_>) = usable.cloned().partition(|version| removed.contains(&version.number));
    // Each shard also reads all the versions that are kept, so that it never lists a file that they name.
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_SHARDS);
    let shards = (to_remove.len() / VERSIONS_PER_SHARD.max(kept.len())).clamp(1, cores);
    let mut jobs = Vec::new();
    for shard in 0..shards {
        let versions = to_remove.iter().skip(shard).step_by(shards).chain(&kept).cloned().collect();
        let dataset = match shard {
            0 => {
                latest.guard.allow_cleanup(versions);
                latest.dataset.clone()
            }
            _ => {
                let reloaded = Box::pin(LoadedVersion::load(store, history)).await?;
                reloaded.guard.allow_cleanup(versions);
                reloaded.dataset
            }
        };
        jobs.push(Box::pin(explain(dataset, removed.clone())));
    }

    let mut candidates = BTreeMap::new();
    for found in parallel::run(jobs, shards).await {
        for file in found? {
            let path = Path::parse(file.path).map_err(lance::Error::from)?;
            let relative = store.relative(&path);
            // Lance takes any `.blob` file beside a removed data file's blobs for one of them.
            let is_named = !file.unverified && !relative.ends_with(".blob");
            if (is_named || is_written_by_lance(relative)) && !unusable.needed.contains(&entry_of(relative)) {
                candidates.insert(path, (file.kind, file.size_bytes));
            }
        }
    }
    let manifests = unusable.removed.iter().map(|version| &version.file);
    candidates.extend(manifests.map(|file| (file.location.clone(), (CleanupFileKind::Manifest, file.size))));
    let mut garbage = Garbage::default();
    for (path, (kind, bytes)) in candidates {
        let list = if kind == CleanupFileKind::Manifest { &mut garbage.manifests } else { &mut garbage.files };
        list.push(path);
        garbage.bytes += bytes;
    }
    garbage.manifests.sort_by_cached_key(|path| path.filename().and_then(version_of));
    Ok(garbage)
}

async fn explain(dataset: Arc<Dataset>, removed: HashSet<u64>) -> lance::Result<Vec<CleanupCandidateFile>> {
    // `delete_unverified` stays off: a file that no version names may be about to be committed.
    let policy = CleanupPolicy { versions: Some(removed), error_if_tagged_old_versions: false, ..Default::default() };
    Ok(dataset.cleanup(policy).with_max_candidate_files(usize::MAX).explain().await?.candidate_files)
}
