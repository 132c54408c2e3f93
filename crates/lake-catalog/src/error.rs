use snafu::Snafu;
use sqlx::migrate::MigrateError;
use sqlx::sqlite::SqliteError;

use crate::{DatasetId, EnvName};

/// The result of a catalog call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a catalog call failed. A call that fails changes nothing.
#[derive(Debug, Snafu)]
#[non_exhaustive]
pub enum Error {
    /// A name, a window or a URL breaks a rule.
    #[snafu(display("{message}"))]
    Invalid {
        /// The value and the rule.
        message: String,
    },
    /// There is no such environment.
    #[snafu(display("there is no environment `{name}`"))]
    UnknownEnvironment {
        /// The name that was asked for.
        name: EnvName,
    },
    /// There is no such dataset.
    #[snafu(display("there is no dataset `{id}`"))]
    UnknownDataset {
        /// The name that was asked for.
        id: DatasetId,
    },
    /// There is no such token.
    #[snafu(display("there is no token called `{name}`"))]
    UnknownToken {
        /// The name that was asked for.
        name: String,
    },
    /// A system environment refuses policy changes.
    #[snafu(display("`{name}` is a system environment, and its policy cannot be changed"))]
    SystemEnvironment {
        /// The environment.
        name: EnvName,
    },
    /// A dataset or an environment that is on hold cannot be unregistered or deleted.
    #[snafu(display("`{scope}` is on hold"))]
    Held {
        /// The environment or the dataset that the hold is on.
        scope: String,
    },
    /// A name, a table or a followed directory is already in use in another way.
    #[snafu(display("{message}"))]
    Taken {
        /// What is in use, and what uses it.
        message: String,
    },
    /// Another program has held the catalog's lock for too long.
    #[snafu(display("the catalog is locked by another program"))]
    Locked,
    /// The catalog cannot be written.
    #[snafu(display("the catalog is read-only"))]
    ReadOnly,
    /// A later release has migrated the catalog.
    #[snafu(display("the catalog has format {format}, which needs a newer lake"))]
    TooNew {
        /// The first migration that this release lacks.
        format: i64,
    },
    /// The database or its disk failed.
    #[snafu(display("the catalog failed: {source}"))]
    Storage {
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// There is no such erasure request.
    #[snafu(display("there is no erasure {id}"))]
    UnknownErasure {
        /// The id that was asked for.
        id: u64,
    },
    /// There is no such rule.
    #[snafu(display("`{scope}` has no rule called `{name}`"))]
    UnknownRule {
        /// The environment or the dataset.
        scope: String,
        /// The name that was asked for.
        name: String,
    },
    /// There is no such hold.
    #[snafu(display("`{scope}` has no hold with the id {id}"))]
    UnknownHold {
        /// The environment or the dataset.
        scope: String,
        /// The id that was asked for.
        id: u64,
    },
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        const SQLITE_BUSY: i32 = 5;
        const SQLITE_READONLY: i32 = 8;
        let Some(database) = error.as_database_error() else {
            return Self::Storage { source: error.into() };
        };
        let code = database.code().unwrap_or_default();
        let is_sqlite = database.try_downcast_ref::<SqliteError>().is_some();
        match (code.parse::<i32>().ok().filter(|_| is_sqlite).map(|extended| extended & 0xff), &*code) {
            (Some(SQLITE_BUSY), _) | (None, "55P03") => Self::Locked,
            (Some(SQLITE_READONLY), _) | (None, "25006") => Self::ReadOnly,
            _ => Self::Storage { source: database.message().into() },
        }
    }
}

impl From<MigrateError> for Error {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::VersionMissing(format) => Self::TooNew { format },
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            error => Self::Storage { source: error.into() },
        }
    }
}

impl Error {
    pub(crate) fn io(path: &std::path::Path, error: &std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::ReadOnlyFilesystem | std::io::ErrorKind::PermissionDenied => Self::ReadOnly,
            _ => Self::Storage { source: format!("{}: {error}", path.display()).into() },
        }
    }
}
