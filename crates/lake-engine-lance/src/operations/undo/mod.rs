//! Puts back the rows that a run expired.
//!
//! The table itself is the only record of an expiry. An expiry is a delete that carries lake's run id, and its rows are
//! those that the previous version has and it lacks. The rows are copied, because a cleanup could be deleting their old
//! files. One append then commits the copies, with a run id that says which expiry it undoes.

mod columns;
mod rows;

use std::sync::Arc;

use lake_engine::{Expired, Provenance};
use lance::dataset::transaction::Operation;
use lance_table::format::Fragment;

use self::columns::Lineage;
use self::rows::Removed;
use crate::failure::{Attempt, Failure, stale};
use crate::table::LanceTable;
use crate::versions::commit_log::{Commit, Kind};
use crate::versions::loaded::Head;

/// The start of an undo's run id, followed by the id of the run that it undoes. It is a stored format.
const UNDO: &str = "undo-";
/// The append must directly follow the version that it was checked against, which can take many attempts on a busy
/// table.
const COMMIT_ATTEMPTS: usize = 50;

/// The deletes that one run committed.
struct Found {
    expired: Expired,
    /// The versions that those deletes created.
    versions: Vec<u64>,
}

/// The expiries in the log, newest first. The log's first commit is skipped, because the version before it is gone.
fn find(trail: &[Commit]) -> Vec<Found> {
    let mut all: Vec<Found> = Vec::new();
    for commit in trail.iter().skip(1) {
        let number = commit.version.number;
        let of_run = |found: &&mut Found, run_id: &str| {
            found.expired.run_id == run_id && Some(found.expired.cutoff) == commit.cutoff
        };
        match (commit.kind, commit.run_id.as_deref().zip(commit.cutoff)) {
            (Kind::Deletes, Some((run_id, cutoff))) => {
                match all.iter_mut().find(|found| of_run(found, run_id) && !found.expired.undone) {
                    Some(found) => found.versions.push(number),
                    None => {
                        let mut expired = Expired::default();
                        (expired.run_id, expired.cutoff) = (run_id.to_owned(), cutoff);
                        expired.at = commit.version.file.last_modified;
                        all.push(Found { expired, versions: vec![number] });
                    }
                }
            }
            (Kind::Keeps, Some((run_id, _))) => {
                let undone =
                    all.iter_mut().filter(|found| run_id.strip_prefix(UNDO).is_some_and(|id| of_run(found, id)));
                undone.for_each(|found| found.expired.undone = true);
            }
            (Kind::Deletes | Kind::Updates, _) => all.iter_mut().for_each(|found| found.expired.later_changes += 1),
            (Kind::Replaces, _) => {
                let why = format!(
                    "version {number} has overwritten or restored the table since, so an undo might duplicate rows"
                );
                all.iter_mut().for_each(|found| _ = found.expired.obstacle.get_or_insert_with(|| why.clone()));
            }
            _ => {}
        }
    }
    all.reverse();
    all
}

impl LanceTable {
    async fn read_trail(&mut self) -> Attempt<(Arc<Head>, Vec<Commit>)> {
        let history = self.list_versions().await?;
        let head = self.head_of(&history).await?;
        let trail = self.trail.read(&head, &history, 0).await?;
        Ok((head, trail))
    }

    /// For each delete in `found`, the rows that it removed and how their columns map to the present ones. It also
    /// fills in the row count and any obstacle in `found`.
    async fn removed(head: &Head, trail: &[Commit], found: &mut Found) -> Attempt<Vec<(Removed, Lineage)>> {
        let mut all = Vec::new();
        for &version in &found.versions {
            let removed = match Box::pin(Removed::by(head, version)).await.map_err(Failure::from) {
                Err(failure) if failure.is_missing() => {
                    found
                        .expired
                        .obstacle
                        .get_or_insert_with(|| "a cleanup has removed files that the undo needs".to_owned());
                    continue;
                }
                removed => removed?,
            };
            found.expired.rows += removed.count();
            let mut lineage = Lineage::of(removed.before.schema());
            for commit in
                trail.iter().filter(|commit| commit.version.number > version && commit.kind == Kind::ChangesColumns)
            {
                lineage.follow(head.dataset.checkout_version(commit.version.number).await?.schema());
            }
            found.expired.obstacle = found.expired.obstacle.take().or_else(|| lineage.obstacle(head.dataset.schema()));
            if all.is_empty() {
                found.expired.null_columns = lineage.null_columns(head.dataset.schema());
            }
            all.push((removed, lineage));
        }
        Ok(all)
    }

    pub(crate) async fn try_expiries(&mut self) -> Attempt<Vec<Expired>> {
        let (head, trail) = self.read_trail().await?;
        let mut expiries = Vec::new();
        for mut found in find(&trail) {
            Self::removed(&head, &trail, &mut found).await?;
            expiries.push(found.expired);
        }
        Ok(expiries)
    }

    pub(crate) async fn try_undo(&mut self, expired: &Expired) -> Attempt<u64> {
        self.head_to_change().await?;
        let (head, trail) = self.read_trail().await?;
        let Some(mut found) = self.pending(&trail, expired)? else { return Ok(0) };
        let removed = Self::removed(&head, &trail, &mut found).await?;
        if let Some(reason) = found.expired.obstacle.clone() {
            return Err(self.refusal(reason));
        }
        let (files, mut copies, mut sent) = (self.recent_files(&head).await?, Vec::new(), Vec::new());
        let copy_and_commit = async {
            for (removed, lineage) in removed {
                copies.extend(Box::pin(removed.copy(&head, lineage, &files)).await?);
            }
            self.commit_undo(&head, &found, &copies, &mut sent).await
        };
        let result = copy_and_commit.await;
        if !matches!(result, Ok(true)) && !sent.iter().any(|head: &Arc<Head>| head.guard.has_sent_any()) {
            self.discard(&head, copies).await;
        }
        Ok(if result? { found.expired.rows } else { 0 })
    }

    /// Finds the `wanted` expiry in the log. Returns `None` if it has already been undone.
    fn pending(&self, trail: &[Commit], wanted: &Expired) -> Attempt<Option<Found>> {
        let is_wanted = |found: &Found| found.expired.run_id == wanted.run_id && found.expired.cutoff == wanted.cutoff;
        let gone = || self.refusal("the versions from before that run have been cleaned up".to_owned());
        Ok(Some(find(trail).into_iter().find(is_wanted).ok_or_else(gone)?).filter(|found| !found.expired.undone))
    }

    /// Appends the copies. Returns false if another undo of the same run committed first.
    async fn commit_undo(
        &mut self,
        planned_on: &Head,
        found: &Found,
        copies: &[Fragment],
        tried: &mut Vec<Arc<Head>>,
    ) -> Attempt<bool> {
        let provenance = Provenance::new(format!("{UNDO}{}", found.expired.run_id), Some(found.expired.cutoff));
        let mut lost: Failure = stale(planned_on.version.number, "other writers kept committing first").into();
        for _ in 0..COMMIT_ATTEMPTS {
            let (head, trail) = self.read_trail().await?;
            let Some(now) = self.pending(&trail, &found.expired)? else {
                // An earlier attempt that seemed to fail may have succeeded.
                let is_ours =
                    |fragment: &Fragment| copies.iter().any(|copy| copy.files[0].path == fragment.files[0].path);
                return Ok(head.dataset.iter_fragments().any(is_ours));
            };
            let since = trail.iter().position(|commit| commit.version == planned_on.version).map(|at| &trail[at + 1..]);
            let reshapes = |commit: &Commit| matches!(commit.kind, Kind::ChangesColumns | Kind::Replaces);
            if now.versions != found.versions || since.is_none_or(|since| since.iter().any(reshapes)) {
                return Err(stale(head.version.number, "the table changed while its rows were being copied").into());
            }
            tried.push(head.clone());
            match Box::pin(head.commit_next(Operation::Append { fragments: copies.to_vec() }, &provenance))
                .await
                .map_err(Failure::from)
            {
                Ok(()) => return Ok(true),
                Err(failure) if failure.is_conflict() => lost = failure,
                Err(failure) => return Err(failure),
            }
        }
        // Report a final error. A conflict would be retried from the start, which would copy everything again.
        Err(lost.into_error(&self.root.location).into())
    }
}
