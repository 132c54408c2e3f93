//! Compares the files that a table's versions name with the files that exist, in every base. It writes nothing.

mod expected_files;

use lake_engine::{Fault, Inspection, Orphan, Timestamp};

use self::expected_files::{BaseUri, ExpectedFiles, compare};
use crate::cold::prefix_records::all_prefixes;
use crate::failure::AttemptResult;
use crate::storage::debris::is_written_by_lance;
use crate::storage::debris::{is_foreign_index, is_hidden_from_listings};
use crate::storage::table_store::{History, TableStore};
use crate::table::LanceTable;
use crate::versions::files::{ORPHAN_MIN_AGE, entry_of};
use crate::versions::loaded::{LoadedVersion, checkout};
use crate::versions::refs::{Ref, refs};

/// How many missing or damaged files are reported by name. The rest are only counted.
const MAX_NAMED_FILES: usize = 20;
const DIRS_WITH_ROWS: [&str; 3] = ["data/", "_indices/", "_blobs/"];
const DIRS_WITHOUT_ROWS: [&str; 3] = ["_deletions/", "_transactions/", "_versions/.tmp"];

impl LanceTable {
    /// Files are listed twice: before the versions are read, to find orphans, and afterwards, to find missing files. A
    /// concurrent writer's work is therefore never reported as a fault.
    pub(crate) async fn try_inspect(&mut self) -> AttemptResult<Inspection> {
        let mut present = Vec::new();
        let (latest, ref_files) = (self.load_latest().await?, self.store.list_refs().await?);
        let prefixes = all_prefixes(&self.store, latest.dataset.manifest(), &ref_files).await?;
        for place in [None].into_iter().chain(prefixes.into_iter().map(Some)) {
            // A tier that is needed and cannot be listed is reported below.
            if let Ok((store, files)) = self.listing(&place).await {
                present.push((place, store, files));
            }
        }
        let history = self.list_versions().await?;
        let latest = self.load_latest_in(&history).await?;
        let (mut named, mut unread, mut inspection) = (ExpectedFiles::default(), Vec::new(), Inspection::default());
        for version in history.versions().iter().rev().chain(history.detached()) {
            let read = async {
                let dataset = checkout(&self.store, &latest.dataset, version).await?;
                AttemptResult::Ok(Box::pin(named.add(&dataset)).await?)
            };
            if let Err(failure) = read.await {
                unread.push((version.number, failure.into_error(&self.store.location)));
            }
        }
        let debris = self.store.list_debris().await?;
        let hidden = debris.iter().filter(|debris| is_hidden_from_listings(&debris.path));
        let place = self.store.location.place();
        inspection.orphans.extend(hidden.map(|debris| orphan(&place, &debris.path, debris.bytes, debris.modified)));

        for (place, store, files) in present.iter().filter(|_| unread.is_empty()) {
            let is_named = |path: &str| {
                named
                    .files
                    .get(place)
                    .is_some_and(|named| named.contains_key(path) || named.contains_key(&entry_of(path)))
            };
            for (path, file) in
                files.iter().map(|file| (store.relative(&file.location), file)).filter(|(path, _)| !is_named(path))
            {
                let is_collected =
                    DIRS_WITH_ROWS.iter().chain(&DIRS_WITHOUT_ROWS).any(|directory| path.starts_with(directory));
                if is_collected && !is_foreign_index(path) {
                    inspection.orphans.push(orphan(&store.location.place(), path, file.size, file.last_modified));
                }
            }
        }

        let mut bad = Vec::new();
        for (place, files) in &named.files {
            inspection.files += files.values().filter(|wanted| !wanted.optional).count() as u64;
            match self.listing(place).await {
                Ok((store, listed)) => bad.extend(compare(&store, &listed, files)),
                Err(failure) if place.is_none() => return Err(failure),
                Err(failure) => {
                    let what = format!(
                        "{} cannot be listed: {}",
                        place.as_deref().unwrap_or_default(),
                        failure.into_error(&self.store.location)
                    );
                    inspection.faults.push(Fault::new(what, "give lake access to it, or mount it"));
                }
            }
        }
        let (now, refs) =
            (self.list_versions().await?, refs(&self.store, &latest.dataset, &self.store.list_refs().await?).await?);
        bad.extend(
            unread.into_iter().map(|(number, error)| (format!("a version cannot be read: {error}"), vec![number])),
        );
        inspection.faults.extend(faults(bad, &latest, &now, &refs));
        for branch in latest.dataset.branches().list().await?.into_keys() {
            let advice = "put the file back from a backup, or delete the branch";
            let wrong = Box::pin(self.check_branch(&latest, &branch))
                .await
                .unwrap_or_else(|failure| vec![failure.into_error(&self.store.location).to_string()]);
            inspection.faults.extend(
                wrong
                    .iter()
                    .take(MAX_NAMED_FILES)
                    .map(|what| Fault::new(format!("on the branch `{branch}`, {what}"), advice)),
            );
        }
        if let Some(records) = &self.store.records {
            inspection.faults.extend(records.faults(&self.store).await?);
        }
        inspection.snapshots = history.versions().len() as u64;
        Ok(inspection)
    }

    /// Describes what is wrong with the files of a branch's newest version. The branch's older versions are not
    /// checked.
    async fn check_branch(&self, latest: &LoadedVersion, branch: &str) -> AttemptResult<Vec<String>> {
        let (mut named, mut wrong) = (ExpectedFiles::default(), Vec::new());
        named.add(&latest.dataset.checkout_version((Some(branch), None)).await?).await?;
        for (place, files) in &named.files {
            let (store, listed) = self
                .listing(&Some(place.clone().unwrap_or_else(|| format!("{}/tree/{branch}", self.store.uri))))
                .await?;
            wrong.extend(compare(&store, &listed, files).into_iter().map(|(what, _)| what));
        }
        Ok(wrong)
    }

    async fn listing(&self, place: &BaseUri) -> AttemptResult<(TableStore, Vec<object_store::ObjectMeta>)> {
        let store = match place {
            None => self.store.clone(),
            Some(uri) => {
                let location = self.store.engine.locate(uri).await;
                self.store.open_other(location.as_ref().map_or(uri, |location| location.as_str())).await?
            }
        };
        let files = store.list(None).await?;
        Ok((store, files))
    }
}

fn orphan(place: &str, path: &str, bytes: u64, modified: Timestamp) -> Orphan {
    let mut orphan = Orphan::default();
    // Somebody's copy of a data file, such as `x.lance.bak`, has rows too.
    orphan.may_hold_rows = DIRS_WITH_ROWS.iter().any(|directory| path.starts_with(directory))
        && (is_written_by_lance(path) || path.contains(".lance"));
    (orphan.path, orphan.bytes, orphan.due) = (format!("{place}/{path}"), bytes, modified + ORPHAN_MIN_AGE);
    orphan
}

/// Turns bad files into faults with advice. It ignores the versions that a cleanup has removed meanwhile.
fn faults(mut bad: Vec<(String, Vec<u64>)>, latest: &LoadedVersion, now: &History, refs: &[Ref]) -> Vec<Fault> {
    bad.iter_mut().for_each(|(_, versions)| versions.retain(|number| now.find(*number).is_some()));
    bad.retain(|(_, versions)| !versions.is_empty());
    bad.sort_by_key(|(_, versions)| std::cmp::Reverse(versions[0]));
    let fault = |(what, versions): &(String, Vec<u64>)| match refs
        .iter()
        .find(|found| versions.contains(&found.version))
    {
        _ if versions.contains(&latest.version.number) => Fault::new(
            format!("{what}, and the current version needs it"),
            "put the file back from a backup, or restore a version that does not need it; do not clean up until then",
        ),
        Some(found) => Fault::new(
            format!("{what}, and `{}` needs it", found.name),
            "put the file back from a backup, or delete that tag or branch",
        ),
        None => Fault::new(
            format!("{what}, and the old version {} needs it", versions[0]),
            "if a cleanup was interrupted, run that sweep or purge again; otherwise put the file back, or wait until \
             a cleanup removes the version",
        ),
    };
    let mut faults: Vec<_> = bad.iter().take(MAX_NAMED_FILES).map(fault).collect();
    if bad.len() > MAX_NAMED_FILES {
        faults.push(Fault::new(
            format!("{} more files are missing or damaged", bad.len() - MAX_NAMED_FILES),
            "fix the problems above, then run `lake verify` again",
        ));
    }
    for found in refs.iter().filter(|found| now.find(found.version).is_none() && found.version < now.newest().number) {
        let what = format!("`{}` points at version {}, which is gone", found.name, found.version);
        faults.push(Fault::new(what, "delete that tag or branch; for a hold, run `lake hold add` again"));
    }
    faults
}
