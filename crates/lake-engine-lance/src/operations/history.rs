//! Reads from a table's versions whether rows were removed or restored, and whether a scrub still stands.

use lake_engine::Changes;

use super::remains::kept_by_rewrites;
use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::versions::commit_log::{Commit, CommitKind};
use crate::versions::loaded::{checkout, stored_indices};
use crate::versions::scrub_mark::ScrubMark;

fn is_removal(commit: &Commit) -> bool {
    let is_expiry = commit.kind == CommitKind::Deletes && commit.cutoff.is_some();
    commit.kind != CommitKind::KeepsRows && !is_expiry
}

/// The commits after version `number`, if the log has them all.
fn after(log: &[Commit], number: u64) -> Option<&[Commit]> {
    log.get(usize::try_from((number + 1).checked_sub(log.first()?.version.number)?).ok()?..)
}

impl LanceTable {
    pub(crate) async fn try_changes_since(&mut self, serial: u64) -> AttemptResult<Changes> {
        let history = self.list_versions().await?;
        let latest = self.load_latest_in(&history).await?;
        let log = self.commit_log.read(&latest, &history, serial).await?;
        let Some(later) = after(&log, serial) else { return Ok(Changes::UNKNOWN) };

        let mut changes = Changes::default();
        changes.removed_at =
            later.iter().find(|commit| is_removal(commit)).map(|commit| commit.version.file.last_modified);
        let mark = ScrubMark::of(latest.dataset.manifest());
        if mark.below == serial && !mark.whole {
            changes.removed_at = Changes::UNKNOWN.removed_at;
        }
        if let Some(target) = later.iter().filter_map(|commit| commit.restored_version).min() {
            let log = self.commit_log.read(&latest, &history, target).await?;
            let reversed = |commits: &[Commit]| {
                commits.iter().take_while(|commit| commit.version.number <= serial).any(is_removal)
            };
            (changes.was_restored, changes.has_restored_rows) = (true, after(&log, target).is_none_or(reversed));
        }
        Ok(changes)
    }

    pub(crate) async fn try_scrub_has_lasted(&mut self, serial: u64) -> AttemptResult<bool> {
        let history = self.list_versions().await?;
        let latest = self.load_latest_in(&history).await?;
        let since = history.versions().iter().filter(|version| version.number >= serial);
        for (position, version) in since.enumerate() {
            let dataset = checkout(&self.store, &latest.dataset, version).await?;
            let mark = ScrubMark::of(dataset.manifest());
            if mark.below < serial || mark.stale_index(&stored_indices(&dataset).await?).is_some() {
                return Ok(false);
            }
            // The application may have removed, in a later version, what the scrub could not.
            if position == 0 && *version != latest.version && !kept_by_rewrites(&self.store, &dataset).await?.is_empty()
            {
                return Ok(false);
            }
        }
        Ok(latest.version.number >= serial)
    }
}
