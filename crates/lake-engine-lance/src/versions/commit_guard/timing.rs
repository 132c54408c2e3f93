//! Holds a commit back until the [moment](Timing) that the caller has asked for.

use std::path::Path as LocalPath;
use std::time::{Duration, Instant};

use lake_engine::{Error, Timing};
use lance_table::format::pb::transaction::Operation;
use lance_table::format::{Fragment, Transaction};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::{CommitGuard, Retry};
use crate::failure::wrap_for_lance;

/// How often a waiting commit asks the gate whether it may still go ahead.
const GATE_INTERVAL: Duration = Duration::from_millis(500);
const NO_WRITE: &str = "no write came that the commit could go with";

/// When one attempt writes its manifest.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    Now,
    AheadOfAWrite(Duration),
    /// Never: it waits this long at most for a writer to take its version, and the next attempt follows that write.
    AfterTheNextWrite(Duration),
}

impl CommitGuard {
    /// Ends the step. Nothing retries this error.
    fn give_way(&self, reason: &str) -> lance::Error {
        wrap_for_lance(Error::Conflict { location: self.store.name().to_string(), reason: reason.to_owned() })
    }

    /// Counts an attempt at `version`, and fails if it must not be made.
    pub(super) fn moment_for(&self, version: u64, transaction: Option<&Transaction>) -> lance::Result<Moment> {
        let timing = self.store.gate.as_ref().map_or(Timing::AtOnce, |gate| gate.ready_to_commit());
        tracing::debug!(version, ?timing, "trying to commit");
        let has_tried_long = self.attempts.begin();
        // No call of an application conflicts with the reservation of fragment ids.
        let operation = transaction.and_then(|transaction| transaction.inner.operation.as_ref());
        let is_harmless = matches!(operation, Some(Operation::ReserveFragments(_)));
        match timing {
            Timing::AtOnce => Ok(Moment::Now),
            Timing::AsSnapshot(serial) if serial == version => Ok(Moment::Now),
            Timing::BehindAWrite { patience, tries } if !is_harmless => match self.attempts.take_wake() {
                (true, _) => Ok(Moment::Now),
                (false, tried) if tried < tries => Ok(Moment::AfterTheNextWrite(patience)),
                (false, _) => Err(self.give_way("they took each version first")),
            },
            Timing::AheadOfAWrite { .. } | Timing::BehindAWrite { .. } if is_harmless && !has_tried_long => {
                Ok(Moment::Now)
            }
            Timing::AheadOfAWrite { patience } if !has_tried_long && self.store.shows_writes_coming() => {
                Ok(Moment::AheadOfAWrite(patience))
            }
            _ => Err(self.give_way("they took each version first")),
        }
    }

    /// Waits until another writer has made the manifest at `path`.
    pub(super) async fn wait_for_a_write(&self, path: &Path, patience: Duration) -> lance::Result<()> {
        let shortest = Duration::from_millis(if self.store.directory.is_some() { 1 } else { 50 });
        let (started, mut gate_asked) = (Instant::now(), Instant::now());
        loop {
            match self.store.objects.head(path).await {
                Ok(_) => break,
                Err(object_store::Error::NotFound { .. }) if started.elapsed() < patience => {}
                Err(object_store::Error::NotFound { .. }) => return Err(self.give_way(NO_WRITE)),
                Err(error) => return Err(error.into()),
            }
            if gate_asked.elapsed() >= GATE_INTERVAL {
                self.store.check_gate().await?;
                gate_asked = Instant::now();
            }
            tokio::time::sleep((started.elapsed() / 20).clamp(shortest, 2 * GATE_INTERVAL)).await;
        }
        self.attempts.note_wake();
        Ok(())
    }

    /// Returns true at the instant when a write that leaves the `sources` alone is being committed, and false if another
    /// writer has made the manifest `target`.
    #[cfg(target_os = "linux")]
    pub(super) async fn wait_for_a_coming_write(
        &self,
        directory: &LocalPath,
        target: &LocalPath,
        (sources, added): (&[Fragment], &[String]),
        patience: Duration,
        retry: Retry,
    ) -> lance::Result<bool> {
        use super::lookout::{Lookout, Sight};
        let lookout = Lookout::new(directory, target, sources, added);
        let lookout = lookout.map_err(|error| self.give_way(&format!("their writes cannot be seen ({error})")))?;
        let started = Instant::now();
        tracing::debug!(target = %target.display(), "waiting for a write");
        loop {
            match tokio::time::timeout(GATE_INTERVAL, lookout.next()).await.ok().transpose()? {
                Some(Sight::WriteIsComing) => return Ok(true),
                Some(Sight::FileIsGone) => return Err(self.give_way("one of them deleted a file of the commit")),
                // Before it tries again, Lance would sleep for several times as long as this has waited.
                Some(Sight::VersionIsTaken) if retry == Retry::Lance && started.elapsed() > GATE_INTERVAL => {
                    return Err(self.give_way("they took the version first"));
                }
                Some(Sight::VersionIsTaken) => return Ok(false),
                None if started.elapsed() > patience => return Err(self.give_way(NO_WRITE)),
                None => self.check_once_more(None).await?,
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) async fn wait_for_a_coming_write(
        &self,
        _: &LocalPath,
        _: &LocalPath,
        _: (&[Fragment], &[String]),
        _: Duration,
        _: Retry,
    ) -> lance::Result<bool> {
        Err(self.give_way("their writes cannot be seen on this system"))
    }
}
