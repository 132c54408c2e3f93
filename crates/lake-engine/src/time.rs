use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};

use crate::{Error, Result};

/// An instant, to the nanosecond.
pub type Timestamp = DateTime<Utc>;

/// The real time. Grace periods run on it; cutoffs are always arguments.
#[expect(clippy::disallowed_methods, reason = "the one place that reads the clock")]
pub fn wall_clock() -> Timestamp {
    Utc::now()
}

/// What the numbers in an epoch column count since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeUnit {
    /// `s`
    Seconds,
    /// `ms`
    Milliseconds,
    /// `us`
    Microseconds,
    /// `ns`
    Nanoseconds,
}

impl TimeUnit {
    /// Every unit, the longest first.
    pub const ALL: &[Self] = &[Self::Seconds, Self::Milliseconds, Self::Microseconds, Self::Nanoseconds];

    /// The nanoseconds in one unit.
    pub fn nanos(self) -> i64 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Milliseconds => 1_000_000,
            Self::Microseconds => 1_000,
            Self::Nanoseconds => 1,
        }
    }
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Seconds => "s",
            Self::Milliseconds => "ms",
            Self::Microseconds => "us",
            Self::Nanoseconds => "ns",
        })
    }
}

impl FromStr for TimeUnit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unit = Self::ALL.iter().find(|unit| unit.to_string() == text);
        unit.copied().ok_or_else(|| format!("`{text}` is not a time unit: use s, ms, us or ns"))
    }
}

/// How a column's values can be read as times. The likelier a kind is to hold them, the lower it sorts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ColumnKind {
    /// Instants. With no zone they are UTC.
    Timestamp,
    /// Days. A day counts as its last instant in UTC.
    Date,
    /// Text: ISO 8601, RFC 2822, a time followed by `UTC` or an offset, and with a unit an epoch.
    Text,
    /// Numbers, read as an epoch in a given [`TimeUnit`].
    Number,
    /// Values that cannot be times.
    Other,
}

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name, as [`TimeColumn::name`] takes it.
    pub name: String,
    /// How it can be read as times.
    pub kind: ColumnKind,
    /// Its type in the engine's words, for people.
    pub type_name: String,
}

impl Column {
    /// Describes a column.
    pub fn new(name: impl Into<String>, kind: ColumnKind, type_name: impl Into<String>) -> Self {
        Self { name: name.into(), kind, type_name: type_name.into() }
    }
}

/// The column that tells how old a row is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeColumn {
    /// The column's name, with `.` between the levels of a nested one. It may go on as a path into a column's JSON.
    pub name: String,
    /// The unit of a [`ColumnKind::Number`] column, or of the epochs in text. Other kinds take none.
    pub unit: Option<TimeUnit>,
}

impl TimeColumn {
    /// The name of [`Self::written`].
    pub const WRITTEN: &str = "(written)";

    /// In place of a column: when each row was last written. It needs [`Lifecycle`](crate::Lifecycle).
    pub fn written() -> Self {
        Self::new(Self::WRITTEN, None)
    }

    /// Whether it is [`Self::written`].
    pub fn is_written(&self) -> bool {
        self.name == Self::WRITTEN
    }

    /// Names a time column.
    pub fn new(name: impl Into<String>, unit: Option<TimeUnit>) -> Self {
        Self { name: name.into(), unit }
    }

    /// The position of this column in `columns`, if it is there and its kind and unit go together.
    pub fn position_in(&self, columns: &[Column]) -> Result<usize> {
        let refuse = |reason| Error::BadTimeColumn { name: self.name.clone(), reason, columns: columns.to_vec() };
        let Some(position) = columns.iter().position(|column| column.name == self.name) else {
            return Err(refuse("does not exist".to_owned()));
        };
        let Column { kind, type_name, .. } = &columns[position];
        match (kind, self.unit) {
            (ColumnKind::Other, _) => Err(refuse(format!("has type {type_name}, which cannot hold a time"))),
            (ColumnKind::Number, None) => Err(refuse(format!("has type {type_name} and needs a time unit"))),
            (ColumnKind::Number | ColumnKind::Text, Some(_)) | (_, None) => Ok(position),
            (_, Some(_)) => Err(refuse(format!("has type {type_name}, which takes no time unit"))),
        }
    }
}

/// Which rows are expired: those whose time is strictly before the cutoff.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expiry {
    /// The column that holds each row's time.
    pub column: TimeColumn,
    /// The oldest time that stays.
    pub cutoff: Timestamp,
}

impl Expiry {
    /// Rows with `column` before `cutoff`.
    pub fn new(column: TimeColumn, cutoff: Timestamp) -> Self {
        Self { column, cutoff }
    }
}
