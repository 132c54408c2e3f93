//! Decides which failures are retried, and turns the others into the errors that callers see.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use lake_engine::{Error, Location};

use crate::storage::bucket;

/// The result of one attempt at an operation, on one version of the table.
pub(crate) type AttemptResult<T> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// An error from Lance or from a store, which may be worth a retry.
    Lance(Box<lance::Error>),
    /// An error that is ready for the caller, and is never retried.
    Final(Error),
}

impl From<lance::Error> for Failure {
    fn from(error: lance::Error) -> Self {
        match error {
            lance::Error::External { source } => match source.downcast() {
                Ok(error) => Self::Final(*error),
                Err(source) => Self::Lance(Box::new(lance::Error::external(source))),
            },
            error => Self::Lance(Box::new(error)),
        }
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        lance::Error::from(error).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

/// Wraps one of lake's errors so that it passes through Lance's code. [`Failure::from`] unwraps it unchanged.
pub(crate) fn wrap_for_lance(error: Error) -> lance::Error {
    lance::Error::external(error.into())
}

/// Why a read has failed on which Lance panicked.
pub(crate) const NONSENSE: &str = "its content makes no sense";

/// Each store words a read past the end of a file in its own way.
pub(crate) fn is_cut_short(error: &lance::Error) -> bool {
    let text = error.to_string();
    ["Invalid range", "InvalidRange", "failed to fill whole buffer"].iter().any(|words| text.contains(words))
}

/// A retryable conflict: the table has changed since the attempt read it.
pub(crate) fn stale(version: u64, reason: &str) -> lance::Error {
    lance::Error::retryable_commit_conflict_source(version, reason.into())
}

impl Failure {
    /// Whether another writer committed first.
    pub(crate) fn is_conflict(&self) -> bool {
        use lance::Error::{CommitConflict, IncompatibleTransaction, RetryableCommitConflict, TooMuchWriteContention};
        matches!(self, Self::Lance(error) if matches!(
            **error,
            CommitConflict { .. }
                | RetryableCommitConflict { .. }
                | IncompatibleTransaction { .. }
                | TooMuchWriteContention { .. }
        ))
    }

    /// Whether a file is missing, perhaps because another program's cleanup removed the version that the attempt read.
    pub(crate) fn is_missing(&self) -> bool {
        use lance::Error::{DatasetNotFound, VersionNotFound};
        matches!(self, Self::Lance(error)
            if error.is_not_found() || matches!(**error, DatasetNotFound { .. } | VersionNotFound { .. }))
    }

    /// Whether a request timed out or its connection was cut.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Lance(error) if bucket::is_transient(error))
    }

    /// Whether the failure is [`Error::Damaged`] already, as for a manifest that is cut short.
    pub(crate) fn is_damaged(&self) -> bool {
        matches!(self, Self::Final(Error::Damaged { .. }))
    }

    /// Whether Lance refused something as a feature that it does not know.
    pub(crate) fn is_too_new(&self) -> bool {
        matches!(self, Self::Lance(error) if matches!(**error, lance::Error::NotSupported { .. }))
    }

    pub(crate) fn into_lance(self) -> lance::Error {
        match self {
            Self::Lance(error) => *error,
            Self::Final(error) => wrap_for_lance(error),
        }
    }

    pub(crate) fn into_error(self, location: &Location) -> Error {
        let (conflict, missing, location) = (self.is_conflict(), self.is_missing(), location.to_string());
        match self {
            Self::Final(error) => error,
            Self::Lance(error) if conflict => Error::Conflict { location, reason: message_of(&error) },
            Self::Lance(error) if missing || matches!(*error, lance::Error::CorruptFile { .. }) => {
                Error::Damaged { location, reason: message_of(&error) }
            }
            Self::Lance(error) => Error::Storage { location, source: message_of(&error).into() },
        }
    }
}

/// Lance's error message, without its source code locations and the prefixes that its layers add.
pub(crate) fn message_of(error: &lance::Error) -> String {
    tracing::debug!(%error, "Lance failed");
    let is_place = |piece: &str| piece.contains(".rs:") && piece.ends_with(|last: char| last.is_ascii_digit());
    let message = error.to_string().split(", ").filter(|piece| !is_place(piece)).collect::<Vec<_>>().join(", ");
    bucket::without_labels(message.replace("LanceError(IO): ", ""))
}

pub(crate) fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(10))
        .with_max_delay(Duration::from_millis(500))
        .with_max_times(10)
        .with_jitter()
        .build()
}

/// Repeats an attempt that loses a race with another writer, each time from the newest version and after a growing
/// delay. A transient storage failure is retried once.
macro_rules! retrying {
    ($table:ident, $attempt:expr) => {{
        let (mut delays, mut may_retry_transient) = ($crate::failure::backoff(), true);
        let result = loop {
            let failure = match $attempt.await {
                Ok(value) => break Ok(value),
                Err(failure) => failure,
            };
            let raced = failure.is_conflict() || (failure.is_missing() && $table.has_new_history().await);
            let transient = failure.is_transient() && std::mem::take(&mut may_retry_transient);
            let delay = delays.next().filter(|_| raced || transient);
            let error = failure.into_error($table.store.name());
            let Some(delay) = delay else { break Err(error) };
            tracing::info!(%error, "trying again");
            tokio::time::sleep(delay).await;
        };
        $table.after_a_call().await;
        result
    }};
}
pub(crate) use retrying;
