//! Chooses the versions to remove, and has Lance remove them.

use std::collections::HashSet;
use std::time::Duration;

use lake_engine::{Error, Fate, Timestamp, Work, wall_clock};
use lance::Dataset;
use lance::dataset::cleanup::CleanupPolicy;

use crate::durable;
use crate::facts::refs;
use crate::failure::Attempt;
use crate::files::named_by;
use crate::head::{Head, stored_indices};
use crate::root::History;
use crate::table::LanceTable;

/// Deleting a file mostly waits on the disk.
const DELETES_AT_ONCE: usize = 32;

impl LanceTable {
    pub(crate) async fn try_clean_up(&mut self, grace: Duration) -> Attempt<Work> {
        let now = wall_clock();
        let history = self.list_versions().await?;
        let head = self.head_of(&history).await?;
        let fates = self.fates(&head.dataset, &history, grace, now).await?;
        let versions = history.versions().iter().zip(&fates);
        let removed: HashSet<_> =
            versions.filter(|(_, fate)| **fate == Fate::Removed).map(|(version, _)| version.number).collect();

        let mut work = Work::default();
        work.versions_kept_by_grace = fates.iter().filter(|fate| matches!(fate, Fate::Grace(_))).count() as u64;
        let shape = self.memory.shape.as_ref();
        match removed.iter().min() {
            Some(oldest) => self.sync_changes_since(*oldest, &head).await?,
            // Lance's cleanup reads every manifest even when it has nothing to do.
            None if shape.is_some_and(|shape| shape.leftovers_due.is_none_or(|due| due > now)) => return Ok(work),
            None => {}
        }

        // `delete_unverified` stays off: a file that no version names may be about to be committed.
        let policy =
            CleanupPolicy { versions: Some(removed), error_if_tagged_old_versions: false, ..Default::default() };
        head.guard.permit_cleanup();
        let stats = Box::pin(head.dataset.cleanup(policy).with_delete_concurrency(DELETES_AT_ONCE)?.execute()).await?;
        if stats.failed_deletes > 0 {
            let source = format!("cleanup could not delete {} files", stats.failed_deletes).into();
            return Err(Error::Storage { location: self.root.location.to_string(), source }.into());
        }
        self.memory.cleaned_at = Some(now);
        self.memory.forget_fingerprint();
        work.versions_removed = stats.old_versions;
        work.bytes_freed = stats.bytes_removed;
        Ok(work)
    }

    /// A file's time can be set back, by an archive or a copy. So the last version to go must also have been superseded
    /// long enough ago by the time that its successor's writer recorded.
    async fn fates(&self, dataset: &Dataset, history: &History, grace: Duration, now: Timestamp) -> Attempt<Vec<Fate>> {
        let mut snapshots = self.snapshots(history, &refs(dataset).await?);
        let mut checked = None;
        loop {
            let fates = Fate::of(&snapshots, grace, now);
            let last = fates.iter().rposition(|fate| *fate == Fate::Removed);
            let Some(last) = last.filter(|_| last != checked && !grace.is_zero()) else {
                return Ok(fates);
            };
            let successor = dataset.checkout_version(history.versions()[last + 1].number).await?;
            let superseded_at = &mut snapshots[last].superseded_at;
            *superseded_at = (*superseded_at).max(Some(successor.manifest().timestamp()));
            checked = Some(last);
        }
    }

    /// Other writers do not sync. What replaced the files about to be deleted must reach the disk before they leave it.
    async fn sync_changes_since(&self, oldest: u64, head: &Head) -> Attempt<()> {
        let oldest = head.dataset.checkout_version(oldest).await?;
        let old = named_by(oldest.manifest(), &stored_indices(&oldest).await?);
        let mut new = named_by(head.dataset.manifest(), &stored_indices(&head.dataset).await?);
        new.insert(self.root.relative(&head.version.file.location).to_owned());
        durable::sync(&self.root, new.into_iter().filter(|owner| !old.contains(owner)).collect()).await?;
        Ok(())
    }
}
