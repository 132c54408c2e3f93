use std::time::Duration;

use async_trait::async_trait;

/// Lets the caller stop a step just before the step commits or deletes anything, and choose the moment of its commits.
#[async_trait]
pub trait Gate: Send + Sync {
    /// `Ok` if the write may go ahead, or else the reason why it may not.
    async fn check(&self) -> Result<(), String>;

    /// Called before each attempt at a commit, once the step's files are written. Returns when the commit may be made.
    fn ready_to_commit(&self) -> Timing {
        Timing::AtOnce
    }

    /// Called after each snapshot that a step makes, so that the caller can tell those from other writers'.
    fn committed(&self) {}
}

/// When a commit may be made. A commit that misses its moment fails with [`Error::Conflict`](crate::Error::Conflict).
///
/// An application's handle falls behind when lake commits, and some of its calls then fail. The application's next write
/// brings the handle up to date. So a commit does no harm if such a write follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// Whatever other writers do.
    AtOnce,
    /// Only as the snapshot with this [serial number](crate::Snapshot::serial), so only if nobody else has written.
    AsSnapshot(u64),
    /// Just ahead of a write that is being committed. It needs [`Facts::shows_writes_coming`](crate::Facts).
    AheadOfAWrite {
        /// How long to wait for that write.
        patience: Duration,
    },
    /// Just after a write, in the hope that another follows.
    BehindAWrite {
        /// How long to wait for that write.
        patience: Duration,
        /// After how many writes to try. Any of them may be the writer's last.
        tries: u32,
    },
}
