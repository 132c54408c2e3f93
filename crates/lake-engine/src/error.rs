use snafu::Snafu;

use crate::{Capability, Column, ColumnKind};

/// The result of an engine call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an engine call failed, grouped by what the caller can do about it.
#[derive(Debug, Snafu)]
#[non_exhaustive]
pub enum Error {
    /// The engine cannot use this URI. Correct it.
    #[snafu(display("cannot use `{uri}`: {reason}"))]
    BadUri {
        /// The URI, without credentials.
        uri: String,
        /// The rule that it breaks.
        reason: String,
    },
    /// Nothing is at the location.
    #[snafu(display("nothing exists at {location}"))]
    NotFound {
        /// Where the engine looked.
        location: String,
    },
    /// Something is at the location, but no table.
    #[snafu(display("{location} is not a table"))]
    NotATable {
        /// Where the engine looked.
        location: String,
    },
    /// The column cannot tell a row's time. Name another.
    #[snafu(display("time column `{name}` {reason}; {}", candidates_in(columns)))]
    BadTimeColumn {
        /// The name that was asked for.
        name: String,
        /// What is wrong, worded to follow the name.
        reason: String,
        /// All columns of the table.
        columns: Vec<Column>,
    },
    /// The table uses a feature that this engine does not know. Upgrade.
    #[snafu(display("{location} needs a newer lake: {reason}"))]
    TooNew {
        /// The table.
        location: String,
        /// The feature.
        reason: String,
    },
    /// Other writers got in first on every attempt. Nothing is half done; try again later.
    #[snafu(display("other writers kept changing {location}: {reason}"))]
    Conflict {
        /// The table.
        location: String,
        /// The last conflict.
        reason: String,
    },
    /// A file of the table is missing or corrupt. Its old versions may be the only good ones, so remove none.
    #[snafu(display("{location} is damaged: {reason}. Run `lake repair {location}`"))]
    Damaged {
        /// The table.
        location: String,
        /// The file, and what is wrong with it.
        reason: String,
    },
    /// The table or its cold tier is not in a state in which the step is safe.
    #[snafu(display("{location}: {reason}"))]
    Refused {
        /// The table.
        location: String,
        /// Why it is not safe, and what to do about it.
        reason: String,
    },
    /// The caller's [`Gate`](crate::Gate) refused a write, or the table has a hold. Nothing is half done.
    #[snafu(display("stopped: {reason}"))]
    Stopped {
        /// The gate's reason, or the name of the hold.
        reason: String,
    },
    /// The storage failed.
    #[snafu(display("{location}: {source}"))]
    Storage {
        /// The table.
        location: String,
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The engine lacks an optional capability. Use another engine, or do without the setting that needs it.
    #[snafu(display("this engine does not support {capability}"))]
    Unsupported {
        /// What the engine lacks.
        capability: Capability,
    },
    /// The engine does not know an [option](crate::OpenOptions::engine_options) or its value. Correct it.
    #[snafu(display("`{name}` {reason}"))]
    BadOption {
        /// The option.
        name: String,
        /// What is wrong, worded to follow the name.
        reason: String,
    },
    /// The table lacks the column of a [`Selector`](crate::Selector).
    #[snafu(display("the table has no column `{column}`"))]
    NoSuchColumn {
        /// The name that was asked for.
        column: String,
    },
    /// The column of a [`Selector`](crate::Selector) cannot hold its values. Correct them.
    #[snafu(display("the column `{column}` {reason}"))]
    BadSelector {
        /// The column.
        column: String,
        /// What is wrong, worded to follow the name. It never contains a value.
        reason: String,
    },
    /// A [`RowFilter`](crate::RowFilter) does not suit the table's columns. Correct the filter, or the table.
    #[snafu(display("{filter} {reason}"))]
    BadFilter {
        /// The filter's label.
        filter: String,
        /// What is wrong, worded to follow the label.
        reason: String,
    },
}

/// So that an accessor's `None` can end a call: `table.holds().ok_or(Capability::Holds)?`.
impl From<Capability> for Error {
    fn from(capability: Capability) -> Self {
        Self::Unsupported { capability }
    }
}

fn candidates_in(columns: &[Column]) -> String {
    let mut candidates: Vec<_> = columns.iter().filter(|column| column.kind != ColumnKind::Other).collect();
    if candidates.is_empty() {
        return "no column of this table can hold a time".to_owned();
    }
    candidates.sort_by_key(|column| column.kind);
    let names: Vec<_> = candidates.iter().map(|column| format!("`{}` ({})", column.name, column.type_name)).collect();
    format!("candidates: {}", names.join(", "))
}
