//! A filter, as data. An engine never has to turn it into SQL.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::Timestamp;

/// A column's name, after those of the structs that contain it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnPath(pub Vec<String>);

impl ColumnPath {
    /// The same for all spellings of the path. A name finds a column in another case, if none has exactly that name.
    pub fn key(&self) -> String {
        self.to_string().to_lowercase()
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// A value that a filter compares a column with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Literal {
    /// Text. It also suits a column of times or of UUIDs, if it spells one.
    Text(String),
    /// A number as it was written, since its precision depends on the column.
    Number(String),
    /// True or false.
    Boolean(bool),
    /// An instant.
    Time(Timestamp),
    /// A time that was written with no offset, as if it were in UTC.
    LocalTime(Timestamp),
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "the text '{}'", text.escape_debug()),
            Self::Number(number) => write!(f, "the number {number}"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::LocalTime(time) => write!(f, "the time {}", time.naive_utc()),
            Self::Time(time) => write!(f, "the time {}", time.to_rfc3339()),
        }
    }
}

/// How a column's value must relate to a literal. `!=` is the [`Condition::Not`] of `=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<`
    Less,
    /// `<=`
    AtMost,
    /// `>`
    Greater,
    /// `>=`
    AtLeast,
}

/// A test of a row, with SQL's rules for nulls: a comparison with a null is neither true nor false.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// The column against a literal.
    Compare(ColumnPath, Comparison, Literal),
    /// The column equals one of the literals.
    In(ColumnPath, Vec<Literal>),
    /// The column matches a pattern: `%` is any text, `_` is one character, and `\` makes the next one literal.
    Like(ColumnPath, String),
    /// The column is null, or a struct that contains it is.
    IsNull(ColumnPath),
    /// The condition is false.
    Not(Box<Self>),
    /// All are true.
    And(Vec<Self>),
    /// At least one is true.
    Or(Vec<Self>),
}

impl Condition {
    /// The first text that it compares a column with for equality.
    pub fn first_text(&self) -> Option<(&ColumnPath, &str)> {
        match self {
            Self::Compare(column, Comparison::Equal, Literal::Text(text)) => Some((column, text)),
            Self::In(column, literals) => match literals.first() {
                Some(Literal::Text(text)) => Some((column, text)),
                _ => None,
            },
            Self::And(all) | Self::Or(all) => all.iter().find_map(Self::first_text),
            _ => None,
        }
    }

    fn add_columns(&self, found: &mut BTreeSet<ColumnPath>) {
        match self {
            Self::Compare(column, ..) | Self::In(column, _) | Self::Like(column, _) | Self::IsNull(column) => {
                found.insert(column.clone());
            }
            Self::Not(inner) => inner.add_columns(found),
            Self::And(all) | Self::Or(all) => all.iter().for_each(|inner| inner.add_columns(found)),
        }
    }
}

/// The rows for which a [`Condition`] is true. Clones are cheap, and `Debug` shows a hash of the condition.
#[derive(Clone)]
pub struct RowFilter(Arc<Inner>);

struct Inner {
    label: String,
    condition: Condition,
    columns: BTreeSet<ColumnPath>,
    hash: blake3::Hash,
}

impl RowFilter {
    /// `label` is what an error calls the filter, such as "the rule `free`".
    pub fn new(label: impl Into<String>, condition: Condition) -> Self {
        let mut columns = BTreeSet::new();
        condition.add_columns(&mut columns);
        let hash = blake3::hash(format!("{condition:?}").as_bytes());
        Self(Arc::new(Inner { label: label.into(), condition, columns, hash }))
    }

    /// What an error calls the filter.
    pub fn label(&self) -> &str {
        &self.0.label
    }

    /// The condition.
    pub fn condition(&self) -> &Condition {
        &self.0.condition
    }

    /// Each column that it names.
    pub fn columns(&self) -> impl Iterator<Item = &ColumnPath> {
        self.0.columns.iter()
    }

    /// A hash of the condition, for the keys of a cache. It may differ in another release.
    pub fn hash(&self) -> &[u8; 32] {
        self.0.hash.as_bytes()
    }
}

impl PartialEq for RowFilter {
    fn eq(&self, other: &Self) -> bool {
        self.0.hash == other.0.hash
    }
}

impl Eq for RowFilter {}

impl fmt::Debug for RowFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RowFilter({})", self.0.hash)
    }
}
