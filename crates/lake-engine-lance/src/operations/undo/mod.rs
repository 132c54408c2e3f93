//! Puts back the rows that a run expired.
//!
//! The table itself is the only record of an expiry. An expiry is a delete that carries lake's run id, and its rows are
//! those that the previous version has and it lacks. The rows are copied, because a cleanup could be deleting their old
//! files. One append then commits the copies, with a run id that says which expiry it undoes.

mod columns;
mod rows;

use std::sync::Arc;

use lake_engine::{Error, Expired, HeldRows, Provenance, RowRules, Selector};
use lance::dataset::transaction::Operation;
use lance_table::format::Fragment;
use roaring::RoaringTreemap;

use self::columns::ColumnLineage;
use self::rows::RemovedRows;
use crate::failure::{AttemptResult, Failure, stale};
use crate::filter::held_among;
use crate::table::LanceTable;
use crate::versions::commit_log::{Commit, CommitKind};
use crate::versions::loaded::LoadedVersion;
use crate::versions::write_times::runs::Sequence;

/// The start of an undo's run id, followed by the id of the run that it undoes. It is a stored format.
const UNDO: &str = "undo-";
/// The append must directly follow the version that it was checked against, which can take many attempts on a busy
/// table.
const COMMIT_ATTEMPTS: usize = 50;

/// The deletes that one run committed.
struct RunExpiry {
    expired: Expired,
    /// The versions that those deletes created.
    versions: Vec<u64>,
}

/// The expiries in the log, newest first. The log's first commit is skipped, because the version before it is gone.
fn expiries_in(log: &[Commit]) -> Vec<RunExpiry> {
    let mut all: Vec<RunExpiry> = Vec::new();
    for commit in log.iter().skip(1) {
        let number = commit.version.number;
        let of_run = |found: &&mut RunExpiry, run_id: &str| {
            found.expired.run_id == run_id && Some(found.expired.cutoff) == commit.cutoff
        };
        match (commit.kind, commit.run_id.as_deref().zip(commit.cutoff)) {
            (CommitKind::Deletes, Some((run_id, cutoff))) => {
                match all.iter_mut().find(|found| of_run(found, run_id) && !found.expired.undone) {
                    Some(found) => found.versions.push(number),
                    None => {
                        let mut expired = Expired::default();
                        (expired.run_id, expired.cutoff) = (run_id.to_owned(), cutoff);
                        expired.at = commit.version.file.last_modified;
                        all.push(RunExpiry { expired, versions: vec![number] });
                    }
                }
            }
            (CommitKind::KeepsRows, Some((run_id, _))) => {
                let undone =
                    all.iter_mut().filter(|found| run_id.strip_prefix(UNDO).is_some_and(|id| of_run(found, id)));
                undone.for_each(|found| found.expired.undone = true);
            }
            (CommitKind::Deletes | CommitKind::Updates, _) => {
                all.iter_mut().for_each(|found| found.expired.later_changes += 1)
            }
            (CommitKind::Replaces, _) => {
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
    async fn read_log(&mut self) -> AttemptResult<(Arc<LoadedVersion>, Vec<Commit>)> {
        let history = self.list_versions().await?;
        let latest = self.load_latest_in(&history).await?;
        let log = self.commit_log.read(&latest, &history, 0).await?;
        Ok((latest, log))
    }

    /// For each delete in `found`, the rows that it removed and how their columns map to the present ones. It also
    /// fills in the row count and any obstacle in `found`.
    async fn removed(
        latest: &LoadedVersion,
        log: &[Commit],
        found: &mut RunExpiry,
    ) -> AttemptResult<Vec<(RemovedRows, ColumnLineage)>> {
        let mut all = Vec::new();
        for &version in &found.versions {
            let removed = match Box::pin(RemovedRows::by(latest, version)).await.map_err(Failure::from) {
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
            let mut lineage = ColumnLineage::of(removed.before.schema());
            for commit in
                log.iter().filter(|commit| commit.version.number > version && commit.kind == CommitKind::ChangesColumns)
            {
                lineage.follow(latest.dataset.checkout_version(commit.version.number).await?.schema());
            }
            found.expired.obstacle =
                found.expired.obstacle.take().or_else(|| lineage.obstacle(latest.dataset.schema()));
            if all.is_empty() {
                found.expired.null_columns = lineage.null_columns(latest.dataset.schema());
            }
            all.push((removed, lineage));
        }
        Ok(all)
    }

    pub(crate) async fn try_expiries(&mut self) -> AttemptResult<Vec<Expired>> {
        let (latest, log) = self.read_log().await?;
        let mut expiries = Vec::new();
        for mut found in expiries_in(&log) {
            Self::removed(&latest, &log, &mut found).await?;
            expiries.push(found.expired);
        }
        Ok(expiries)
    }

    pub(crate) async fn try_held_rows(&mut self, rules: &RowRules) -> AttemptResult<HeldRows> {
        let ((latest, log), mut held) = (self.read_log().await?, HeldRows::default());
        held.live = Box::pin(held_among(&latest.dataset, rules, None)).await?.iter().map(RoaringTreemap::len).collect();
        held.expired = vec![0; rules.holds.len()];
        for mut found in expiries_in(&log).into_iter().filter(|found| !found.expired.undone) {
            let removed = Self::removed(&latest, &log, &mut found).await?;
            for (rows, _) in removed.iter().filter(|_| found.expired.obstacle.is_none()) {
                held.expired.iter_mut().zip(rows.held(rules).await?).for_each(|(count, rows)| *count += rows.len());
            }
        }
        Ok(held)
    }

    /// The rows of `found` without the forgotten ones.
    async fn to_put_back(
        &self,
        (latest, log): (&LoadedVersion, &[Commit]),
        found: &mut RunExpiry,
        forgotten: &[Selector],
        rules: &RowRules,
    ) -> AttemptResult<Vec<(RemovedRows, ColumnLineage)>> {
        let mut removed = Self::removed(latest, log, found).await?;
        if let Some(reason) = found.expired.obstacle.clone() {
            return Err(self.refusal(reason));
        }
        for (rows, _) in removed.iter_mut().filter(|_| !forgotten.is_empty()) {
            rows.leave_out(forgotten, rules).await.map_err(|failure| match failure {
                Failure::Final(error @ (Error::NoSuchColumn { .. } | Error::BadSelector { .. })) => self.refusal(
                    format!("the expired rows cannot be checked against an erasure request: at that time, {error}"),
                ),
                failure => failure,
            })?;
        }
        removed.retain(|(rows, _)| rows.count() > 0);
        Ok(removed)
    }

    pub(crate) async fn try_count_forgotten(
        &mut self,
        expired: &Expired,
        forgotten: &[Selector],
        rules: &RowRules,
    ) -> AttemptResult<u64> {
        let (latest, log) = self.read_log().await?;
        let Some(mut found) = self.pending(&log, expired)? else { return Ok(0) };
        let back = self.to_put_back((&latest, &log), &mut found, forgotten, rules).await?;
        Ok(found.expired.rows - back.iter().map(|(rows, _)| rows.count()).sum::<u64>())
    }

    pub(crate) async fn try_undo(
        &mut self,
        expired: &Expired,
        forgotten: &[Selector],
        rules: &RowRules,
    ) -> AttemptResult<u64> {
        self.load_for_commit().await?;
        let (latest, log) = self.read_log().await?;
        let Some(mut found) = self.pending(&log, expired)? else { return Ok(0) };
        let removed = self.to_put_back((&latest, &log), &mut found, forgotten, rules).await?;
        let count = removed.iter().map(|(rows, _)| rows.count()).sum();
        if count == 0 {
            return Ok(0);
        }
        let mut written = Sequence::default();
        let has_times = self.writes.are_kept() && {
            let times = self.write_times(&latest).await?;
            removed.iter().all(|(rows, _)| rows.add_times(times, &mut written))
        };
        let (files, mut copies, mut sent) = (self.recent_files(&latest).await?, Vec::new(), Vec::new());
        let copy_and_commit = async {
            for (removed, lineage) in removed {
                copies.extend(Box::pin(removed.copy(&latest, lineage, &files)).await?);
            }
            self.commit_undo(&latest, &found, &copies, &mut sent).await
        };
        let result = copy_and_commit.await;
        if !matches!(result, Ok(true)) && !sent.iter().any(|latest: &Arc<LoadedVersion>| latest.guard.has_sent_any()) {
            self.discard(&latest, copies.clone()).await;
        }
        if !result? {
            return Ok(0);
        }
        let is_noted = has_times && self.writes.loaded_mut().is_some_and(|times| times.note_copies(written, &copies));
        if is_noted && let Err(failure) = self.try_record_write_times().await {
            tracing::warn!(?failure, "could not store when the rows that are back were written, so they count as new");
        }
        Ok(count)
    }

    /// Finds the `wanted` expiry in the log. Returns `None` if it has already been undone.
    fn pending(&self, log: &[Commit], wanted: &Expired) -> AttemptResult<Option<RunExpiry>> {
        let is_wanted =
            |found: &RunExpiry| found.expired.run_id == wanted.run_id && found.expired.cutoff == wanted.cutoff;
        let gone = || self.refusal("the versions from before that run have been cleaned up".to_owned());
        Ok(Some(expiries_in(log).into_iter().find(is_wanted).ok_or_else(gone)?).filter(|found| !found.expired.undone))
    }

    /// Appends the copies. Returns false if another undo of the same run committed first.
    async fn commit_undo(
        &mut self,
        planned_on: &LoadedVersion,
        found: &RunExpiry,
        copies: &[Fragment],
        tried: &mut Vec<Arc<LoadedVersion>>,
    ) -> AttemptResult<bool> {
        let provenance = Provenance::new(format!("{UNDO}{}", found.expired.run_id), Some(found.expired.cutoff));
        let mut lost: Failure = stale(planned_on.version.number, "other writers kept committing first").into();
        for _ in 0..COMMIT_ATTEMPTS {
            let (latest, log) = self.read_log().await?;
            let Some(now) = self.pending(&log, &found.expired)? else {
                // An earlier attempt that seemed to fail may have succeeded.
                let is_ours =
                    |fragment: &Fragment| copies.iter().any(|copy| copy.files[0].path == fragment.files[0].path);
                return Ok(latest.dataset.iter_fragments().any(is_ours));
            };
            let since = log.iter().position(|commit| commit.version == planned_on.version).map(|at| &log[at + 1..]);
            let reshapes = |commit: &Commit| matches!(commit.kind, CommitKind::ChangesColumns | CommitKind::Replaces);
            if now.versions != found.versions || since.is_none_or(|since| since.iter().any(reshapes)) {
                return Err(stale(latest.version.number, "the table changed while its rows were being copied").into());
            }
            tried.push(latest.clone());
            match Box::pin(latest.commit_next(Operation::Append { fragments: copies.to_vec() }, &provenance))
                .await
                .map_err(Failure::from)
            {
                Ok(()) => return Ok(true),
                Err(failure) if failure.is_conflict() => lost = failure,
                Err(failure) => return Err(failure),
            }
        }
        // Report a final error. A conflict would be retried from the start, which would copy everything again.
        Err(lost.into_error(self.store.name()).into())
    }
}
