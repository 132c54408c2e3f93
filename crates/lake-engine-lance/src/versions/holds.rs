//! A hold is stored as a tag. Lance's own cleanup keeps the tagged version, and lake removes nothing at all from a
//! table that has such a tag.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use lake_engine::Error;
use object_store::path::Path;

use super::refs::{Ref, RefKind};
use crate::failure::AttemptResult;
use crate::storage::delete::FailedDeletes;
use crate::storage::table_store::TableStore;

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

/// A local table's directory, which each batch of deletions locks. A bucket has nothing to lock.
fn lockable(table: &TableStore) -> Option<File> {
    File::open(table.directory.as_ref()?).ok()
}

/// Runs `deletion` unless the table is on hold. [`wait_for_deletions`] waits until it has ended.
pub(crate) async fn while_not_held<T>(table: &TableStore, deletion: impl Future<Output = T>) -> AttemptResult<T> {
    // A hold takes the lock only after it has made its tag. So if the lock is refused, there is nothing to wait for.
    let _lock = lockable(table).filter(|directory| directory.try_lock_shared().is_ok());
    let tags = table.list(Some("_refs/tags")).await?;
    stop_for(tags.iter().find_map(|tag| tag.location.filename()?.strip_prefix(TAG)?.strip_suffix(".json")))?;
    Ok(deletion.await)
}

/// Deletes one batch of files from `place`, which is the table or one of its cold prefixes, unless the table is on hold.
pub(crate) async fn delete_batch(
    table: &TableStore,
    place: &TableStore,
    paths: &[Path],
) -> AttemptResult<FailedDeletes> {
    table.engine.delete_rate.wait(paths.len()).await;
    while_not_held(table, place.delete_now(paths.to_vec())).await
}

/// Waits for the deletions that began before a hold's tag was made.
pub(crate) async fn wait_for_deletions(table: &TableStore) -> AttemptResult<()> {
    let (Some(directory), started) = (lockable(table), Instant::now()) else { return Ok(()) };
    // Deletions share the lock. If it cannot be shared either, another program has it, and no deletion has.
    while matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) && directory.try_lock_shared().is_ok() {
        directory.unlock().map_err(lance::Error::from)?;
        if started.elapsed() > MAX_WAIT {
            let reason =
                "the table is tagged, but a cleanup that began earlier has stalled while deleting; end it".to_owned();
            return Err(Error::Refused { location: table.location.to_string(), reason }.into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
