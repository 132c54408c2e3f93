use lake_engine::{Capability, Timestamp};
use snafu::Snafu;

use crate::{Question, SettingChange, format};

/// The result of an operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed as a whole. One dataset's failure is part of a report instead.
#[derive(Debug, Snafu)]
#[non_exhaustive]
pub enum Error {
    /// The catalog refused or failed.
    #[snafu(transparent)]
    Catalog {
        /// The cause.
        source: lake_catalog::Error,
    },
    /// The engine refused or failed.
    #[snafu(transparent)]
    Engine {
        /// The cause.
        source: lake_engine::Error,
    },
    /// The change would make data go sooner, end erasure or set a cold tier, and was not made. Ask, and apply it again with the answer.
    #[snafu(display("this change needs confirmation"))]
    NeedsConfirmation {
        /// What the change would delete or move.
        question: Box<Question>,
    },
    /// Nothing would ever delete a dataset's cold files after this change. Recall them first.
    #[snafu(display("`{dataset}` {reason}"))]
    HasColdData {
        /// The dataset.
        dataset: lake_catalog::DatasetId,
        /// What cold data the dataset has, or why that is not known. It is worded to follow the dataset's name.
        reason: String,
    },
    /// There is no expiry to undo, or it is too late.
    #[snafu(display("`{dataset}`: {reason}"))]
    CannotUndo {
        /// The dataset.
        dataset: lake_catalog::DatasetId,
        /// Why not.
        reason: String,
    },
    /// A real sweep was asked to delete rows before they are due.
    #[snafu(display("a sweep cannot run as of {}, which is in the future", now.to_rfc3339()))]
    FutureSweep {
        /// The time that was asked for.
        now: Timestamp,
    },
    /// A forget's column or values do not suit the tables. Nothing was changed.
    #[snafu(display("`{scope}`: {reason}"))]
    CannotForget {
        /// The dataset that they do not suit, or else the forget's scope.
        scope: lake_catalog::Target,
        /// What is wrong. It never contains a value.
        reason: String,
    },
    /// A policy file has a mistake. Nothing was changed.
    #[snafu(display("{file}, line {line}: {reason}"))]
    BadFile {
        /// The file, as it was named.
        file: String,
        /// Where the mistake is, from 1.
        line: usize,
        /// What is wrong.
        reason: String,
    },
    /// The stores cannot be changed in that way. Nothing was changed.
    #[snafu(display("{reason}"))]
    BadStore {
        /// Why not. It never contains a secret.
        reason: String,
    },
    /// The settings are not those that the change was made for, so it was not made.
    #[snafu(display("the settings have changed since they were read{}", format::since(changes)))]
    Stale {
        /// How they differ, if that is known.
        changes: Vec<SettingChange>,
    },
}

/// So that an accessor's `None` can end an operation.
impl From<Capability> for Error {
    fn from(capability: Capability) -> Self {
        lake_engine::Error::from(capability).into()
    }
}
