//! A hold is stored as a tag. Lance's own cleanup keeps the tagged version, and lake removes nothing at all from a
//! table that has such a tag.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lake_engine::Error;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::marks::{Mark, is_reusing_after};
use super::refs::{Ref, RefKind};
use super::tags;
use crate::failure::{AttemptResult, stale};
use crate::storage::delete::FailedDeletes;
use crate::storage::table_store::{TableStore, Version};

/// The start of a hold's tag, followed by the hold's name. It is a stored format.
pub(crate) const TAG: &str = "lake-hold-";
/// How long a new hold waits for a batch of deletions.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The names of the holds among these tags.
pub(crate) fn holds(refs: &[Ref]) -> Vec<String> {
    refs.iter()
        .filter(|found| found.kind == RefKind::Tag)
        .filter_map(|tag| Some(tag.name.strip_prefix(TAG)?.to_owned()))
        .collect()
}

fn stop_for(hold: Option<&str>) -> AttemptResult<()> {
    let stopped = |name| Error::Stopped { reason: format!("the table is on hold, by its tag {TAG}{name}") };
    hold.map_or(Ok(()), |name| Err(stopped(name).into()))
}

pub(crate) fn unless_held(refs: &[Ref]) -> AttemptResult<()> {
    stop_for(holds(refs).first().map(String::as_str))
}

/// The same by the names of the table's `ref_files` alone.
pub(crate) fn unless_tagged(table: &TableStore, ref_files: &[ObjectMeta]) -> AttemptResult<()> {
    stop_for(ref_files.iter().find_map(|file| tags::name_of(table, file)?.strip_prefix(TAG)))
}

async fn check_refs(table: &TableStore, base: &Version) -> AttemptResult<()> {
    let ref_files = table.list_refs().await?;
    unless_tagged(table, &ref_files)?;
    if is_reusing_after(base.number, &ref_files) {
        return Err(stale(base.number, "a rollback or a repair is bringing old files back into use").into());
    }
    Ok(())
}

/// Fails with a conflict if the table has a hold or a forget that is not among its `known` refs. Neither makes a version, so
/// no commit loses a race to them.
pub(super) async fn check_no_new_claims(table: &TableStore, base: &Version, known: &[ObjectMeta]) -> AttemptResult<()> {
    let is_claim = |file: &&ObjectMeta| {
        tags::name_of(table, file).is_some_and(|name| name.starts_with(TAG))
            || matches!(Mark::of(file), Some(Mark::Forgot(..)))
    };
    let known: HashSet<_> = known.iter().map(|file| &file.location).collect();
    if table.list_refs().await?.iter().filter(is_claim).any(|file| !known.contains(&file.location)) {
        return Err(stale(base.number, "the table has a new hold or forget").into());
    }
    Ok(())
}

pub(super) async fn check_base(table: &TableStore, base: &Version) -> AttemptResult<()> {
    if !table.still_has(base).await? {
        return Err(stale(base.number, "the table was replaced, or the version that was read is gone").into());
    }
    Ok(())
}

/// Runs `deletion` unless the table is on hold, or no longer has the version `base` from which the deletion was decided.
/// [`wait_for_deletions`] waits until it has ended.
///
/// `deletion` gets the table's directory, which was opened before those checks.
pub(crate) async fn while_deletable<F: Future>(
    table: &TableStore,
    base: &Version,
    deletion: impl FnOnce(Option<Arc<File>>) -> F,
) -> AttemptResult<F::Output> {
    while_deletable_after(table, base, async { Ok(()) }, deletion).await
}

/// The same, provided that the caller's own `checks` pass too.
async fn while_deletable_after<F: Future>(
    table: &TableStore,
    base: &Version,
    checks: impl Future<Output = AttemptResult<()>>,
    deletion: impl FnOnce(Option<Arc<File>>) -> F,
) -> AttemptResult<F::Output> {
    let directory = table.open_directory();
    // A hold takes the lock only after it has made its tag. So if the lock is refused, there is nothing to wait for.
    directory.iter().for_each(|directory| drop(directory.try_lock_shared()));
    table.with_last_checks(checks, || check_refs(table, base), || check_base(table, base)).await?;
    Ok(deletion(directory.clone()).await)
}

/// Deletes one batch of files from the table or else from its cold `prefix`, [while that is allowed](while_deletable).
pub(crate) async fn delete_batch(
    table: &TableStore,
    base: &Version,
    prefix: Option<&TableStore>,
    paths: &[Path],
) -> AttemptResult<FailedDeletes> {
    delete_batch_after(table, base, async { Ok(()) }, prefix, paths).await
}

/// The same, provided that the caller's own `checks` pass too.
pub(crate) async fn delete_batch_after(
    table: &TableStore,
    base: &Version,
    checks: impl Future<Output = AttemptResult<()>>,
    prefix: Option<&TableStore>,
    paths: &[Path],
) -> AttemptResult<FailedDeletes> {
    table.engine.delete_rate.wait(paths.len()).await;
    while_deletable_after(table, base, checks, |directory| match prefix {
        Some(prefix) => prefix.delete_now(paths.to_vec(), None),
        None => table.delete_now(paths.to_vec(), directory),
    })
    .await
}

/// Waits for the deletions that began before a hold's tag was made.
pub(crate) async fn wait_for_deletions(table: &TableStore) -> AttemptResult<()> {
    let (Some(directory), started) = (table.open_directory(), Instant::now()) else { return Ok(()) };
    // Deletions share the lock. If it cannot be shared either, another program has it, and no deletion has.
    while matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) && directory.try_lock_shared().is_ok() {
        directory.unlock().map_err(lance::Error::from)?;
        if started.elapsed() > MAX_WAIT {
            let reason =
                "the table is tagged, but a cleanup that began earlier has stalled while deleting; end it".to_owned();
            return Err(Error::Refused { location: table.name().to_string(), reason }.into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
