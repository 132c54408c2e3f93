//! Keeps the version of a table from which a shallow clone was made, for as long as the clone reads its files.
//! A copy of a table that has cold files reads those too, and counts as a clone here.
//!
//! A source knows nothing of its clones. So lake records each clone that it meets in the source, as a file
//! `_refs/lake/clone-VERSION-HASH` that holds the clone's location. A tag would protect the version from other programs
//! too, but by default their own cleanup fails on an old tagged version.

use std::collections::{BTreeSet, HashSet};

use lake_engine::{Error, Location};
use lance_table::format::Manifest;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::manifest_file::{Decoded, ManifestFile};
use crate::failure::{AttemptResult, Failure};
use crate::layout::cold::short_hash;
use crate::layout::cold::{former_location, is_cold, is_cold_base, own_prefixes};
use crate::storage::table_store::{History, TableStore};

/// The start of a clone's file. It is a stored format.
const RECORD: &str = "_refs/lake/clone-";

/// The URIs of the other tables that this one was cloned from. A manifest names them for good, needed or not.
pub(crate) fn sources(manifest: &Manifest) -> BTreeSet<String> {
    let tables = manifest.base_paths.values().filter(|base| base.is_dataset_root && !is_cold_base(base));
    tables.map(|base| base.path.clone()).collect()
}

/// The table whose cold files a copy of it reads. If this one was renamed, nothing is there.
fn original_of<'a>(manifest: &'a Manifest, location: &Location) -> Option<&'a str> {
    let has_cold_files = || manifest.fragments.iter().flat_map(|fragment| &fragment.files).any(is_cold);
    former_location(manifest, location).filter(|_| sources(manifest).is_empty() && has_cold_files())
}

/// The other tables whose files this one may read: those that it was cloned from, or the one that it is a copy of.
pub(crate) fn lenders(manifest: &Manifest, location: &Location) -> BTreeSet<String> {
    sources(manifest).into_iter().chain(original_of(manifest, location).map(str::to_owned)).collect()
}

/// Whether a file in this base belongs to another table. A clone inherits its source's cold id, so the source's cold
/// prefixes look like its own.
pub(crate) fn is_borrowed(manifest: &Manifest, location: &Location, base: Option<u32>) -> bool {
    let is_own = |path: &str| former_location(manifest, location).is_none() && own_prefixes(manifest).contains(path);
    base.and_then(|id| manifest.base_paths.get(&id)).is_some_and(|base| !is_own(&base.path))
}

/// The names of a version's data, deletion and index files, of those whose base `is_wanted`.
fn file_names(version: &Decoded, is_wanted: impl Fn(Option<u32>) -> bool) -> HashSet<String> {
    let fragments = || version.manifest.fragments.iter();
    let data = fragments().flat_map(|fragment| &fragment.files).map(|file| (file.base_id, file.path.clone()));
    let deletions =
        fragments().flat_map(|fragment| &fragment.deletion_file).map(|file| (file.base_id, file.id.to_string()));
    let indices = version.indices.iter().map(|index| (index.base_id, index.uuid.to_string()));
    data.chain(deletions).chain(indices).filter(|(base, _)| is_wanted(*base)).map(|(_, name)| name).collect()
}

/// What a clone reads from other tables.
struct Borrowed {
    files: HashSet<String>,
    /// The clone's oldest version, since no later one reads more. For a copy, its newest.
    since: u64,
    is_by_a_copy: bool,
}

impl Borrowed {
    async fn by(clone: &TableStore) -> AttemptResult<Self> {
        let history = clone.history().await?;
        let mut version = ManifestFile::read(clone, &history.versions()[0]).await?.decode()?;
        // A copy has its original's versions, from before the move too.
        let is_by_a_copy = sources(&version.manifest).is_empty();
        if is_by_a_copy {
            version = ManifestFile::read(clone, history.newest()).await?.decode()?;
        }
        let files = file_names(&version, |base| is_borrowed(&version.manifest, &clone.location, base));
        Ok(Self { files, since: version.manifest.version, is_by_a_copy })
    }
}

/// The version of `source` that names the most of the borrowed files. `None` if no version names any.
async fn version_to_keep(source: &TableStore, history: &History, borrowed: &Borrowed) -> AttemptResult<Option<u64>> {
    let Borrowed { files: borrowed, since, .. } = borrowed;
    // A clone continues its source's numbering. If the cloned version is gone, the next has most of what is left.
    let end = history.versions().partition_point(|version| version.number <= *since);
    let (mut best, mut most) = (None, 0);
    for version in history.versions()[..end].iter().rev().chain(history.versions().get(end)) {
        if most == borrowed.len() {
            break;
        }
        let named = file_names(&ManifestFile::read(source, version).await?.decode()?, |_| true);
        let shared = borrowed.intersection(&named).count();
        if shared > most {
            (best, most) = (Some(version.number), shared);
        }
    }
    Ok(best)
}

async fn record(source: &TableStore, version: u64, clone: &Location) -> lance::Result<()> {
    source.put(&format!("{RECORD}{version}-{}", short_hash(&clone.place())), clone.to_string().into()).await
}

/// Records `clone` in the table at `source`, unless it is recorded there already.
pub(crate) async fn protect(clone: &TableStore, source: &str) -> AttemptResult<()> {
    let borrowed = Borrowed::by(clone).await?;
    if borrowed.files.is_empty() {
        return Ok(());
    }
    let source = match clone.engine.locate(source).await {
        Err(Error::NotFound { .. }) if borrowed.is_by_a_copy => return Ok(()),
        source => clone.open_other(source?.as_str()).await?,
    };
    let hash = short_hash(&clone.location.place());
    let is_its_record = |file: &ObjectMeta| version_in(file).is_some() && file.location.as_ref().ends_with(&hash);
    if source.list_refs().await?.iter().any(is_its_record) {
        return Ok(());
    }
    let history = match source.history().await {
        // A table can also keep files in a base that has no versions, and so no cleanup.
        Err(Failure::Final(Error::NotATable { .. })) => return Ok(()),
        Err(Failure::Final(Error::NotFound { .. })) if borrowed.is_by_a_copy => return Ok(()),
        history => history?,
    };
    if let Some(version) = version_to_keep(&source, &history, &borrowed).await? {
        record(&source, version, &clone.location).await?;
    }
    Ok(())
}

/// The version that `file` keeps, if it is a clone's record.
fn version_in(file: &ObjectMeta) -> Option<u64> {
    file.location.as_ref().rsplit_once(RECORD)?.1.split_once('-')?.0.parse().ok()
}

/// Each record among `ref_files`, with the version that it keeps and the location of its clone.
pub(crate) async fn recorded<'a>(
    store: &TableStore,
    ref_files: &'a [ObjectMeta],
) -> lance::Result<Vec<(&'a ObjectMeta, u64, Location)>> {
    let mut clones = Vec::new();
    for (file, version) in ref_files.iter().filter_map(|file| Some((file, version_in(file)?))) {
        let location = store.objects.get(&file.location).await?.bytes().await?;
        clones.push((file, version, Location::new(String::from_utf8_lossy(&location))));
    }
    Ok(clones)
}

async fn version_needed(source: &TableStore, history: &History, clone: &Location) -> AttemptResult<Option<u64>> {
    let clone = source.open_other(clone.as_str()).await?;
    match async { version_to_keep(source, history, &Borrowed::by(&clone).await?).await }.await {
        Err(Failure::Final(Error::NotFound { .. })) if !may_be_unmounted(&clone) => Ok(None),
        needed => needed,
    }
}

/// A recorded clone that still reads the table's files, or that cannot be read.
pub(crate) async fn first_reader(source: &TableStore, ref_files: &[ObjectMeta]) -> AttemptResult<Option<Location>> {
    for (.., clone) in recorded(source, ref_files).await? {
        if !matches!(version_needed(source, &source.history().await?, &clone).await, Ok(None)) {
            return Ok(Some(clone));
        }
    }
    Ok(None)
}

/// Checks each record against its clone, which may have been dropped, rewritten or cloned again from another version.
/// Returns whether it changed any. The record of a clone that cannot be read stays as it is.
pub(crate) async fn update_records(
    source: &TableStore,
    history: &History,
    ref_files: &[ObjectMeta],
) -> AttemptResult<bool> {
    let mut has_changed = false;
    for (file, kept, location) in recorded(source, ref_files).await? {
        let Ok(needed) = version_needed(source, history, &location).await else { continue };
        if needed != Some(kept) {
            source.check_gate().await?;
            if let Some(version) = needed {
                record(source, version, &location).await?;
            }
            source.delete_all(vec![file.location.clone()]).await?;
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// A disk that is not mounted leaves a missing table's parent directory empty, or missing too.
fn may_be_unmounted(table: &TableStore) -> bool {
    let parent = table.directory.as_ref().and_then(|directory| directory.parent());
    parent.is_some_and(|parent| !parent.read_dir().is_ok_and(|mut entries| entries.next().is_some()))
}
