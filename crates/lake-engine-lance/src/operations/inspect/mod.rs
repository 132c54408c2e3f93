//! Compares the files that a table's versions name with the files that exist, in every base. It writes nothing.

mod expected_files;

use lake_engine::{Fault, Inspection, Orphan};

use self::expected_files::{Named, Place, compare};
use crate::cold;
use crate::failure::{Attempt, Failure};
use crate::storage::table_store::{History, Root};
use crate::table::LanceTable;
use crate::versions::files::{LEFTOVER_WAIT, owner_of};
use crate::versions::loaded::Head;
use crate::versions::refs::{Ref, refs};

/// How many missing or damaged files are reported by name. The rest are only counted.
const NAMED: usize = 20;
const WITH_ROWS: [&str; 3] = ["data/", "_indices/", "_blobs/"];
const WITHOUT_ROWS: [&str; 3] = ["_deletions/", "_transactions/", "_versions/.tmp"];

impl LanceTable {
    /// Files are listed twice: before the versions are read, to find orphans, and afterwards, to find missing files. A
    /// concurrent writer's work is therefore never reported as a fault.
    pub(crate) async fn try_inspect(&mut self) -> Attempt<Inspection> {
        let mut present = Vec::new();
        let prefixes = cold::own_prefixes(self.head().await?.dataset.manifest())
            .into_iter()
            .map(str::to_owned)
            .collect::<Vec<_>>();
        for place in [None].into_iter().chain(prefixes.into_iter().map(Some)) {
            // A tier that is needed and cannot be listed is reported below.
            if let Ok((root, files)) = self.listing(&place).await {
                present.push((place, root, files));
            }
        }
        let history = self.list_versions().await?;
        let head = self.head_of(&history).await?;
        let (mut named, mut unread, mut inspection) = (Named::default(), Vec::new(), Inspection::default());
        for version in history.versions().iter().rev() {
            let read = async { Box::pin(named.add(&head.dataset.checkout_version(version.number).await?)).await };
            if let Err(error) = read.await {
                unread.push((version.number, Failure::from(error).into_error(&self.root.location)));
            }
        }

        for (place, root, files) in present.iter().filter(|_| unread.is_empty()) {
            let is_named = |path: &str| {
                named
                    .files
                    .get(place)
                    .is_some_and(|named| named.contains_key(path) || named.contains_key(&owner_of(path)))
            };
            for (path, file) in
                files.iter().map(|file| (root.relative(&file.location), file)).filter(|(path, _)| !is_named(path))
            {
                let mut orphan = Orphan::default();
                orphan.may_hold_rows = WITH_ROWS.iter().any(|directory| path.starts_with(directory));
                (orphan.path, orphan.bytes) = (format!("{}/{path}", root.location.place()), file.size);
                orphan.due = file.last_modified + LEFTOVER_WAIT;
                let is_collected =
                    orphan.may_hold_rows || WITHOUT_ROWS.iter().any(|directory| path.starts_with(directory));
                inspection.orphans.extend(is_collected.then_some(orphan));
            }
        }

        let mut bad = Vec::new();
        for (place, files) in &named.files {
            inspection.files += files.values().filter(|wanted| !wanted.optional).count() as u64;
            match self.listing(place).await {
                Ok((root, listed)) => bad.extend(compare(&root, &listed, files)),
                Err(failure) if place.is_none() => return Err(failure),
                Err(failure) => {
                    let what = format!(
                        "{} cannot be listed: {}",
                        place.as_deref().unwrap_or_default(),
                        failure.into_error(&self.root.location)
                    );
                    inspection.faults.push(Fault::new(what, "give lake access to it, or mount it"));
                }
            }
        }
        let (now, refs) = (self.list_versions().await?, refs(&head.dataset, &self.root.list_refs().await?).await?);
        bad.extend(
            unread.into_iter().map(|(number, error)| (format!("a version cannot be read: {error}"), vec![number])),
        );
        inspection.faults.extend(faults(bad, &head, &now, &refs));
        for branch in head.dataset.branches().list().await?.into_keys() {
            let mend = "put the file back from a backup, or delete the branch";
            let wrong = Box::pin(self.check_branch(&head, &branch))
                .await
                .unwrap_or_else(|failure| vec![failure.into_error(&self.root.location).to_string()]);
            inspection.faults.extend(
                wrong.iter().take(NAMED).map(|what| Fault::new(format!("on the branch `{branch}`, {what}"), mend)),
            );
        }
        if let Some(records) = &self.root.records {
            inspection.faults.extend(records.faults(&self.root).await?);
        }
        inspection.snapshots = history.versions().len() as u64;
        Ok(inspection)
    }

    /// Describes what is wrong with the files of a branch's newest version. The branch's older versions are not
    /// checked.
    async fn check_branch(&self, head: &Head, branch: &str) -> Attempt<Vec<String>> {
        let (mut named, mut wrong) = (Named::default(), Vec::new());
        named.add(&head.dataset.checkout_version((Some(branch), None)).await?).await?;
        for (place, files) in &named.files {
            let (root, listed) = self
                .listing(&Some(place.clone().unwrap_or_else(|| format!("{}/tree/{branch}", self.root.uri))))
                .await?;
            wrong.extend(compare(&root, &listed, files).into_iter().map(|(what, _)| what));
        }
        Ok(wrong)
    }

    async fn listing(&self, place: &Place) -> Attempt<(Root, Vec<object_store::ObjectMeta>)> {
        let root = match place {
            None => self.root.clone(),
            Some(uri) => {
                let location = lake_engine::TableEngine::locate(&self.root.engine, uri).await;
                self.root.elsewhere(location.as_ref().map_or(uri, |location| location.as_str())).await?
            }
        };
        let files = root.list(None).await?;
        Ok((root, files))
    }
}

/// Turns bad files into faults with advice. It ignores the versions that a cleanup has removed meanwhile.
fn faults(mut bad: Vec<(String, Vec<u64>)>, head: &Head, now: &History, refs: &[Ref]) -> Vec<Fault> {
    bad.iter_mut().for_each(|(_, versions)| versions.retain(|number| now.find(*number).is_some()));
    bad.retain(|(_, versions)| !versions.is_empty());
    bad.sort_by_key(|(_, versions)| std::cmp::Reverse(versions[0]));
    let fault = |(what, versions): &(String, Vec<u64>)| match refs
        .iter()
        .find(|found| versions.contains(&found.version))
    {
        _ if versions.contains(&head.version.number) => Fault::new(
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
    let mut faults: Vec<_> = bad.iter().take(NAMED).map(fault).collect();
    if bad.len() > NAMED {
        faults.push(Fault::new(
            format!("{} more files are missing or damaged", bad.len() - NAMED),
            "fix the problems above, then run `lake verify` again",
        ));
    }
    for found in refs.iter().filter(|found| now.find(found.version).is_none() && found.version < now.newest().number) {
        let what = format!("`{}` points at version {}, which is gone", found.name, found.version);
        faults.push(Fault::new(what, "delete that tag or branch; for a hold, run `lake hold add` again"));
    }
    faults
}
